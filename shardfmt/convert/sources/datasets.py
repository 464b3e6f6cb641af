"""shardfmt's own data sets as input, and noticing records that came from one."""

import gc
import inspect
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.convert.description import description
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.image_files import mostly_images
from shardfmt.convert.sources.python_column import record_chunks, value_columns
from shardfmt.convert.sources.source import Chunk, Source, counting
from shardfmt.errors import listing
from shardfmt.format.field import Field
from shardfmt.options import option
from shardfmt.read.dataset import Dataset, concat, open, reader_of
from shardfmt.read.reader import Reader
from shardfmt.write.copying import with_missing


def read(parts: list[Dataset], options: PackSettings) -> Source:
    """One after another. Labels keep their names: classes that the first lacks are added after its own."""
    if options.fields and all(part.schema.keys() >= set(options.named()) for part in parts):
        parts = [open(part, fields=list(dict.fromkeys(options.named()))) for part in parts]
    lists = [description(part)["classes"] for part in parts]
    are_named = all(names for classes in lists for names in classes.values())
    whole = concat([part[:0] for part in parts] if are_named else parts) if len(parts) > 1 else parts[0]
    classes = {name: list(dict.fromkeys(n for each in lists for n in each[name])) for name in lists[0]}

    def new_numbers(own: Mapping[str, list[str]]) -> dict[str, NDArray[np.int64]]:
        """For each label field whose numbers change in this part, the new number of each old one."""
        tables = {}
        for name, names in own.items():
            if classes[name][: len(names)] != names:
                numbers = {label: number for number, label in enumerate(classes[name])}
                tables[name] = np.array([numbers[label] for label in names], np.int64)
        return tables

    def records() -> Iterator[dict[str, Any]]:
        for part, own in zip(parts, lists, strict=True):
            tables = new_numbers(own)
            for record in part:
                yield record | {name: table[record[name]] for name, table in tables.items() if record[name] is not None}

    def chunks() -> Iterator[Chunk]:
        # A transform's batches must not be as small as the first few that a reader makes.
        if options.transform or any(map(new_numbers, lists)):
            yield from record_chunks(records())
            return
        done = 0
        for part in parts:
            for numbers, columns in reader_of(part).batches():
                values = value_columns({name: with_missing(column) for name, column in columns.items()})
                yield Chunk(values, len(numbers), counting("record", range(done, done + len(numbers))))
                done += len(numbers)

    source = Source(chunks, whole.schema, classes, whole.metadata, sum(map(len, parts)))
    source.checked = True
    source.datasets = parts
    return source


def note_lost_types(given: Any, record: Mapping[str, Any], options: PackSettings) -> None:
    """A record has plain bytes and numbers. Warn if the first one had images or labels where it came from."""
    meanings = {name: "image" for name, value in record.items() if type(value) is bytes and mostly_images([value])}
    for schema in _schemas_behind(given):
        meanings |= {name: field.meaning for name, field in schema.items() if field.meaning and name in record}
    given_classes = options.classes | options.classes_from
    lost = {
        n: m for n, m in meanings.items() if options.wants(n) and not options.declared(n) and n not in given_classes
    }
    advice = f"To keep a data set's types, pack the data set itself, with {option('transform')}."
    for name, meaning in lost.items():
        if meaning == "label":
            options.note(
                f"field {listing([name])} was a label, but is stored as plain numbers, and its class names are lost. "
                f"Pass {option('classes_from')}. {advice}"
            )
        else:
            plain = "bytes" if isinstance(record[name], bytes) else "a plain array"
            options.note(
                f"field {listing([name])} holds {meaning} values, but is stored as {plain}. Pass "
                f"{option('types', {name: meaning})}, and {option('classes_from')} for any class names. {advice}"
            )


def _schemas_behind(given: Any) -> Iterator[Mapping[str, Field]]:
    """Of the data sets that a generator or another object reads, found by following a few of its references."""
    found = [given]
    for _ in range(6):
        yield from (each.schema for each in found if type(each) in (Dataset, Reader))
        inner: list[Any] = []
        for each in found:
            if inspect.isgenerator(each) and (frame := each.gi_frame):
                inner += [frame.f_globals.get(name) for name in each.gi_code.co_names]
            if type(each) in (list, tuple, set) and len(each) > 100:
                continue
            if not (type(each) in (Dataset, Reader) or isinstance(each, type) or inspect.isfunction(each)):
                is_globals = inspect.ismodule(each) or (type(each) is dict and "__builtins__" in each)
                inner += [] if is_globals else islice(gc.get_referents(each), 100)
        found = inner[:1000]
