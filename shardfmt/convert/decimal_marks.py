"""Keeping the tables of one input to one reading of 1.234, which is 1234 beside decimal commas."""

from shardfmt.arguments import option
from shardfmt.errors import InputError


class DecimalMarks:
    """What the tables with each delimiter have shown so far."""

    def __init__(self) -> None:
        self._first: dict[str, str | None] = {}
        self._table_with_comma: dict[str, object] = {}
        self._doubtful_place: dict[str, str] = {}

    def settled(self, table: object, delimiter: str, shown: str | None) -> str | None:
        """The table's own mark, or else that of the first table."""
        first = self._first.setdefault(delimiter, shown)
        if shown == ",":
            self._table_with_comma.setdefault(delimiter, table)
            self._check(delimiter)
        return shown or first

    def note_doubtful(self, place: str, delimiter: str) -> None:
        """For numbers such as 1.234 that are read with a decimal point only because nothing said otherwise."""
        self._doubtful_place.setdefault(delimiter, place)
        self._check(delimiter)

    def _check(self, delimiter: str) -> None:
        if delimiter in self._table_with_comma and delimiter in self._doubtful_place:
            raise InputError(
                f"{self._doubtful_place[delimiter]}: numbers such as 1.234 can be read in more than one way, because "
                f"{self._table_with_comma[delimiter]} has decimal commas. Pass {option('decimal', ',')} if that holds "
                "for all the tables, or pack them one by one."
            )
