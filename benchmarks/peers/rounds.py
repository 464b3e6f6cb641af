"""The benchmark on one workload: pack, check, then time the readers in turns."""

import shutil
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.page_cache import stream, sync
from benchmarks.peers import data, trials
from benchmarks.peers.hosts import Hosts, TrialFailed
from benchmarks.peers.readers import Reader
from benchmarks.workloads import Workload

MEASURES = ("pack", "warm", "cold")
CONTENDER = 0.85  # A setting stays in the benchmark while it reaches this share of the reader's best.
SLOW_PACK = 3  # Seconds. What takes longer is packed only once.


@dataclass(frozen=True)
class Plan:
    measures: Collection[str]
    rounds: int
    seconds: float
    tune: bool  # Whether to time every setting of a reader, or only its first.


class Comparison:
    """`run` gives each reader's figures, or its error. A failure takes out only that reader."""

    def __init__(self, workload: Workload, readers: list[Reader], plan: Plan, hosts: Hosts, folder: Path) -> None:
        self.workload, self.readers, self.plan, self.hosts, self.folder = workload, readers, plan, hosts, folder
        self.results: dict[str, dict[str, Any]] = {reader.name: {} for reader in readers}
        self.source = folder / "source"

    def run(self) -> dict[str, Any]:
        size, seconds = data.save(self.workload, self.source), self.plan.seconds
        sync(self.source)  # Or its write-back would slow the first packer.
        sparse, jpeg = self.workload.name == data.SPARSE, self.workload.name == "jpeg"
        self._stage(
            "pack", self._pack, "pack" in self.plan.measures and not sparse and self.workload.name != data.LARGE
        )
        self._stage("check", self._check, seconds)
        if "warm" in self.plan.measures and not sparse:
            self._stage("warm", self._time, trials.warm, self.readers, seconds * (2 if jpeg else 1))
        if "cold" in self.plan.measures:
            # Long enough to stream the files. A shorter time would end while some readers are still loading them.
            cold_seconds = seconds * (10 if self.workload.name == data.LARGE else 1)
            self._stage("cold", self._time, trials.cold, [e for e in self.readers if e.disk], cold_seconds, size)
        shutil.rmtree(self.folder)
        return {"records": self.workload.records, "batch_size": self.workload.batch_size, "bytes": size} | {
            "readers": self.results
        }

    def _stage(self, name: str, stage: Callable[..., None], *arguments: Any) -> None:
        start = time.perf_counter()
        stage(*arguments)
        print(f"{self.workload.name}: {name} took {time.perf_counter() - start:.0f} s", file=sys.stderr, flush=True)

    def _files(self, reader: Reader) -> Path:
        return self.folder / reader.packer(self.workload).replace(":", "-")

    def _trial(self, reader: Reader, trial: Callable[..., Any], *arguments: Any) -> trials.Figures:
        """Gives no figures for a reader that fails, or that has failed."""
        if "error" in self.results[reader.name]:
            return {}
        function = reader.packer(self.workload) if trial is trials.pack else reader.read
        try:
            return self.hosts.run(trial, function, self.workload, self._files(reader), *arguments)
        except TrialFailed as error:
            print(f"{reader.name} fails on {self.workload.name}: {error}", file=sys.stderr)
            # Only the kind of error is kept, for its text may hold paths.
            self.results[reader.name] = {"error": str(error).strip().splitlines()[-1].split(":")[0]}
            return {}

    def _record(self, reader: Reader, runs: list[trials.Figures], **more: Any) -> None:
        if "error" not in self.results[reader.name] and all(runs):
            for figure in runs[0]:
                values = [float(f"{run[figure]:.4g}") for run in runs]
                self.results[reader.name][figure] = {"median": statistics.median(values), "runs": values, **more}

    def _pack(self, timed: bool) -> None:
        runs: dict[Path, list[trials.Figures]] = defaultdict(list)
        for turn in range(self.plan.rounds if timed else 1):
            for folder, reader in {self._files(reader): reader for reader in self.readers}.items():
                if not turn or runs[folder][0].get("pack", 0) > self.workload.records / SLOW_PACK:
                    shutil.rmtree(folder, ignore_errors=True)
                    runs[folder].append(self._trial(reader, trials.pack, self.source))
        for reader in self.readers:
            if timed and reader.disk:
                self._record(reader, runs[self._files(reader)])

    def _check(self, seconds: float) -> None:
        for reader in self.readers:
            checks = [
                self._trial(reader, trials.verify, settings, self.source, reader.global_shuffle, seconds)
                for settings in reader.settings
            ]
            if all(checks):
                self.results[reader.name]["checked"] = min(check["checked"] for check in checks)

    def _time(self, trial: Callable[..., Any], readers: list[Reader], *arguments: Any) -> None:
        """The first round tries every setting, and later ones those near the best. The best median counts."""
        runs: dict[str, dict[int, list[trials.Figures]]] = {
            reader.name: {n: [] for n in range(len(reader.settings) if self.plan.tune else 1)} for reader in readers
        }

        def rate(figures: list[trials.Figures]) -> float:
            return statistics.median(run.get(trial.__name__, 0) for run in figures)

        for turn in range(self.plan.rounds):
            for reader in readers[:: -1 if turn % 2 else 1]:
                if trial is trials.warm:
                    stream(self._files(reader))
                mine = runs[reader.name]
                for n, figures in mine.items():
                    figures.append(self._trial(reader, trial, reader.settings[n], *arguments))
                least = CONTENDER * max(map(rate, mine.values()))
                runs[reader.name] = {n: figures for n, figures in mine.items() if rate(figures) >= least}
        for reader in readers:
            n, figures = max(runs[reader.name].items(), key=lambda item: rate(item[1]))
            self._record(reader, figures, settings=reader.settings[n])
