"""Labels in the input: finding the class names, and turning names into numbers."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfmt.convert.sources.bulk import arrow_texts, flat_texts, with_nulls
from shardfmt.format.canonical import is_unicode
from shardfmt.format.checksum import hashes
from shardfmt.write.heap_column import Flat
from shardfmt.write.renumber import natural

_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]*)(\.0+)?")
_MANY = 1000
_LONGEST_NUMBER = 32


def is_number(name: str) -> bool:
    """Whether a label is a whole number, as 3, -1 and 3.0 are. 007 is a name."""
    return bool(_WHOLE.fullmatch(name))


def mark_among_numbers(names: Collection[str]) -> str | None:
    """If all labels are whole numbers but one with no letter or digit, such as "?": that one."""
    others = list(islice((name for name in names if not is_number(name)), 2))
    is_mark = len(others) == 1 and len(names) > 1 and others[0].isascii() and not any(map(str.isalnum, others[0]))
    return others[0] if is_mark else None


def names_in(values: Any) -> tuple[Collection[str], bool]:
    """The class names among some labels, and whether any label is a number."""
    if isinstance(values, Flat) and values.kind == "str":
        return list(flat_texts(pc.unique(arrow_texts(values)).drop_null())), False
    if isinstance(values, np.ndarray) and values.dtype.kind in "iu":
        return (), bool(values.size)
    labels = [label for v in values for label in (v if isinstance(v, list | tuple) or np.ndim(v) else [v])]
    names = {str(label) for label in labels if isinstance(label, str)}
    # A name that cannot be stored is left out, so that its record is the one to be refused.
    return list(filter(is_unicode, names)), any(isinstance(n, int | np.integer) for n in labels)


def in_natural_order(names: Collection[str]) -> list[str]:
    """`sorted(names, key=natural)`, which takes seconds for a million. Arrow sorts keys with padded numbers."""
    if len(names) < _MANY or not (joined := "\0".join(names)).isascii() or joined.count("\0") >= len(names):
        return sorted(names, key=natural)
    codes = np.frombuffer(f"{joined.lower()}\0".encode(), np.uint8)
    edges = np.flatnonzero(np.diff(codes - np.uint8(ord("0")) < 10, prepend=False))
    starts = edges[::2]
    lengths = edges[1::2] - edges[::2]
    width = int(lengths.max(initial=0))
    if width > _LONGEST_NUMBER:
        return sorted(names, key=natural)
    # Before each number go a zero byte, which sorts before any letter, and the zeros that pad it.
    steps = np.ones(len(codes), np.int64)
    steps[starts] += width + 1 - lengths
    places = steps.cumsum() - 1
    keys = np.full(places[-1] + 1, ord("0"), np.uint8)
    keys[places] = codes
    keys[places[starts] - (width + 1 - lengths)] = 0
    offsets = np.concatenate([[0], places[codes == 0] + 1])
    texts = pa.array(list(names), pa.large_string())
    table = pa.table({"key": arrow_texts(Flat("str", keys, offsets)), "name": texts})
    return list(flat_texts(texts.take(pc.sort_indices(table, [("key", "ascending"), ("name", "ascending")]))))


class Numbering:
    """Turns one field's labels into numbers. `own` are the names of the input's numbers, if it has any."""

    def __init__(self, classes: Sequence[str], own: Sequence[str], missing: Collection[str]) -> None:
        self._classes = classes
        self._own = own if own and list(classes[: len(own)]) != list(own) else ()
        self._missing = {int(text) for text in missing if is_number(text) and "." not in text}

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self._classes)}

    @functools.cached_property
    def _by_hash(self) -> tuple[Any, NDArray[np.uint64], NDArray[np.intp]]:
        """The names in Arrow, their hashes in order, and the number of each hash's class."""
        names = pa.array(self._classes, pa.large_string())
        found = _hashes(flat_texts(names))
        order = found.argsort()
        return names, found[order], order

    def _looked_up(self, texts: Flat) -> Any:
        """The numbers, or `None` unless every text is a class name. It makes no Python object for each text."""
        names, known, order = self._by_hash
        wanted = _hashes(texts)
        # In order, the search stays in the cache.
        rows = wanted.argsort()
        numbers = np.empty(len(texts), np.int64)
        numbers[rows] = order.take(known.searchsorted(wanted[rows]), mode="clip")
        if pc.all(pc.equal(names.take(numbers), arrow_texts(texts))).as_py() is False:
            return None
        return numbers if texts.present is None else np.ma.MaskedArray(numbers, ~texts.present)

    @functools.cached_property
    def _are_digits_numbers(self) -> bool:
        return not any(map(is_number, self._numbers))

    def __call__(self, values: Any) -> Any:
        """A label with no number is left as it is, for the writer to refuse."""
        if isinstance(values, Flat) and values.kind == "str":
            if self._classes and (named := self._looked_up(values)) is not None:
                return named
            coded = arrow_texts(values).drop_null().dictionary_encode()
            table = np.array(list(map(self._number, flat_texts(coded.dictionary))))
            if table.dtype.kind == "i":
                found = table[np.asarray(coded.indices)]
                return found if values.present is None else with_nulls(found, ~values.present)
        elif not (self._own or self._missing):
            elements = values.elements if isinstance(values, Flat) else values
            if isinstance(elements, np.ndarray) and elements.dtype.kind in "iu":
                return values
        return _each(values, self._number)

    def _number(self, label: Any) -> Any:
        if isinstance(label, int | np.integer):
            if label in self._missing or not 0 <= label < len(self._own):
                return None if label in self._missing else label
            label = self._own[int(label)]
        if not isinstance(label, str):
            return label
        is_digits = self._are_digits_numbers and is_number(label)
        return self._numbers.get(label, int(label.partition(".")[0]) if is_digits else label)


def _hashes(texts: Flat) -> NDArray[np.uint64]:
    return hashes(texts.elements, texts.offsets[:-1], np.diff(texts.offsets))


def _each(values: Any, change: Callable[[Any], Any]) -> Any:
    """`change` applied to each label."""
    values = values.tolist() if isinstance(values, np.ndarray) else values
    changed = [list(map(change, v)) if isinstance(v, list | tuple) or np.ndim(v) else change(v) for v in values]
    return np.array(changed) if set(map(type, changed)) == {int} else changed
