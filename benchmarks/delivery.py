"""The checks that an epoch has the source's records, each once, shuffled, and in batches of the right size."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from benchmarks.workloads import Workload


class WrongDelivery(Exception):
    pass


def need(condition: object, fault: str) -> None:
    if not condition:
        raise WrongDelivery(fault)


def check_epoch(epoch: Iterable[Mapping[str, Any]], workload: Workload, source: Mapping[str, Any]) -> None:
    """Compare every value of every column with the source. Raises `WrongDelivery`."""
    columns = {name: np.fromiter(v, object) if isinstance(v, list) else v for name, v in source.items()}
    seen = []
    for batch in epoch:
        seen.append(y := np.array(batch["y"]))
        for name, values in columns.items():
            need(_is_same(batch[name], values[y]), f"{name} has wrong values")
    need(sum(map(len, seen)) == workload.records, f"an epoch has {sum(map(len, seen)):,} records")
    check_order(seen, workload, global_shuffle=True)


def check_order(seen: list[np.ndarray], workload: Workload, global_shuffle: bool) -> None:
    """`seen` has the numbers of the records of each batch. Raises `WrongDelivery`."""
    sizes, rows = [len(y) for y in seen], np.concatenate(seen)
    # Each worker may end on a short batch.
    need(max(sizes) == np.median(sizes) == workload.batch_size, f"batches have {np.median(sizes):.0f} records")
    need(len(np.unique(rows)) == len(rows), "a record comes twice")
    steps = np.diff(rows)
    need(0.25 < np.mean(steps > 0) < 0.75, "the order is not shuffled")
    # In a uniform shuffle the median step is 0.29 of the data set.
    need(not global_shuffle or np.median(abs(steps)) > workload.records / 10, "the order is not shuffled globally")


def _is_same(found: Any, wanted: np.ndarray) -> bool:
    if wanted.dtype != object:
        return found.dtype == wanted.dtype and np.array_equal(found, wanted)
    if isinstance(wanted[0], str):
        return np.array_equal(np.asarray(found, object), wanted)
    return list(map(len, found)) == list(map(len, wanted)) and _is_same(np.concatenate(found), np.concatenate(wanted))
