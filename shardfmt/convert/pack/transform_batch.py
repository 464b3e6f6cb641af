"""One call of a transform: the batch that it gets, what it gave, and which record it failed on."""

import copy
import os
import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from shardfmt.convert.function import Function
from shardfmt.convert.pack.row_order import OrderEvidence, order_evidence
from shardfmt.convert.sources.python.python_column import plain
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
    order: OrderEvidence | None = None
    is_repeat: bool = False  # The function had been given these rows before, in a call that failed.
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
        values = columns[name]
        present = np.ones(len(columns[name]), bool)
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


class _WatchedBatch(dict[str, Any]):
    """Notes which columns the transform looks up."""

    def __init__(self, columns: TakenBatch) -> None:
        super().__init__(columns)
        self.looked_up: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.looked_up.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.looked_up.add(name)
        return super().get(name, default)

    def pop(self, name: str, *default: Any) -> Any:
        self.looked_up.add(name)
        return super().pop(name, *default)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self.items()),)


class TransformCall:
    """Calls the function once on a batch. Only if it raises is the batch halved, to find the record.

    With `skip`, the other records are then transformed without it. With `watch_order`, an outcome says what it shows
    about the order of its rows.
    """

    def __init__(self, function: Function, types: Mapping[str, Field], skip: bool, watch_order: bool) -> None:
        self._function = function
        self._types = types
        self._skip = skip
        self._watch_order = watch_order

    def __call__(self, batch: TakenBatch) -> list[Outcome]:
        rows = range(len(next(iter(batch.values()))))
        first_state = self._function.first_state if self._skip else None
        outcomes = self._search(batch, rows)
        if len(outcomes) == 1 or not self._skip:
            return outcomes
        failure = next(outcome for outcome in outcomes if outcome.problem)
        is_row_for_row = all(outcome.problem or outcome.length == len(outcome.rows) for outcome in outcomes)
        if not is_row_for_row and self._function.state() != first_state:
            problem = (
                f"{failure.problem} That record cannot be skipped: the others of its batch would need a second call, "
                "and this transform remembers what it has seen. Catch the error inside the transform."
            )
            return [Outcome(failure.rows, {}, problem=problem)]
        return [outcome._replace(is_repeat=True) for outcome in outcomes]

    def _search(self, batch: TakenBatch, rows: range) -> list[Outcome]:
        outcome = self._call(batch, rows)
        if outcome.cause is None or len(rows) == 1:
            return [outcome]
        halves = self._search(batch, rows[: len(rows) // 2])
        if self._skip or not any(half.problem for half in halves):
            halves += self._search(batch, rows[len(rows) // 2 :])
        return halves if any(half.problem for half in halves) else [outcome]

    def _call(self, batch: TakenBatch, rows: range) -> Outcome:
        untouched = {name: values[rows.start : rows.stop] for name, values in batch.items()}
        # A copy, because the function may change its batch before it raises.
        given = {name: _copied(values, self._types.get(name)) for name, values in untouched.items()}
        watched = _WatchedBatch(given)
        try:
            result = self._function(watched)
        except Exception as error:
            return Outcome(rows, {}, problem=_problem(error), cause=error)
        try:
            outcome = _outcome(rows, result, given, watched.looked_up, self._types)
        except SchemaError as error:
            return Outcome(rows, {}, problem=str(error))
        if self._watch_order and outcome.length == len(rows) > 1:
            return outcome._replace(order=order_evidence(untouched, as_columns(result, "")[0]))
        return outcome


def _copied(values: Any, field: Field | None) -> Any:
    if isinstance(values, np.ndarray) or field is None:
        return values.copy()
    return values if field.dtype in ("str", "bytes") and not field.shape else list(map(copy.deepcopy, values))


def _problem(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    text = printable(f"{type(error).__name__}: {error}"[:500])
    return f"the transform raised {text} ({os.path.basename(frame.filename)}, line {frame.lineno})."


def _outcome(rows: range, result: Any, given: TakenBatch, looked_up: set[str], types: Mapping[str, Field]) -> Outcome:
    columns, count = as_columns(result, "the transform's result")
    input_names = {id(values): name for name, values in given.items()}
    origins = {name: input_names[id(values)] for name, values in result.items() if id(values) in input_names}
    flags = {name + PRESENT for name, field in types.items() if field.nullable}
    kept = {}
    for name, values in columns.items():
        is_new_flag = str(name).endswith(PRESENT) and name not in types and name.removesuffix(PRESENT) in columns
        if name in flags or is_new_flag:
            continue
        is_plain = isinstance(values, np.ndarray) and values.dtype != object
        kept[name] = values.copy() if is_plain else [_plain(value) for value in values]
        flag = f"{name}{PRESENT}"
        present = columns.get(flag) if flag in flags or flag not in types else None
        input_flag = f"{origins.get(name, name)}{PRESENT}"
        if present is None and input_flag in flags and not given[input_flag].all():
            if name in origins:
                present = given[input_flag]
            elif count and input_flag not in looked_up and not _shows_missing(kept[name], types[name]):
                raise SchemaError(
                    f"field {quote(name)} has missing values, which the transform got as zero or empty, and its result "
                    f"does not say which are missing now. Return {quote(flag)} beside it: the batch's own to keep "
                    "them missing, or all True if they are filled in."
                )
        if present is not None and not np.all(present):
            kept[name] = [value if is_there else None for value, is_there in zip(kept[name], present, strict=True)]
    return Outcome(rows, kept, count if kept else 0, origins)


def _shows_missing(values: Any, input_field: Field) -> bool:
    """Whether a changed field's missing values cannot pass for real ones: NaN, NaT and `None` show themselves."""
    is_blank_marked = "float" in input_field.dtype or input_field.dtype.startswith(("datetime", "json"))
    if is_blank_marked and None not in input_field.shape:
        return True
    return isinstance(values, np.ma.MaskedArray) or (isinstance(values, list) and any(v is None for v in values))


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
    dtype = "bytes" if guess.dtype == "image" else guess.dtype
    shape = guess.shape
    if dtype is None or shape is None:
        return field.nullable or shape is not None
    is_shaped = len(shape) == len(field.shape) and all(n in (None, m) for n, m in zip(field.shape, shape, strict=True))
    is_same = dtype == field.dtype or (field.meaning == "label" and "int" in dtype)
    is_stack_of_lists = is_stacked and field.placement == "heap" and field.is_array and not field.meaning
    return is_shaped and is_same and not is_stack_of_lists and (field.nullable or not guess.nullable)
