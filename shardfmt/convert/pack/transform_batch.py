"""One call of a transform: the batch that it gets, what it gave, and which record it failed on."""

import copy
import os
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from shardfmt.convert.sources.python_column import plain
from shardfmt.errors import SchemaError, printable, quote
from shardfmt.format.field import Field
from shardfmt.read.columns import PRESENT, blank, companion
from shardfmt.write.infer import of_column
from shardfmt.write.numbers import cast
from shardfmt.write.record_encoder import as_columns

TakenBatch = dict[str, Any]


class Outcome(NamedTuple):
    """What the transform made of some rows of a batch."""

    rows: range
    columns: TakenBatch
    length: int = 0
    origins: Mapping[str, str] = {}  # The input's name for each column that was passed on as the same object.
    warning: str | None = None
    problem: str | None = None
    cause: BaseException | None = None  # What the transform raised.

    def __reduce__(self) -> tuple[Any, ...]:
        """An exception loses its traceback between processes, and may not pickle at all."""
        text = "".join(traceback.format_exception(self.cause)) if self.cause else ""
        return Outcome, (*self[:-1], Exception(f"in a worker process:\n{text}") if text else None)


def as_taken(columns: Mapping[str, Any], types: Mapping[str, Field]) -> TakenBatch:
    """Checked values in the form that `Dataset.take` gives."""
    batch: TakenBatch = {}
    for name, field in types.items():
        values, present = columns[name], np.ones(len(columns[name]), bool)
        if (
            field.placement == "record"
            and isinstance(values, np.ndarray)
            and values.dtype != object
            and not np.ma.is_masked(values)
        ):
            batch[name] = np.array(cast(np.asarray(values), field.numpy_dtype))
        else:
            items = values.tolist() if isinstance(values, np.ndarray) and values.dtype.kind in "USOT" else values
            items = (
                [None if np.ma.is_masked(item) else item for item in items] if np.ma.is_masked(values) else list(items)
            )
            present = np.array([item is not None for item in items], bool)
            items = [_value(blank(field) if item is None else item, field) for item in items]
            batch[name] = np.stack(items) if field.placement == "record" else items
        if field.nullable:
            batch[companion(name, PRESENT, types)] = present
    return batch


def _value(value: Any, field: Field) -> Any:
    if not field.is_array:
        return value
    array = np.array(value, field.numpy_dtype)
    return array if array.ndim == len(field.shape) else array.reshape([n or 0 for n in field.shape])


def attempt(
    function: Callable[[TakenBatch], Any], types: Mapping[str, Field], go_on: bool, batch: TakenBatch
) -> list[Outcome]:
    """If the function raises, halve the batch to find the record. With `go_on`, also transform all the others."""

    def on(rows: range) -> list[Outcome]:
        # A copy, because the function may change its batch before it raises.
        given = {name: _copied(values[rows.start : rows.stop], types.get(name)) for name, values in batch.items()}
        originals = {id(values): name for name, values in given.items()}
        try:
            result = function(dict(given))
        except Exception as error:
            failed = [Outcome(rows, {}, problem=_problem(error), cause=error)]
            if len(rows) == 1:
                return failed
            halves = on(rows[: len(rows) // 2])
            halves += on(rows[len(rows) // 2 :]) if go_on or not any(each.problem for each in halves) else []
            return halves if any(each.problem for each in halves) else failed
        try:
            return [_outcome(rows, result, given, originals, types)]
        except SchemaError as error:
            return [Outcome(rows, {}, problem=str(error))]

    return on(range(len(next(iter(batch.values())))))


def _copied(values: Any, field: Field | None) -> Any:
    if isinstance(values, np.ndarray) or field is None:
        return values.copy()
    return values if field.dtype in ("str", "bytes") and not field.shape else list(map(copy.deepcopy, values))


def _problem(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    text = printable(f"{type(error).__name__}: {error}"[:500])
    return f"the transform raised {text} ({os.path.basename(frame.filename)}, line {frame.lineno})."


def _outcome(
    rows: range, result: Any, given: TakenBatch, originals: Mapping[int, str], types: Mapping[str, Field]
) -> Outcome:
    columns, count = as_columns(result, "the transform's result")
    origins = {name: originals[id(values)] for name, values in result.items() if id(values) in originals}
    flags = {name + PRESENT for name, field in types.items() if field.nullable}
    kept, warning = {}, None
    for name, values in columns.items():
        if name in flags or (
            str(name).endswith(PRESENT) and name not in types and name.removesuffix(PRESENT) in columns
        ):
            continue
        is_plain = isinstance(values, np.ndarray) and values.dtype != object
        kept[name] = values.copy() if is_plain else [_plain(value) for value in values]
        present = (
            None if f"{name}{PRESENT}" in types and f"{name}{PRESENT}" not in flags else columns.get(f"{name}{PRESENT}")
        )
        if present is None and (flag := f"{origins.get(name, name)}{PRESENT}") in flags and not given[flag].all():
            present = given[flag] if name in origins else None
            warning = (
                warning
                if name in origins
                else (
                    f"field {quote(name)} had missing values, but the transform changed it and "
                    f"returned no {quote(flag)}, so none is missing now."
                )
            )
        if present is not None and not np.all(present):
            kept[name] = [value if is_there else None for value, is_there in zip(kept[name], present, strict=True)]
    return Outcome(rows, kept, count if kept else 0, origins, warning)


def _plain(value: Any) -> Any:
    """As `plain`, with no call for each token of a list."""
    if type(value) is list and value and set(map(type, value)) <= {int, float, str}:
        return value.copy()
    return plain(value)


def fits(values: Any, field: Field) -> bool:
    """Whether values that have the name of an input's field are still of its type."""
    is_stacked = isinstance(values, np.ndarray) and values.dtype.kind not in "USOT"
    if field.dtype == "json":
        return not is_stacked and not any(isinstance(value, np.ndarray | bytes) for value in values)
    guess = of_column(values)
    dtype, shape = "bytes" if guess.dtype == "image" else guess.dtype, guess.shape
    if dtype is None or shape is None:
        return field.nullable or shape is not None
    is_shaped = len(shape) == len(field.shape) and all(n in (None, m) for n, m in zip(field.shape, shape, strict=True))
    is_same = dtype == field.dtype or (field.meaning == "label" and "int" in dtype)
    is_stack_of_lists = is_stacked and field.placement == "heap" and field.is_array and not field.meaning
    return is_shaped and is_same and not is_stack_of_lists and (field.nullable or not guess.nullable)
