"""The option `stack`: fields as the columns of a matrix.

Stored scalars are gathered straight into their matrix, by `Read`. For all else there is the stage `Stack`, which
joins the fields after `Cast` and `Fill`. Both ways give the same batch.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardfmt.format.field import Field
from shardfmt.kernel import twin
from shardfmt.load.options import as_list
from shardfmt.load.stages.cast import cast_type
from shardfmt.load.stages.fill import fill_values, filler_for
from shardfmt.load.stages.stage import Batch, BatchContext, Schema, Setup, Stage
from shardfmt.read.columns import BLANK, PRESENT, MatrixOf, blank, companion, shows_missing
from shardfmt.read.stored import Stored
from shardfmt.read.view import Renumbered, View
from shardfmt.read.views.concat import Concat
from shardfmt.read.views.with_columns import WithColumns


class Stack(Stage):
    def __init__(self, setup: Setup) -> None:
        self._stacks = {matrix: names for matrix, names in _stacks(setup).items() if names[0] in setup.types}
        self._flags: dict[str, list[str | None]] = {}  # For a matrix that needs flags, the entry of each column's.
        for matrix, names in self._stacks.items():
            flags = [name + PRESENT if setup.owners.get(name + PRESENT) == name else None for name in names]
            if any(flags):
                self._flags[matrix] = flags
                unfilled = [name for name, entry in zip(names, flags, strict=True) if entry]
                _note_flags(setup, matrix, setup.shows_missing.issuperset(unfilled))
        self.is_needed = bool(self._stacks)

    def types_after(self, types: Schema) -> Schema:
        for matrix, names in self._stacks.items():
            flags = list(filter(None, self._flags.get(matrix, ())))
            entries = {matrix: _as_columns(types[names[0]], len(names))}
            if flags:
                entries[matrix + PRESENT] = _as_columns(types[flags[0]], len(names))
            types = _replaced(types, [*names, *flags], entries)
        return types

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        made = {}
        for matrix, names in self._stacks.items():
            made[matrix] = np.stack([batch.pop(name) for name in names], axis=-1)
            if matrix in self._flags:
                columns = [batch.pop(entry) if entry else True for entry in self._flags[matrix]]
                made[matrix + PRESENT] = np.stack(np.broadcast_arrays(*columns), axis=-1)
        return batch | made


def gathered_matrices(setup: Setup) -> list[MatrixOf]:
    """The matrices that the kernel can fill as it reads."""
    reader = setup.reader
    casts = setup.options.cast or {}
    given = fill_values(reader, setup.options)
    matrices = []
    for name, names in _stacks(setup).items():
        stored = [reader.schema[each] for each in names]
        column = cast_type(names[0], dataclasses.replace(stored[0], nullable=False), casts[names[0]])
        conversions = [_conversion(field.numpy_dtype, column.numpy_dtype) for field in stored]
        if column.shape or None in conversions or name in reader.known or not _is_stored(reader.view, names):
            continue
        matrix = MatrixOf(name)
        matrix.fields = names
        matrix.conversions = [conversion or twin.AS_IS for conversion in conversions]
        matrix.dtype = column.numpy_dtype
        matrix.fillers = [_filler(setup, each, column, given) if reader.schema[each].nullable else 0 for each in names]
        unfilled = [each for each in names if reader.schema[each].nullable and each not in given]
        matrix.with_flags = bool(unfilled)
        matrix.filled_columns = [place for place, each in enumerate(names) if each in given]
        if unfilled:
            _note_flags(setup, name, shows_missing(column) or setup.shows_missing.issuperset(unfilled))
        matrices.append(matrix)
    return matrices


def with_matrices(types: Schema, matrices: Sequence[MatrixOf]) -> Schema:
    for matrix in matrices:
        shape = (len(matrix.fields),)
        entries = {str(matrix): Field(matrix.dtype.name, shape)}
        if matrix.with_flags:
            entries[matrix + PRESENT] = Field("bool", shape)
        types = _replaced(types, matrix.fields, entries)
    return types


def _stacks(setup: Setup) -> dict[str, list[str]]:
    return {matrix: as_list(names) for matrix, names in (setup.options.stack or {}).items()}


def _note_flags(setup: Setup, matrix: str, is_shown_anyway: bool) -> None:
    setup.owners[companion(matrix, PRESENT, setup.reader.schema)] = matrix
    if is_shown_anyway:
        setup.shows_missing.add(matrix)
    else:
        setup.shows_missing.discard(matrix)


def _as_columns(column: Field, count: int) -> Field:
    return Field(column.dtype, (*column.shape, count))


def _replaced(types: Schema, names: Sequence[str], entries: Mapping[str, Field]) -> Schema:
    """`types`, with `entries` in the place of the first of `names`, and without the others."""
    gone = set(names)
    result: Schema = {}
    for name, field in types.items():
        if name == names[0]:
            result |= entries
        elif name not in gone:
            result[name] = field
    return result


def _conversion(source: np.dtype[Any], target: np.dtype[Any]) -> int | None:
    """How the kernel makes one dtype of the other, if it can."""
    if source == target or (source.kind in "biu" and target.kind in "iu" and np.can_cast(source, target)):
        return twin.AS_IS
    floats = (np.float32, np.float64)
    if source.kind in "biu" and source != np.uint64:
        return twin.AS_NARROWER if target.kind == "i" else twin.AS_FLOAT if target in floats else None
    return twin.AS_OTHER_FLOAT if source in floats and target in floats else None


def _is_stored(view: View, names: Sequence[str]) -> bool:
    """Whether the view passes a read of these fields on to stored records, and gives what those give."""
    if isinstance(view, WithColumns):
        return view.added.keys().isdisjoint(names) and _is_stored(view.base, names)
    if isinstance(view, Renumbered | Concat):
        return all(_is_stored(base, names) for base in view.bases)
    return isinstance(view, Stored)


def _filler(setup: Setup, name: str, column: Field, given: Mapping[str, Any]) -> int:
    """The bytes of what `Fill` would put in place of a missing value."""
    filler = filler_for(setup, name, column, given)
    return int.from_bytes((blank(column) if filler is BLANK else filler).tobytes(), "little")
