"""Labels in the input: finding the class names, and turning names into numbers.

A click log has millions of names, so they stay in buffers until the list of classes is made.
"""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.arrays import Numbers, bounds_of
from shardfmt.convert.sources.bulk import arrow_texts, flat_texts
from shardfmt.format.canonical import CheckedNames, EncodedNames, encode, is_unicode
from shardfmt.write.heap_column import Flat
from shardfmt.write.infer import EXACT
from shardfmt.write.renumber import natural
from shardfmt.write.text_table import TextTable

UNKNOWN = "<unk>"

_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]*)(\.0+)?")
_NAMES_AT_ONCE = 256


def is_number(name: str) -> bool:
    """Whether a label is a whole number, as 3, -1 and 3.0 are. 007 is a name."""
    return bool(_WHOLE.fullmatch(name))


def _whole(name: str) -> str:
    """A whole number without its point. pandas writes the id 10 as 10.0, in a file where any id is missing."""
    return name.partition(".")[0]


def _has_point(texts: Flat) -> bool:
    return bool((texts.joined == ord(".")).any())


def mark_among_numbers(names: Collection[str]) -> str | None:
    """If all labels are whole numbers but one with no letter or digit, such as "?": that one."""
    others = list(islice((name for name in names if not is_number(name)), 2))
    is_mark = len(others) == 1 and len(names) > 1 and others[0].isascii() and not any(map(str.isalnum, others[0]))
    return others[0] if is_mark else None


def _flat(names: Iterable[str]) -> Flat:
    encoded = list(map(str.encode, names))
    return Flat("str", np.frombuffer(b"".join(encoded), np.uint8), bounds_of(list(map(len, encoded))))


class ClassNames(EncodedNames):
    """The texts of `table` in this `order`, and then any `more` names, as a list of classes."""

    def __init__(self, table: TextTable, order: NDArray[np.intp], more: Sequence[str] = ()) -> None:
        super().__init__(table.encoded(order) + b"".join(map(encode, more)), len(order) + len(more))
        self.table = table
        self.order = order
        self.class_numbers = np.full(len(table), -1, np.int64)  # For each text of the table.
        self.class_numbers[order] = np.arange(len(order))


@dataclass(frozen=True, eq=False)
class FoundLabels:
    """A column of labels, as their places in a table of names. A missing one has -1."""

    table: TextTable
    places: NDArray[np.signedinteger[Any]]

    def __getitem__(self, rows: slice) -> "FoundLabels":
        return FoundLabels(self.table, self.places[rows])

    def names(self) -> Flat:
        present = self.places >= 0
        return Flat("str", *self.table.take(self.places), None if present.all() else present)


class FoundNames(Collection[str]):
    """The different names among one field's labels, and how often each came."""

    def __init__(self) -> None:
        self._table = TextTable()
        self._counts = np.zeros(0, np.int64)

    @classmethod
    def of_all(cls, parts: Sequence["FoundNames"]) -> "FoundNames":
        if len(parts) == 1:
            return parts[0]
        joined = cls()
        for part in parts:
            joined.add(part._texts, part._counts[: len(part)])
        return joined

    @property
    def _texts(self) -> Flat:
        return Flat("str", self._table.data, self._table.offsets)

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[str]:
        """A few at a time, because most questions about the names are settled by the first."""
        for start in range(0, len(self), _NAMES_AT_ONCE):
            yield from self._texts[start : start + _NAMES_AT_ONCE]

    def __contains__(self, name: object) -> bool:
        texts = _flat([name] if isinstance(name, str) else [])
        return bool((self._table.find(texts.elements, texts.offsets) >= 0).any())

    def add(self, names: Flat | Iterable[str], counts: Any = 1) -> FoundLabels:
        """Give `counts` only if no name is missing."""
        texts = names if isinstance(names, Flat) else _flat(names)
        numbers = self._table.add(texts.elements, texts.offsets, texts.present)
        if len(self) > len(self._counts):
            self._counts = np.concatenate([self._counts, np.zeros(len(self), np.int64)])
        np.add.at(self._counts, numbers if texts.present is None else numbers[texts.present], counts)
        return FoundLabels(self._table, numbers)

    def add_labels(self, values: Any) -> bool:
        """For a column in any other form than a `Flat` of texts. Returns whether any label is a bare number."""
        if isinstance(values, np.ndarray) and values.dtype.kind in "iu":
            return bool(values.size)
        labels = [label for v in values for label in (v if isinstance(v, list | tuple) or np.ndim(v) else [v])]
        # A name that cannot be stored is left out, so that its record is the one to be refused.
        self.add(label for label in labels if isinstance(label, str) and is_unicode(label))
        return any(isinstance(label, int | np.integer) for label in labels)

    def spelled_alike(self, classes: Sequence[str]) -> "FoundNames":
        """If the names are all whole numbers: with one name for each, as in `classes` or else with no point."""
        if not (_has_point(self._texts) or any("." in name for name in classes)) or not all(map(is_number, self)):
            return self
        spellings = {_whole(name): name for name in classes if is_number(name)}
        alike = FoundNames()
        alike.add([spellings.get(name, name) for name in map(_whole, self)], self._counts[: len(self)])
        return alike

    def in_natural_order(self, least_count: int = 0) -> ClassNames:
        """The names that came at least that often."""
        order = _natural_order(self._texts)
        return ClassNames(self._table, order[self._counts[order] >= least_count] if least_count else order)


def _natural_order(texts: Flat) -> NDArray[np.intp]:
    """The order of `sorted(texts, key=natural)`, which would take seconds for a million."""
    count = len(texts)
    keys = Flat("str", np.empty(2 * len(texts.elements) + 8, np.uint8), np.empty(count + 1, np.int64))
    prefixes = np.empty(count, np.uint64)
    if not kernel.natural_keys(texts.elements, texts.offsets, keys.elements, keys.offsets, prefixes):
        natural_keys = list(map(natural, texts))
        return np.array(sorted(range(count), key=natural_keys.__getitem__), np.intp)
    order = prefixes.argsort()
    is_repeat = np.diff(prefixes[order]) == 0
    if is_repeat.any():  # Sorted by their whole keys, the tied names fill the same places.
        is_tied = np.append(is_repeat, False) | np.append(False, is_repeat)
        tied = order[is_tied]
        table = pa.table({"key": arrow_texts(keys).take(tied), "name": arrow_texts(texts).take(tied)})
        order[is_tied] = tied[np.asarray(pc.sort_indices(table, [("key", "ascending"), ("name", "ascending")]))]
    return order


def joined_lists(*lists: Sequence[str]) -> Sequence[str]:
    """Each name once, where it first comes."""
    filled = [names for names in lists if names]
    if len(filled) == 1 and isinstance(filled[0], CheckedNames | EncodedNames):
        return filled[0]
    return tuple(dict.fromkeys(name for names in filled for name in names))


def frequent_classes(first: Sequence[str], own: Sequence[str], found: FoundNames, min_count: int) -> Sequence[str]:
    """`first`, then the names that came often enough, in the input's `own` order if it has one, and `UNKNOWN`."""
    frequent: Sequence[str] = (found if own else found.spelled_alike(first)).in_natural_order(min_count)
    if own:
        frequent = joined_lists(list(filter(set(frequent).__contains__, own)), frequent)
    return with_unknown(joined_lists(first, frequent))


def with_unknown(classes: Sequence[str]) -> Sequence[str]:
    """It comes last, so that the other classes have the numbers that they would have without it."""
    if UNKNOWN in classes:
        return classes
    if not isinstance(classes, ClassNames):
        return (*classes, UNKNOWN)
    return ClassNames(classes.table, classes.order, [UNKNOWN])


class Naming:
    """Turns labels that are numbers into names: those in `own`, or else with `by_digits`, the numbers as text."""

    def __init__(self, own: Sequence[str] = (), by_digits: bool = False, missing: Collection[str] = ()) -> None:
        self._own = own
        self._by_digits = by_digits
        self._missing = [int(text) for text in missing if is_number(text) and "." not in text]

    @functools.cached_property
    def _own_in_arrow(self) -> Any:
        return pa.array(list(self._own), pa.large_string())

    def __call__(self, values: Any) -> Any:
        if isinstance(values, np.ndarray) and values.dtype.kind == "f" and values.ndim == 1 and np.isnan(values).any():
            values = np.ma.masked_where(np.isnan(values), values)  # As pandas marks a missing label.
        if not (self._own or self._by_digits or self._missing):
            return values
        if isinstance(values, Flat) and values.kind == "str":
            return values
        if isinstance(values, np.ndarray) and values.dtype.kind in "iu" and values.ndim == 1:
            bare = np.ma.getdata(values)
            is_missing = np.ma.getmaskarray(values) | np.isin(bare, self._missing)
            numbers = pa.array(bare, mask=is_missing)
            if self._own and (is_missing | ((bare >= 0) & (bare < len(self._own)))).all():
                return flat_texts(self._own_in_arrow.take(numbers))
            if self._by_digits and not self._own:
                return flat_texts(numbers.cast(pa.large_string()))
        return _each(values, self._name)

    def _name(self, label: Any) -> Any:
        if self._by_digits and isinstance(label, float) and label.is_integer() and abs(label) < EXACT:
            label = int(label)  # pandas makes floats of ids if one is missing.
        if not isinstance(label, int | np.integer) or isinstance(label, bool):
            return label
        if label in self._missing:
            return None
        if self._own:
            return self._own[int(label)] if 0 <= label < len(self._own) else label
        return str(label) if self._by_digits else label


class Numbering:
    """Turns one field's labels into numbers. `own` are the names of the input's numbers, if it has any.

    With `has_unknown`, a name that is no class gets the number of `UNKNOWN`, if the classes have that.
    """

    def __init__(self, classes: Sequence[str], own: Sequence[str], missing: Collection[str], has_unknown: bool) -> None:
        self._classes = classes
        self._unknown = classes.index(UNKNOWN) if has_unknown and UNKNOWN in classes else None
        is_renumbered = bool(own) and list(classes[: len(own)]) != list(own)
        by_digits = self._unknown is not None and not own and (len(classes) == 1 or not self._are_digits_numbers)
        self._naming = Naming(own if is_renumbered else (), by_digits, missing)
        self._numbers_of_found: dict[TextTable, Numbers | None] = {}
        self._has_met_name = False
        self._digits_as_number: str | None = None  # A text that was taken for a class's number.

    @property
    def doubtful_digits(self) -> str | None:
        """Beside the names of classes, a text of digits is as likely to be one more name as a class's number."""
        return self._digits_as_number if self._has_met_name else None

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self._classes)}

    @functools.cached_property
    def _table(self) -> tuple[TextTable, Numbers]:
        """The names, and the class of each. The last class is for a text that is not there."""
        if isinstance(self._classes, ClassNames):
            table = self._classes.table
            numbers = self._classes.class_numbers
        else:
            table = TextTable()
            names = flat_texts(pa.array(self._classes, pa.large_string()))
            numbers = table.add(names.elements, names.offsets)
        return table, np.append(numbers, -1)

    @functools.cached_property
    def _are_digits_numbers(self) -> bool:
        return not any(map(is_number, self._classes))

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        """The classes by their names without a point, if all are whole numbers."""
        if not all(is_number(name) or name == UNKNOWN for name in self._classes):
            return {}
        return {_whole(name): number for number, name in enumerate(self._classes)}

    @functools.cached_property
    def _classes_have_point(self) -> bool:
        table, _ = self._table
        return _has_point(Flat("str", table.data, table.offsets))

    def _may_be_respelled(self, texts: Flat) -> bool:
        """Whether a text that is no class may be one, with or without its point."""
        return (self._classes_have_point or _has_point(texts)) and bool(self._ids)

    def __call__(self, values: Any) -> Any:
        """A label with no number is left as it is, for the writer to refuse."""
        if isinstance(values, FoundLabels):
            return self._of_found(values)
        values = self._naming(values)
        if isinstance(values, Flat) and values.kind == "str":
            numbers = self._of_texts(values)
            if numbers is not None:
                return numbers if values.present is None else np.ma.MaskedArray(numbers, ~values.present)
        else:
            elements = values.elements if isinstance(values, Flat) else values
            if isinstance(elements, np.ndarray) and elements.dtype.kind in "iu":
                return values
        return _each(values, self._number)

    def _of_found(self, labels: FoundLabels) -> Any:
        if labels.table not in self._numbers_of_found:
            self._numbers_of_found[labels.table] = self._of_table(labels.table)
        numbers_by_place = self._numbers_of_found[labels.table]
        if numbers_by_place is None:
            return self(labels.names())
        numbers = numbers_by_place.take(labels.places)
        is_missing = labels.places < 0
        return np.ma.MaskedArray(numbers, is_missing) if is_missing.any() else numbers

    def _of_table(self, table: TextTable) -> Numbers | None:
        """The number of each name that the survey found, if each has one. So no name is looked up twice."""
        if not len(table):
            return None
        texts = Flat("str", table.data, table.offsets)
        if isinstance(self._classes, ClassNames) and self._classes.table is table and not self._may_be_respelled(texts):
            numbers = self._classes.class_numbers
            if self._unknown is not None:
                numbers = np.where(numbers < 0, self._unknown, numbers)
            if len(numbers) == len(table) and numbers.min() >= 0:
                return numbers
        return self._of_texts(texts)

    def _of_texts(self, texts: Flat) -> Numbers | None:
        numbers = self._looked_up(texts) if self._classes else None
        return self._by_distinct_text(texts) if numbers is None else numbers

    def _looked_up(self, texts: Flat) -> Numbers | None:
        """The numbers, if every text has a class."""
        table, class_numbers = self._table
        places = table.find(texts.elements, texts.offsets, texts.present)
        numbers: Numbers = class_numbers.take(np.minimum(places, len(class_numbers) - 1))  # The table may have grown.
        is_unknown = numbers < 0 if texts.present is None else (numbers < 0) & texts.present
        if is_unknown.any():
            if self._unknown is None or self._may_be_respelled(texts):
                return None
            numbers[is_unknown] = self._unknown
        self._has_met_name |= bool((places >= 0).any())
        return numbers

    def _by_distinct_text(self, texts: Flat) -> Numbers | None:
        distinct = TextTable()
        places = distinct.add(texts.elements, texts.offsets, texts.present)
        numbers = np.array([*map(self._number, Flat("str", distinct.data, distinct.offsets)), 0])
        return numbers[places] if numbers.dtype.kind == "i" else None

    def _number(self, label: Any) -> Any:
        if not isinstance(label, str):
            return label
        if label in self._numbers:
            self._has_met_name = True
            return self._numbers[label]
        if self._unknown is not None:
            return self._ids.get(_whole(label), self._unknown) if is_number(label) else self._unknown
        if not (is_number(label) and self._are_digits_numbers):
            return label
        self._digits_as_number = label
        return int(_whole(label))


def _each(values: Any, change: Callable[[Any], Any]) -> Any:
    """`change` applied to each label."""
    values = values.tolist() if isinstance(values, np.ndarray) else values
    changed = [list(map(change, v)) if isinstance(v, list | tuple) or np.ndim(v) else change(v) for v in values]
    return np.array(changed) if set(map(type, changed)) == {int} else changed
