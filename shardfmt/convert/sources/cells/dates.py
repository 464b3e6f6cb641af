"""Dates and times that are written as text, in the forms that can be read only one way."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfmt.convert.sources.bulk import all_match

_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[-+]\d\d(:?\d\d)?)?)?$"
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:size]: str(number) for number, name in enumerate(_MONTHS, 1) for size in (3, 9)} | {"sept": "9"}
_CLOCK = r"(?:(?:T|,? +)(?P<hour>\d\d?)(?P<minutes>:\d\d(?::\d\d(?:\.\d{1,9})?)?) ?(?P<half>[AaPp][Mm])?)?$"
_YEAR = r"(?P<year>[12]\d{3})"
_MONTH_NAME = r"(?P<month>[A-Za-z]{3,9})\.?"
_DAY = r"(?P<day>\d\d?)"
_ONE_WAY = (
    rf"^{_YEAR}[-/](?P<month>\d\d?)[-/]{_DAY}{_CLOCK}",
    rf"^{_YEAR}\.(?P<month>\d\d)\.(?P<day>\d\d){_CLOCK}",  # 2024.3.1 is more often a version.
    rf"^{_DAY}(?:st|nd|rd|th|\.)?[- /]{_MONTH_NAME},?[- /]{_YEAR}{_CLOCK}",
    rf"^{_MONTH_NAME}[- ]{_DAY}(?:st|nd|rd|th)?,?[- ]{_YEAR}{_CLOCK}",
    rf"^{_YEAR}[- /]{_MONTH_NAME}[- /]{_DAY}{_CLOCK}",
)
_DAY_FIRST = rf"^{_DAY}[-/.](?P<month>\d\d?)[-/.]{_YEAR}{_CLOCK}"
_MONTH_FIRST = rf"^(?P<month>\d\d?)[-/.]{_DAY}[-/.]{_YEAR}{_CLOCK}"


def read_times(cells: Any, is_day_first: Callable[[], bool]) -> NDArray[Any] | None:
    """The times, or `None` if a cell is not one. Those with a zone become UTC.

    `is_day_first` is asked only about dates such as 01/02/2024.
    """
    if all_match(cells, _ISO):
        return _from_iso(cells)
    if not 8 <= len(cells[0].as_py()) <= 48:
        return None
    for pattern in _ONE_WAY:
        if all_match(cells, pattern):
            return _from_parts(cells, pattern)
    if not all_match(cells, _DAY_FIRST):
        return None
    readings = {True: _from_parts(cells, _DAY_FIRST), False: _from_parts(cells, _MONTH_FIRST)}
    if all(times is None for times in readings.values()):
        return None
    return readings[is_day_first()]


class DateOrder(NamedTuple):
    day_first: bool | None  # What the first number over 12 shows, if there is one.
    matters: bool  # It does not if each date's day equals its month.


def date_order(column: Iterable[Any]) -> DateOrder:
    """From the pieces of a whole column."""
    matters = False
    for cells in column:
        parts = pc.extract_regex(cells, _DAY_FIRST).drop_null()
        first = np.asarray(parts.field("day").cast(pa.int8()))
        second = np.asarray(parts.field("month").cast(pa.int8()))
        if (first > 12).any() or (second > 12).any():
            return DateOrder(bool((first > 12).any()), True)
        matters |= bool((first != second).any())
    return DateOrder(None, matters)


def _from_parts(cells: Any, pattern: str) -> NDArray[Any] | None:
    parts = pc.extract_regex(cells, pattern)
    month = parts.field("month")
    if _MONTH_NAME in pattern:
        places = pc.index_in(pc.ascii_lower(month), pa.array(list(_MONTH_NUMBERS)))
        if places.null_count:
            return None
        month = pa.array(list(_MONTH_NUMBERS.values())).take(places)
    dates = pc.binary_join_element_wise(parts.field("year"), _two_digits(month), _two_digits(parts.field("day")), "-")
    has_no_clock = pc.equal(parts.field("hour"), "")
    if pc.all(has_no_clock).as_py():
        return _from_iso(dates)
    hours = np.asarray(_two_digits(parts.field("hour")).cast(pa.int8()))
    half = pc.ascii_lower(parts.field("half"))
    is_afternoon = np.asarray(pc.equal(half, "pm"))
    hours = np.where(np.asarray(pc.equal(half, "")), hours, hours % 12 + 12 * is_afternoon)
    minutes = pc.if_else(has_no_clock, ":00", parts.field("minutes"))
    return _from_iso(pc.binary_join_element_wise(dates, " ", _two_digits(pa.array(hours).cast("str")), minutes, ""))


def _two_digits(numbers: Any) -> Any:
    return pc.ascii_lpad(numbers, 2, "0")


def _from_iso(cells: Any) -> NDArray[Any] | None:
    """In the coarsest unit that loses nothing."""
    for kind in [pa.date32(), *(pa.timestamp(unit, zone) for unit in ("s", "us", "ns") for zone in (None, "UTC"))]:
        try:
            cells[:16].cast(kind)  # Arrow goes through every cell before it refuses.
            return np.asarray(cells.cast(kind))
        except pa.ArrowInvalid:
            continue
    return None
