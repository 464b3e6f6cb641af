"""One workload, ready to be measured: its records in RAM, and its data sets on disk."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import shardfmt
from benchmarks.delivery import check_epoch
from benchmarks.workloads import Workload
from benchmarks.writing import write


@dataclass
class Case:
    workload: Workload
    root: Path
    rounds: int
    scale: float

    @cached_property
    def columns(self) -> dict[str, Any]:
        return self.workload.arrays()

    def packed(self, name: str = "whole", rows: slice = slice(None)) -> Path:
        """The data set of these rows. It is written only if no earlier run has left it."""
        path = self.root / f"{self.workload.name}-{self.workload.records}" / name
        try:
            shardfmt.open(path)
        except shardfmt.NotFoundError:
            write(self.workload, path, {field: values[rows] for field, values in self.columns.items()})
        return path

    def loader(self, source: Any = None, **options: Any) -> shardfmt.Loader:
        source = self.packed() if source is None else source
        return shardfmt.Loader(source, batch_size=self.workload.batch_size, shuffle=True, **options)

    def check(self, epoch: Iterable[Mapping[str, Any]]) -> None:
        check_epoch(epoch, self.workload, self.columns)
