"""Field names with wildcards, such as `C*`. A field's own name is never taken for a pattern."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from shardfmt.errors import FieldError, listing, quote
from shardfmt.read.columns import PRESENT


def is_pattern(name: object, known: Collection[str]) -> bool:
    return isinstance(name, str) and name not in known and re.search(r"[*?\[]", name) is not None


def matches(pattern: str, known: Collection[str]) -> list[str]:
    """The flags of a window's field go where that field goes, so `x*` does not match `x__present`."""
    flags = set() if pattern.endswith(PRESENT) else {name + PRESENT for name in known}
    return [name for name in known if fnmatchcase(name, pattern) and name not in flags]


def expanded(names: Iterable[str], known: Collection[str], where: str) -> list[str]:
    """`names`, with the fields that match in place of each pattern, in the order of `known`."""
    result = []
    for name in names:
        found = matches(name, known) if is_pattern(name, known) else [name]
        if not found:
            raise FieldError(f"{where}: no field matches {quote(name)}. The fields are {listing(known)}.")
        result += found
    return result
