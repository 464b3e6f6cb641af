"""The public data set, and `open`."""

import copy
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, SupportsIndex, overload

import numpy as np
from numpy.typing import ArrayLike

from shardfmt.errors import SchemaError, UsageError, quote, whole
from shardfmt.format.field import Field, with_meaning
from shardfmt.format.layout import Member
from shardfmt.read.alignment import check_pandas_index
from shardfmt.read.annotation_facts import check_same_flip_pairs, joined_category_ids
from shardfmt.read.columns import PRESENT, Columns, companion, filled
from shardfmt.read.combine import one_after_another, side_by_side
from shardfmt.read.groups import groups_of
from shardfmt.read.mask_colours import check_same_colours, joined_mask_colours, mask_colours
from shardfmt.read.packed import refuse_joining_collator
from shardfmt.read.patterns import expanded
from shardfmt.read.ragged import listed
from shardfmt.read.reader import Reader
from shardfmt.read.stored import Stored
from shardfmt.read.tokenizer_facts import TOKENIZER_FACTS, tokenizer_conflict
from shardfmt.read.view import View
from shardfmt.read.views.filter import Filtered, as_mask
from shardfmt.read.views.mix import Mix
from shardfmt.read.views.origin import stored_records
from shardfmt.read.views.select import Selected
from shardfmt.read.views.sequence_recipe import Recipe
from shardfmt.read.views.sequences import Sequences
from shardfmt.read.views.split import Split, is_series_key
from shardfmt.read.views.windows import Windows
from shardfmt.sampling.order_options import SOURCE, OrderOptions
from shardfmt.storage.factory import folder_at
from shardfmt.storage.location import Path, StorageOptions

_KEYS = ("str", "bytes", "int", "uint")
_IO = ("auto", "mmap", "pread")
_TRUSTED_LENGTH = 2**22  # An array of this many record numbers is cheap, even if the index is wrong.


class Dataset:
    """A sequence of records. Get one from `shardfmt.open`, or as a view of others, which copies no record.

    Threads may share it. It pickles without its records, and stays on the index that it opened whatever is written
    to the folder later.
    """

    def __init__(self, reader: Reader, metadata: dict[str, Any]) -> None:
        self._reader = reader
        self._metadata = metadata
        self._source = reader.view
        self._schema = reader.schema
        self._classes = reader.classes
        self._verify = reader.verify

    @property
    def schema(self) -> Mapping[str, Field]:
        """The type of each field, in order."""
        return MappingProxyType(self._schema)

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the metadata that the writer was given."""
        return copy.deepcopy(self._metadata)

    def classes(self, name: str) -> list[str]:
        """The class names of a label field, by number. Empty if its labels were written as plain numbers.

        For a mask that was packed from colours, they are those colours.
        """
        field = self._reader.field(name)
        if field.meaning == "mask" and name in mask_colours(self._metadata):
            return list(mask_colours(self._metadata)[name])
        if field.meaning != "label":
            raise UsageError(f"{self._source!r}: field {quote(name)} is {field}, not a label, so it has no classes.")
        return list(self._classes.get(name, ()))

    def __len__(self) -> int:
        return len(self._source)

    def __repr__(self) -> str:
        fields = {name: str(field) for name, field in self._schema.items()}
        return f"Dataset({self._source!r}, records={len(self)}, schema={fields})"

    @overload
    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> "Dataset": ...
    def __getitem__(self, index: SupportsIndex | slice) -> "dict[str, Any] | Dataset":
        """One record, or a view for a slice.

        A record's arrays are read-only views that keep their mapping alive; a missing value is `None`.
        """
        if isinstance(index, slice):
            return self._view(Selected(self._source, range(len(self))[index]))
        try:
            number = operator.index(index)
        except TypeError:
            hint = f"column({index!r}) for a field" if isinstance(index, str) else "take(indices) for many records"
            raise UsageError(f"An index is an integer, found {type(index).__name__}. Use {hint}.") from None
        length = len(self._source)
        if not -length <= number < length:
            raise self._reader.out_of_range(number)
        return self._reader.record(number % length)

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[dict[str, Any]]:
        """PyTorch's DataLoader calls this for the records of a batch."""
        refuse_joining_collator(self._reader)
        return [self[index] for index in indices]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self._reader.record, range(len(self)))

    def take(self, indices: ArrayLike) -> dict[str, Any]:
        """Many records: for each field a fresh, writable, stacked array, or a list if its values vary in size.

        A missing value is NaN, zero or empty, and a nullable field has the bool array `<name>__present` beside it.
        """
        return self._batch(self._reader.read(self._reader.numbers(indices)))

    def _batch(self, columns: Columns) -> dict[str, Any]:
        batch = {}
        for name, column in columns.items():
            batch[name] = listed(filled(column, self._schema[name]))
            if column.present is not None:
                batch[companion(name, PRESENT, self._schema)] = column.present
        return batch

    def column(self, name: str) -> Any:
        """One field of every record, as a fresh array, or a list if its values vary in size.

        Missing values are masked in an array, and `None` in a list. Other large or variable-length fields are not read.
        """
        field = self._reader.field(name)
        self._check_length()
        values, present = self._source.column(name, self._verify)
        if present is None or field.placement == "heap":
            return values
        mask = np.broadcast_to(~present.reshape(-1, *[1] * len(field.shape)), values.shape)
        return np.ma.MaskedArray(values, mask.copy())

    def select(self, indices: ArrayLike) -> "Dataset":
        """A view of these records, in this order. It holds the indices, at 8 bytes each."""
        return self._view(Selected(self._source, self._reader.numbers(indices).copy()))

    def filter(
        self, keep: "ArrayLike | Callable[[dict[str, Any]], ArrayLike]", *, fields: str | Sequence[str] | None = None
    ) -> "Dataset":
        """A view of the records for which `keep` is true, in stored order.

        `keep` has a boolean for each record, or is a function that gives them for each batch, as `take` makes it. The
        function runs once, now, and only `fields` are read for it.
        """
        self._check_length()
        if callable(keep):
            chosen = open(self, fields=fields, verify=self._verify)
            masks = []
            for rows, columns in chosen._reader.batches():
                result = keep(chosen._batch(columns))
                check_pandas_index(result, "What filter's function gave")
                masks.append(as_mask(result, len(rows)))
        elif fields is not None:
            raise UsageError("fields says what a function is given. With a mask, leave it out.")
        else:
            masks = [as_mask(keep, len(self))]
            check_pandas_index(keep, "The mask of filter", self._reader)
        return self._view(Filtered(self._source, np.packbits(np.concatenate([np.zeros(0, bool), *masks]))))

    def with_columns(self, columns: "PathOrDataset | Mapping[str, Any]") -> "Dataset":
        """A view with more fields: those of a data set of the same length, or a dict of arrays, which are copied.

        A field replaces one of the same name. Columns are refused if anything shows that they are in another order than
        the records: what `pack` stored of their source, a field that both sides have, or a pandas index.
        """
        if isinstance(columns, Mapping):
            return Dataset(side_by_side(self._reader, columns), self._metadata)
        added = _opened(columns)
        of_tokenizer = {key: value for key, value in added._metadata.items() if key in TOKENIZER_FACTS}
        metadata = self._metadata | of_tokenizer if _has_tokens(added) else self._metadata
        return Dataset(side_by_side(self._reader, added._reader), metadata)

    def split(
        self, fractions: Sequence[float], *, seed: int = 0, stratify: str | None = None, key: str | None = None
    ) -> list["Dataset"]:
        """Random views that divide the records, in stored order.

        A record keeps its part after an append, a `filter`, `with_columns` and `concat`. Each part is very close to its
        fraction, and with `stratify`, that holds for each value of the field. With `key`, a record's part follows from
        that field's value alone: it also survives repacks, and equal values stay together. The fractions then hold only
        on average. Windows are split by stretches, and those that would share a record with another part are left out.
        """
        shares = np.asarray(fractions)
        if shares.ndim != 1 or shares.dtype.kind not in "fi" or (shares < 0).any() or not math.isclose(sum(shares), 1):
            raise UsageError(f"The fractions of a split add up to 1, as in [0.9, 0.1]; found {fractions!r}.")
        if stratify is not None:
            if key is not None:
                raise UsageError("Give stratify or key, not both: a split by key ignores every other record.")
            field = self._reader.field(stratify)
            if field.shape or field.dtype == "json" or field.is_file:
                raise UsageError(
                    f"stratify needs a field of single labels, numbers or text; {quote(stratify)} is {field}."
                )
        if key is not None:
            field = self._reader.field(key)
            is_single = not field.shape or is_series_key(self._source, key)
            if not is_single or not field.dtype.startswith(_KEYS):
                raise UsageError(
                    f"key needs a field of single texts, labels or whole numbers; {quote(key)} is {field}."
                )
        self._check_length()
        seed = whole("seed", seed, 0, 2**64 - 1)
        classes = self._classes.get(key or "", ())
        split = Split(self._source, shares.tolist(), seed, stratify, key, classes, self._verify)
        return [self._view(part) for part in split.parts()]

    def mix(
        self, size: int, weights: Mapping[Any, float] | None = None, by: str | None = None, seed: int = 0
    ) -> "Dataset":
        """A view of the first `size` records of a shuffled mixture, for a trainer that samples and resumes by itself.

        They are those that a loader gives for `shuffle=True` and the same `weights`, `mix_by` and `seed`. The groups
        are the classes of the label field `by`, or else the parts of a named `concat`. Without `weights`, each gets an
        equal share. Split first, and mix the part: a record can come many times.
        """
        options = OrderOptions(shuffle=True, seed=seed, weights=weights, mix_by=by or SOURCE)
        size = whole("size", size, 1, 2**62)
        self._check_length()
        groups = groups_of(self._reader, by or SOURCE, "by")
        return self._view(Mix(self._source, groups, options, size))

    def windows(self, size: int, *, stride: int = 1, within: str | None = None) -> "Dataset":
        """A view of runs of `size` consecutive records, one every `stride` records.

        Each field of fixed shape gains a first axis, and other fields are left out. A window never crosses a gap that
        a `filter` or a `split` left, the end of a part of a `concat`, or a change in the value of the field `within`.
        """
        view = Windows(self._reader, size, stride, within)
        return Dataset(Reader(view, view.schema, self._verify, {}), self._metadata)

    def sequences(
        self,
        length: int,
        *,
        fields: str | Sequence[str] | None = None,
        eos: Any = "auto",
        whole: bool = False,
        labels: bool = False,
        pad: Any = 0,
        overflow: Literal["split", "truncate", "drop"] | None = None,
    ) -> "Dataset":
        """A view of the documents as rows of `length` tokens, with `position_ids` and `segment_ids`.

        `fields`, by default all 1-D arrays, are cut alike. Documents are joined and cut, and the remainder is dropped.
        `eos`, by default that of the metadata, is appended to a document unless it is already last; `None` appends
        nothing. With `whole`, documents are packed by best fit, and `pad` fills the rest. `eos` and `pad` are a token,
        or a dict by field. `labels` gives int64 `input_ids` and `labels`, as Transformers expects, with -100 where a
        stored mask is 0. The lengths are read once, now.

        With `whole`, `overflow` says what becomes of a document that is longer than a row. The default is "truncate"
        if there is a loss mask, and else "split". The view's `repr` counts those that were truncated or dropped.
        """
        recipe = Recipe(self._reader, self._metadata, length, fields, eos, pad, whole, labels, overflow)
        self._check_length()
        view = Sequences(self._source, recipe, self._verify)
        return Dataset(Reader(view, recipe.schema, self._verify, {}), self._metadata)

    def origin(self, index: SupportsIndex) -> list[tuple[str, int]]:
        """The stored records behind one record of this view: for each, the path of its data set and its number there.

        A packed row has one for each of its documents, in order, and a window one for each of its steps.
        """
        try:
            number = operator.index(index)
        except TypeError:
            raise UsageError(f"origin takes the number of one record, found {index!r:.80}.") from None
        if not -len(self) <= number < len(self):
            raise self._reader.out_of_range(number)
        return list(stored_records(self._source, np.array([number % len(self)]), self._reader.names))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The records in batches, for pyarrow, pandas, Polars and DuckDB. Labels with class names are dictionaries."""
        from shardfmt.read.arrow import stream

        return stream(self._reader, widen_float16=True).__arrow_c_stream__(requested_schema)

    def to_pandas(self) -> Any:
        """All the records as a `DataFrame`, in memory. Labels with class names are categories."""
        from shardfmt.read.arrow import data_frame

        return data_frame(self._reader)

    def show(self, count: int = 32, *, image: str | None = None, label: str | None = None, size: int = 128) -> Any:
        """A contact sheet of `count` evenly spaced records, with their labels, masks and boxes, as a Pillow image.

        `image` is the field to draw, `label` the one to write under it, and `size` the side of a tile in pixels.
        """
        from shardfmt.read.notebook import sheet

        return sheet(self._reader, whole("count", count, 1, 1024), image, label, whole("size", size, 16, 512))

    def _repr_html_(self) -> str:
        from shardfmt.read.notebook import table

        return table(self._reader)

    def close(self) -> None:
        """Release the mappings. Views stay valid, and a later read maps its shard again."""
        self._source.close()

    def __enter__(self) -> "Dataset":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _view(self, source: View) -> "Dataset":
        return Dataset(self._reader.over(source), self._metadata)

    def _check_length(self) -> None:
        """Before memory is spent on every record, open some shards: an index can claim more than they hold."""
        if len(self) > _TRUSTED_LENGTH:
            for number in range(0, len(self), len(self) // 8):
                self._source.record(number, (), False)


PathOrDataset = Path | Dataset


def reader_of(dataset: Dataset) -> Reader:
    """For loaders and adapters. It is no part of the public interface."""
    return dataset._reader


def open(
    path: PathOrDataset,
    *,
    fields: str | Sequence[str] | None = None,
    types: Mapping[str, str | Field] | None = None,
    verify: bool = True,
    io: str = "auto",
    cache_dir: Path | None = None,
    cache_size: int | str | None = None,
    storage_options: StorageOptions | None = None,
) -> Dataset:
    """Open the data set in a folder or at a URL. This reads its index alone; a shard is opened when it is first needed.

    `fields` selects fields, by name or by a pattern such as `"C*"`.

    With `verify`, every read is checked against its checksums. `io` is `"mmap"`, `"pread"`
    or `"auto"`. Given a data set, this returns one with the same records and the `fields` and `verify` asked for.

    `types`, such as `{"x": "image", "seg": "mask"}`, reads stored fields as `image`, `mask`, `boxes` or `audio`.

    For a URL, shards are kept in `cache_dir`, up to `cache_size`, and `storage_options` goes to the store's driver.
    A local folder needs none of the three, and ignores them.
    """
    if io not in _IO:
        raise UsageError(f'io is "auto", "mmap" or "pread", found {io!r}.')
    if not isinstance(fields, Iterable | None):
        raise UsageError(f"fields is a field's name or a list of names, found {fields!r}.")
    names = [fields] if isinstance(fields, str) else fields
    if isinstance(path, Dataset):
        if io != "auto":
            raise UsageError("io is fixed when a data set is first opened. Pass its path to choose another.")
        if (cache_dir, cache_size, storage_options) != (None, None, None):
            raise UsageError("The cache and storage_options are fixed when a data set is first opened. Pass its URL.")
        names = None if names is None else expanded(names, path._schema, repr(path._source))
        schema = path._schema if names is None else {name: path._reader.field(name) for name in names}
        asked_for = path._reader.asked_for if names is None else frozenset(schema)
        reader = Reader(path._source, schema, verify, path._classes, path._reader.known, asked_for)
        return Dataset(_typed(reader, types), path._metadata)
    folder = folder_at(path, storage_options)
    stored: Stored
    if folder.is_remote:
        from shardfmt.read.remote import RemoteStored  # Local reads need none of the code for stores.

        stored = RemoteStored(folder, folder.require_index(), io, cache_dir, cache_size)
    else:
        stored = Stored(folder, folder.require_index(), io)
    names = None if names is None else expanded(names, stored.index.layout.field_numbers, folder.name)
    schema = {member.name: member.field for member in stored.index.layout.select(names, folder.name)}
    known = {span.name: span.field for span in stored.index.layout.spans if isinstance(span, Member)}
    asked_for = frozenset(() if names is None else schema)
    reader = Reader(stored, schema, verify, stored.index.classes, known, asked_for)
    return Dataset(_typed(reader, types), stored.index.metadata)


def _typed(reader: Reader, types: Mapping[str, str | Field] | None) -> Reader:
    if not isinstance(types, Mapping | None):
        raise UsageError(f'types is a dict such as {{"x": "image"}}, found {types!r}.')
    for name, shorthand in (types or {}).items():
        try:
            field = with_meaning(reader.known.get(name) or reader.field(name), shorthand)
        except SchemaError as error:
            raise SchemaError(f"{reader.view!r}: field {quote(name)}: {error}") from None
        if name in reader.schema:
            reader.schema[name] = field
        reader.known = {**reader.known, name: field}  # An order may go by a field that is not selected.
    return reader


def concat(sources: Sequence[PathOrDataset] | Mapping[str, PathOrDataset]) -> Dataset:
    """A view of several data sets, one after another. They need the same fields, classes and tokenizer.

    A dict names the parts. The label field `__source__` then has each record's part, and a loader's `weights` mix them.
    """
    names = list(sources) if isinstance(sources, Mapping) else None
    if (
        not isinstance(sources, list | tuple | Mapping)
        or not sources
        or not all(isinstance(n, str) for n in names or ())
    ):
        raise UsageError("concat takes a list of one or more data sets or paths, or a dict of them by name.")
    parts = list(map(_opened, sources.values() if isinstance(sources, Mapping) else sources))
    metadata = {key: value for part in reversed(parts) for key, value in part._metadata.items()}
    conflict = tokenizer_conflict({f"part {n} ({part._source!r})": part._metadata for n, part in enumerate(parts)})
    if conflict and any(map(_has_tokens, parts)):
        raise SchemaError(f"The parts have different tokenizers. {conflict}")
    check_same_colours({repr(part._source): part._metadata for part in parts})
    metadata |= joined_mask_colours([part._metadata for part in parts])
    if any(field.meaning == "points" for field in parts[0]._schema.values()):
        check_same_flip_pairs({repr(part._source): part._metadata for part in parts})
    metadata |= joined_category_ids([part._metadata for part in reversed(parts)])
    return Dataset(one_after_another([part._reader for part in parts], names), metadata)


def _has_tokens(dataset: Dataset) -> bool:
    return any(field.shape and "int" in field.dtype and not field.meaning for field in dataset._schema.values())


def _opened(source: PathOrDataset) -> Dataset:
    return source if isinstance(source, Dataset) else open(source)
