"""Numbers on their way into a field: what converts exactly, what is rounded, and what is refused."""

import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.format.foreign import to_numpy

_PIECE = 2**18  # Elements checked at a time, so that checking a huge mapped array needs little memory.


class Misfit(Exception):
    """A value does not fit its field. The text completes "record N, field F: "."""


def kind(dtype: np.dtype[Any]) -> str:
    """NumPy's kind letter, with bfloat16 among the floats."""
    return "f" if dtype.name == "bfloat16" else dtype.kind


def as_array(value: Any, wanted: np.dtype[Any] | None = None) -> NDArray[Any]:
    """`value` as an array of numbers or times, with no number changed. Raises `Misfit`."""
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        raise Misfit("some of its elements are masked, but only a whole value can be missing")
    try:
        array = to_numpy(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise Misfit(f"found {describe(value)}, which is not an array: {str(error).partition('.')[0]}") from None
    if array.dtype == object or (array.dtype.kind == "f" and isinstance(value, list | tuple) and _has_huge(array)):
        array = _from_objects(np.array(value, object), wanted)
    if kind(array.dtype) not in "biufM" or array.dtype.itemsize > 8:
        raise Misfit(f"found {describe(value)}")
    return array


def describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype}"
    try:
        text = repr(value.item() if isinstance(value, np.generic) else value)
    except (RecursionError, ValueError):  # It is nested too deeply, or is an integer of thousands of digits.
        text = "..."
    return f"{type(value).__name__} {text if len(text) <= 40 else text[:37] + '...'}"


def _has_huge(array: NDArray[Any]) -> bool:
    return bool((np.abs(array.astype(np.float64)) >= 2**53).any())


def _from_objects(objects: NDArray[np.object_], wanted: np.dtype[Any] | None) -> NDArray[Any]:
    """NumPy turns a list that mixes large integers with other numbers into floats, and loses their last digits."""
    items = objects.ravel().tolist()
    if items and all(isinstance(item, datetime.date | np.datetime64) for item in items):
        times = [_time(item) for item in items]
        try:
            array = np.array(times)
        except OverflowError:
            raise Misfit(f"no one unit holds every time of {describe(items)}") from None
        for time in times:  # The finest unit among them may not reach as far as another's.
            check_cast(np.asarray(time), array.dtype)
        return array.reshape(objects.shape)
    if not all(isinstance(item, np.generic | int | float) for item in items):
        return objects
    exact = [item.item() if isinstance(item, np.integer) else item for item in items]
    integers = (wanted is not None and wanted.kind in "iu") or all(isinstance(item, int) for item in exact)
    for dtype in (np.int64, np.uint64, np.float64) if integers else (np.float64,):
        try:
            with np.errstate(invalid="ignore"):
                array = np.array(exact, dtype)
        except (OverflowError, ValueError):
            continue
        if all(a == b or (a != a and b != b) for a, b in zip(array.tolist(), exact, strict=True)):
            return array.reshape(objects.shape)
    raise Misfit(f"no 64-bit type holds {describe(items if objects.ndim else items[0])} exactly")


def _time(item: Any) -> np.datetime64:
    if hasattr(item, "to_datetime64"):  # A pandas Timestamp, whose nanoseconds NumPy would drop.
        item = item.to_datetime64()
    elif getattr(item, "tzinfo", None):
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    time: np.datetime64 = np.datetime64(item)
    return time


def check_cast(array: NDArray[Any], dtype: np.dtype[Any], may_round: bool = False) -> None:
    """Raise `Misfit` unless `array` converts to `dtype` with every value kept.

    With `may_round`, a float may go to the nearest narrower float, short of overflow.
    """
    if array.dtype == dtype or not array.size:
        return
    source = kind(array.dtype)
    target = kind(dtype)
    if (source == "M") != (target == "M"):
        raise Misfit(f"found {array.dtype.name}")
    if source == "b" or (source == target != "M" and array.dtype.itemsize < dtype.itemsize):
        return
    for piece in np.nditer(array, ["external_loop", "buffered"], buffersize=_PIECE) if array.size > _PIECE else [array]:
        before = np.asarray(piece).ravel()
        after = cast(before, dtype)
        changed = _changed(before, after)
        if may_round and source == target == "f" and changed.any():
            changed &= np.isinf(after)
        if changed.any():
            raise Misfit(f"{before[changed][0]} would become {after[changed][0]}")


def cast(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """`array` as `dtype`, unchecked."""
    if array.dtype == dtype:
        return array
    if not array.size:
        return np.empty(array.shape, dtype)
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    try:
        with np.errstate(all="ignore"):
            return array.astype(dtype)
    except OverflowError:
        raise Misfit(f"a {array.dtype.name} would become too large a count for {dtype.name}") from None


def _changed(before: NDArray[Any], after: NDArray[Any]) -> NDArray[np.bool_]:
    with np.errstate(all="ignore"):
        changed: NDArray[np.bool_] = (cast(after, before.dtype) != before) & ((before == before) | (after == after))
        # A cast that wraps or saturates can come back to where it started, so compare the value with the range.
        for values, other in ((before, after), (after, before)):
            if other.dtype.kind in "iu" and values.dtype.kind != "b":
                limits = np.iinfo(other.dtype)
                wide = cast(values, np.dtype(np.float64))
                changed |= wide < limits.min
                if kind(values.dtype) == "f":
                    changed |= wide >= float(limits.max + 1)
    return changed
