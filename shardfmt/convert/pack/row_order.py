"""Noticing that a transform gave its rows in another order than it got them, from the fields that it passed through."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest


class OrderEvidence(NamedTuple):
    """Names of output columns, by what they showed in every batch so far."""

    passed: frozenset[str]  # They have the values of an input column, in some order.
    moved: frozenset[str]  # That order was not the input's, in one batch or more.
    anchors: frozenset[str]  # They have the input's order and no value twice, so no row has moved.

    def merge(self, other: "OrderEvidence") -> "OrderEvidence":
        return OrderEvidence(self.passed & other.passed, self.moved | other.moved, self.anchors & other.anchors)

    @property
    def is_reordered(self) -> bool:
        return bool(self.passed & self.moved) and not self.anchors


def order_evidence(given: Mapping[str, Any], returned: Mapping[str, Any]) -> OrderEvidence:
    """From one batch, and a result of the same length."""
    input_keys = {name: _row_keys(values) for name, values in given.items()}
    in_order = {keys.tobytes() for keys in input_keys.values()}
    in_any_order = {np.sort(keys).tobytes() for keys in input_keys.values()}
    passed = set[str]()
    moved = set[str]()
    anchors = set[str]()
    for name, values in returned.items():
        keys = _row_keys(values)
        sorted_keys = np.sort(keys)
        distinct = len(np.unique(sorted_keys))
        if keys.tobytes() in in_order:
            passed.add(name)
            if distinct == len(keys):
                anchors.add(name)
        elif sorted_keys.tobytes() in in_any_order:
            # A new column of few values, such as predicted classes, can have an input's values by chance.
            has_its_name = name in input_keys and np.array_equal(sorted_keys, np.sort(input_keys[name]))
            if has_its_name or 2 * distinct > len(keys):
                passed.add(name)
                moved.add(name)
    return OrderEvidence(frozenset(passed), frozenset(moved), frozenset(anchors))


def _row_keys(values: Any) -> NDArray[np.uint64]:
    """A number for each row, which a change to a list or to a wider type of number leaves as it is."""
    if isinstance(values, list) and all(isinstance(value, int | float | np.number) for value in values):
        values = np.array(values)
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biufM":
        wide: Any = np.float64 if values.dtype.kind == "f" else np.int64
        return np.asarray(values).astype(wide).view(np.uint64)
    return np.array([xxh3_64_intdigest(_value_bytes(value)) for value in values], np.uint64)


def _value_bytes(value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OT":
        return value.tobytes()
    return ascii(value).encode()
