"""TFRecord files of Examples and SequenceExamples."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from shardfmt.arguments import option
from shardfmt.convert.description import description_of_tfrecords
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.media.image_files import mostly_images
from shardfmt.convert.sources.python.python_column import PythonColumn, Unreadable, from_bytes, stacked
from shardfmt.convert.sources.records.tfrecord_file import records
from shardfmt.convert.sources.source import Chunk, InputColumn, RowNumbers, Source, described, in_groups, transposed
from shardfmt.convert.tfrecord_format import SHAPE, example_class, list_kind
from shardfmt.errors import InputError
from shardfmt.format.field import Field, format_shape
from shardfmt.storage.location import Location
from shardfmt.write.infer import MIXED, Guess, merged, of_array
from shardfmt.write.writer import parse_types

_DTYPES = {"int64_list": "int64", "float_list": "float32"}
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1a]")

Feature = tuple[str | None, Any]  # The kind of list, and its items.


class Features:
    """One feature of many records: `None` where it is absent."""

    def __init__(self, features: list[Feature | None]) -> None:
        self._features = features

    def guess(self) -> Guess:
        present = [feature for feature in self._features if feature is not None]
        guesses = [Guess(None, (length,), listed=True) for length in {len(items) for _, items in present}]
        shape = merged(guesses).shape
        for kind in {kind for kind, _ in present if kind}:
            lists = [items for other, items in present if other == kind]
            if kind == "bytes_list":
                guesses.append(Guess(_bytes_dtype([item for items in lists for item in items]), shape, listed=True))
            else:
                guesses.append(of_array(np.concatenate(lists), shape or ()))
        return merged(guesses)._replace(nullable=len(present) < len(self._features))

    def values(self, field: Field) -> Any:
        return stacked([feature and _value(feature, field) for feature in self._features], field)


class FeatureLists:
    """One feature list of many records: for each, a feature for each step."""

    def __init__(self, lists: list[list[Feature] | None]) -> None:
        self._lists = lists

    def guess(self) -> Guess:
        present = [steps for steps in self._lists if steps is not None]
        step = Features([feature for steps in present for feature in steps]).guess()
        guess = step._replace(shape=(None, *(step.shape or ())), nullable=len(present) < len(self._lists))
        is_ragged = any(len({len(items) for _, items in steps}) > 1 for steps in present)
        return guess._replace(dtype=MIXED, shape=()) if is_ragged else guess

    def values(self, field: Field) -> Any:
        step = Field(field.dtype, field.shape[1:], meaning=field.meaning)
        rows = [steps and [_value(feature, step) for feature in steps] for steps in self._lists]
        return [next((item for item in row or () if isinstance(item, Unreadable)), row) for row in rows]


class Exported:
    """A feature that `export` wrote from a field of the type `own`."""

    def __init__(self, features: list[Feature | None], shapes: list[Feature | None] | None, own: Field) -> None:
        self._features = features
        self._shapes = shapes or [None] * len(features)
        self._own = own

    def guess(self) -> Guess:
        return Guess()

    def values(self, field: Field) -> Any:
        pairs = zip(self._features, self._shapes, strict=True)
        return stacked([feature and self._restore(feature, shape) for feature, shape in pairs], field)

    def _restore(self, feature: Feature, shape: Feature | None) -> Any:
        own = self._own
        items = feature[1]
        if own.dtype == "json":
            return json.loads(items[0])
        if not own.is_array:
            return _value(feature, own)
        if list_kind(own) == "bytes_list":
            array = np.frombuffer(items[0], own.numpy_dtype)
        else:
            array = np.asarray(items).astype(own.numpy_dtype)
        return array.reshape(shape[1] if shape else [-1 if n is None else n for n in own.shape])


def _bytes_dtype(items: list[bytes]) -> str | None:
    if not any(items):
        return "str" if items else None
    if mostly_images(items):
        return "image"
    try:
        return "str" if all(not _CONTROL.search(item) and item.decode() is not None for item in items) else "bytes"
    except UnicodeDecodeError:
        return "bytes"


def _value(feature: Feature, field: Field) -> Any:
    kind, items = feature
    if kind != "bytes_list":
        if field.dtype == "json" or not field.is_array:
            return list(items) if kind is None else items.tolist()
        shape = [-1 if n is None else n for n in field.shape]
        try:
            return np.asarray(items, None if kind else field.numpy_dtype).reshape(shape)
        except ValueError:
            return Unreadable(f"the feature has {len(items):,} values, not {format_shape(field.shape) or 'one'}")
    if field.dtype == "json" and len(items) == 1 and items[0].startswith((b"{", b"[")):
        return from_bytes(items[0], field)
    if field.dtype == "json" or (field.shape and (field.meaning or not field.is_array)):
        texts = [from_bytes(item, Field("bytes" if field.dtype == "bytes" else "str")) for item in items]
        return next((text for text in texts if isinstance(text, Unreadable)), texts)
    return from_bytes(items[0], field) if len(items) == 1 else Unreadable(f"the feature has {len(items):,} values")


def _feature(message: Any) -> Feature:
    kind = message.WhichOneof("kind")
    if kind is None:
        return None, ()
    items = getattr(message, kind).value
    if kind == "bytes_list":
        return kind, items[:]
    return kind, np.array(items if len(items) > 16 else items[:], _DTYPES[kind])


def _parse(data: bytes, closely: bool) -> Any:
    """The message, or `None` if it is of another kind. Protobuf parses most other messages too, as unknown fields."""
    try:
        example = example_class().FromString(data)
    except DecodeError:
        return None
    if closely or not example.context.feature:
        size = example.ByteSize()
        example.DiscardUnknownFields()
        return example if example.ByteSize() == size else None
    return None if len(UnknownFieldSet(example)) else example


def _examples(path: Location, options: PackSettings) -> Iterator[tuple[Any, int]]:
    for number, data in records(path, options):
        example = _parse(data, closely=number < 16)
        if example is None:
            problem = f"{path}: record {number:,} is not an Example or a SequenceExample."
            if not number:
                raise InputError(f"{problem} To pack each record as bytes, pass {option('raw', True)}.")
            options.refuse(problem)
            continue
        context = example.context.feature
        lists = example.feature_lists.feature_list
        features = {name: _feature(context[name]) for name in context}
        steps = {name: [_feature(step) for step in lists[name].feature] for name in lists} if lists else {}
        yield (number, features, steps), 4 * len(data)


def _chunk(path: Location, group: list[Any], own: Mapping[str, Field]) -> Chunk:
    numbers, contexts, lists = zip(*group, strict=True)
    features = transposed(contexts)
    columns: dict[str, InputColumn]
    if own:
        present = [name for name in own if name in features]
        shapes = {name: features.get(name + SHAPE) if len(own[name].shape) > 1 else None for name in present}
        columns = {name: Exported(features[name], shapes[name], own[name]) for name in present}
    else:
        columns = {name: Features(features[name]) for name in sorted(features)}  # A map's order varies between runs.
        for name, steps in sorted(transposed(lists).items()):
            columns[f"feature_lists.{name}" if name in features else name] = FeatureLists(steps)
    return Chunk(columns, len(group), RowNumbers(f"{path}: record", numbers), path.parent)


def read(paths: list[Location], options: PackSettings) -> Source:
    _check_complete(paths, options)

    def raw() -> Iterator[Chunk]:
        for path in paths:
            for group in in_groups((item, len(item[1])) for item in records(path, options)):
                numbers, values = zip(*group, strict=True)
                yield Chunk({"record": PythonColumn(values, True)}, len(group), RowNumbers(f"{path}: record", numbers))

    if options.raw:
        return Source(raw, {"record": Field("bytes")})
    facts = description_of_tfrecords(paths[0].parent, [path.name for path in paths])
    own = parse_types(facts["types"]) if facts else {}
    source = Source(lambda: (_chunk(p, group, own) for p in paths for group in in_groups(_examples(p, options))))
    return described(source, facts) if facts else source


def _check_complete(paths: list[Location], options: PackSettings) -> None:
    matches = (re.fullmatch(r"(.*)-\d+-of-(\d+)[\w.]*", str(path)) for path in paths)
    sets = Counter((match[1], int(match[2])) for match in matches if match)
    for (stem, total), count in sets.items():
        if count < total:
            options.note(f"{stem}: the input has only {count:,} of the {total:,} files that the file names refer to")
