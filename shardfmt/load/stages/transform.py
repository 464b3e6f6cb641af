"""The user's functions: `transform` on each record, and `batch_transform` on each batch.

What they give is only known by trying them. That is done on a sample of the records, and only where it must be: to see
whether an entry's shape varies, and for TensorFlow, which needs the types before the first batch.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from shardfmt.arrays import Numbers, evenly_spaced
from shardfmt.errors import Error, UsageError, listing, quote
from shardfmt.format.field import Field
from shardfmt.format.foreign import to_numpy
from shardfmt.load.options import LoaderOptions
from shardfmt.load.stages.read import INDEX
from shardfmt.load.stages.stage import Axes, Batch, BatchContext, Schema, Setup, Stage, is_numeric
from shardfmt.load.stages.tokens import followers
from shardfmt.read.columns import LengthOf
from shardfmt.read.ragged import listed
from shardfmt.read.reader import Reader

_SAMPLE = 32
_MEASURED = 2**16  # The records whose lengths are read. That needs only their heads.
_TRIED_BATCHES = 4


class _Transformed(NamedTuple):
    record: Mapping[str, Any]
    untouched_lists: set[str]  # Entries that were lists, and whose value the function passed on as it was.


class Transform(Stage):
    """Calls `f(record, rng)`, and stacks the results where they have one shape.

    An entry that is to be padded stays a list. One that has a * axis, or is to be cut, is stacked only if the function
    gives it one shape in every example, so that its form does not change from batch to batch.
    """

    goes_record_by_record = True
    calls_the_user = True
    needs_one_step = True

    def __init__(self, setup: Setup) -> None:
        options = setup.options
        self.is_needed = bool(options.transform)
        if not self.is_needed:
            return
        self._function = options.transform
        self._reader = setup.reader
        self._stats = setup.stats
        self._types = setup.types
        self._keeps_index = options.index
        self._stages_before = setup.stages_so_far()
        self._padded = {*(options.pad or ()), *followers(setup, options.pad)}
        self._truncated = {*(options.truncate or ()), *followers(setup, options.truncate)}
        self._may_vary = self._truncated | {name for name, field in setup.types.items() if None in field.shape}
        self._axes = setup.transformed_axes = Axes(setup.types, self._examples)

    def _examples(self) -> Iterator[Mapping[str, Any]]:
        for numbers in sample_of(self._reader)[:, None]:
            with suppress(Exception):  # A record that fails is reported when its batch is made.
                batch = self._stages_before(BatchContext(numbers))
                record = {name: listed(values)[0] for name, values in batch.items()}
                yield dict(self._function(record, np.random.default_rng(numbers)))

    def types_after(self, types: Schema) -> Schema:
        context = BatchContext(_sample_to_learn_from(self._reader))
        batch = self(self._stages_before(context), context)
        return {name: _type_of(name, values, self._axes) for name, values in batch.items()}

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        batch = {name: listed(values) for name, values in batch.items()}
        numbers = context.numbers.tolist()
        keys = context.record_keys.tolist()

        def transform(row: int) -> _Transformed:
            start = perf_counter()
            given = {name: values[row] for name, values in batch.items()}
            record = self._call(numbers[row], self._function, dict(given), np.random.default_rng(keys[row]))
            self._stats.mine()["transforming"] += perf_counter() - start
            untouched = {name for name in given if record.get(name) is given[name] and isinstance(batch[name], list)}
            return _Transformed(record, untouched)

        results = list(context.map_rows(transform, len(numbers)))
        names = results[0].record.keys()
        for number, (record, _) in zip(numbers, results, strict=True):
            if record.keys() != names:
                where = self._reader.where(number)
                raise UsageError(f"{where}: the transform gave {listing(record)}, but earlier {listing(names)}.")
        untouched_lists = set[str]().union(*(result.untouched_lists for result in results))
        made = {
            name: self._entry(name, [result.record[name] for result in results], name in untouched_lists)
            for name in names
        }
        if self._keeps_index:
            made.setdefault(INDEX, batch[INDEX])
        return made

    def _call(self, number: int, function: Any, *arguments: Any) -> Mapping[str, Any]:
        """An error keeps its type, and gains a note that names the record."""
        try:
            record = function(*arguments)
        except Exception as error:
            error.add_note(f"Raised by the transform, on {self._reader.where(number)}.")
            raise
        if not isinstance(record, Mapping):
            raise UsageError(f"A transform returns the record as a dict, found {type(record).__name__}.")
        return record

    def _entry(self, name: str, values: list[Any], is_untouched_list: bool) -> Any:
        if is_untouched_list and not self._types[name].is_array:
            return values
        entry = _stacked(values, keep_list=is_untouched_list or name in self._padded)
        if isinstance(entry, np.ndarray) and entry.ndim > 1 and name in self._may_vary and self._axes.is_ragged(name):
            return list(entry)
        return entry


class BatchTransform(Stage):
    """The function gets arrays and lists, never a `Ragged`. What it gives is made fit for any framework."""

    calls_the_user = True
    needs_one_step = True

    def __init__(self, setup: Setup) -> None:
        options = setup.options
        if not isinstance(options, LoaderOptions) or options.batch_transform is None:
            self.is_needed = False
            return
        self._function = options.batch_transform
        self._batch_size = options.batch_size
        self._reader = setup.reader
        self._stats = setup.stats
        self._stages_before = setup.stages_so_far()
        self.dense: set[str] = set()  # The entries that it gave as one array, when `types_after` tried it.

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        start = perf_counter()
        given = {name: listed(values) for name, values in batch.items()}
        made = self._function(given, np.random.default_rng(context.batch_key()))
        if not isinstance(made, Mapping):
            raise UsageError(f"A batch_transform returns the batch as a dict, found {type(made).__name__}.")
        entries = {name: _as_entry(values) for name, values in made.items()}
        self._stats.mine()["transforming"] += perf_counter() - start
        # Single numbers go last, because the first entry gives the number of records.
        return dict(sorted(entries.items(), key=lambda item: getattr(item[1], "ndim", 1) == 0))

    def types_after(self, types: Schema) -> Schema:
        numbers = _sample_to_learn_from(self._reader)
        samples = [numbers]
        if any(None in field.shape for field in types.values()):  # Batches that each repeat one record differ most.
            samples += list(numbers[:: -(-len(numbers) // _TRIED_BATCHES), None])
        given_shapes = []
        made = []
        for sample in samples:
            context = BatchContext(np.resize(sample, self._batch_size))
            batch = self._stages_before(context)
            given_shapes.append({name: getattr(values, "shape", None) for name, values in batch.items()})
            made.append(self(batch, context))
        self.dense = {name for name, values in made[0].items() if isinstance(values, np.ndarray)}
        return {
            name: self._type_of_entry(name, [batch[name] for batch in made], given_shapes, types) for name in made[0]
        }

    def _type_of_entry(self, name: str, made: Sequence[Any], given_shapes: Sequence[Batch], types: Schema) -> Field:
        if any(getattr(values, "ndim", 1) == 0 or len(values) != self._batch_size for values in made):
            raise UsageError(
                f"batch_transform: in TensorFlow, {quote(name)} needs one row for each record of the batch."
            )
        if isinstance(made[0], list):
            return _type_of(name, [value for values in made for value in values], Axes(types))
        pairs = zip(given_shapes, made, strict=True)
        if name in types and all(shapes[name] == values.shape for shapes, values in pairs):
            return Field(made[0].dtype.name, types[name].shape)
        return Field(made[0].dtype.name, _common_shape([values.shape[1:] for values in made], ()))


def sample_of(reader: Reader) -> Numbers:
    """The records that a function is tried on: some evenly spaced, and each * field's shortest and longest."""
    view = reader.view
    chosen = [evenly_spaced(len(view), _SAMPLE)]
    length_names = [LengthOf(name) for name, field in reader.schema.items() if field.placement == "heap"]
    if length_names and len(view) > _SAMPLE and not view.is_remote:
        with suppress(Error):  # Damage is reported when its record is read.
            numbers = evenly_spaced(len(view), _MEASURED)
            for lengths, _ in view.read(numbers, length_names[:_SAMPLE], False).values():
                chosen.append(numbers[[lengths.argmin(), lengths.argmax()]])
    return np.unique(np.concatenate(chosen))


def _sample_to_learn_from(reader: Reader) -> Numbers:
    if not len(reader.view):
        raise UsageError("The data set is empty, so there is no record to learn the transform's types from.")
    return sample_of(reader)


def _stacked(values: list[Any], keep_list: bool) -> Any:
    """What a transform made of one field: a stack if these are numbers or arrays of one shape, else a list."""
    are_all_empty = all(type(value) is list and not value for value in values)
    if not all(map(is_numeric, values)) or (are_all_empty and not keep_list):
        return values
    arrays = [to_numpy(value) for value in values]
    dtypes = {array.dtype for array in arrays if array.size}
    if dtypes:  # An empty list makes floats.
        arrays = [array if array.size else array.astype(min(dtypes, key=str)) for array in arrays]
    if arrays[0].dtype.kind in "USO":
        return [array.tolist() for array in arrays]
    if keep_list or len({array.shape for array in arrays}) > 1:
        return [np.require(array, requirements=["C", "W"]) for array in arrays]
    return np.stack(arrays)


def _as_entry(values: Any) -> Any:
    if isinstance(values, list | tuple):
        return [_as_entry(value) if hasattr(value, "__array__") and np.ndim(value) else value for value in values]
    if not is_numeric(values):
        raise UsageError(f"A batch_transform gives arrays, lists and numbers, found {type(values).__name__}.")
    array = to_numpy(values)
    return array.tolist() if array.dtype.kind in "USO" else np.require(array, requirements=["C", "W"])


def _common_shape(shapes: Sequence[Sequence[int]], varying: Sequence[int]) -> tuple[int | None, ...]:
    sizes_by_axis = [set(sizes) for sizes in zip(*shapes, strict=False)]
    return tuple(None if len(sizes) > 1 or axis in varying else min(sizes) for axis, sizes in enumerate(sizes_by_axis))


def _type_of(name: str, values: Any, axes: Axes) -> Field:
    """The type of one record's share of an entry."""
    if isinstance(values, np.ndarray):
        return Field(values.dtype.name, values.shape[1:])
    if all(isinstance(value, np.ndarray) for value in values):
        shapes = [value.shape for value in values if value.ndim == values[0].ndim]
        return Field(values[0].dtype.name, _common_shape(shapes, axes.varying(name, shapes)))
    stored = axes.types.get(name)
    if stored and stored.dtype == "json":
        return stored
    for shorthand, kind in (("str", str), ("bytes", bytes)):
        if all(isinstance(value, kind) for value in values):
            return Field(shorthand)
        if all(isinstance(value, list) and all(isinstance(item, kind) for item in value) for value in values):
            return stored if stored and not stored.is_array and stored.shape else Field(shorthand, (None,))
    return Field("json")
