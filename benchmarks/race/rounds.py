"""The race on one workload: pack, check, then time the entrants in turns."""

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
from benchmarks.race import data, trials
from benchmarks.race.entrants import Entrant
from benchmarks.race.hosts import Hosts, TrialFailed
from benchmarks.workloads import Workload

MEASURES = ("pack", "warm", "cold")
CONTENDER = 0.85  # A setting stays in the race while it reaches this share of the entrant's best.
SLOW_PACK = 3  # Seconds. What takes longer is packed only once.


@dataclass(frozen=True)
class Plan:
    measures: Collection[str]
    rounds: int
    seconds: float
    tune: bool  # Whether to time every setting of an entrant, or only its first.


class Heat:
    """`run` gives each entrant's figures, or its error. A failure takes out only that entrant."""

    def __init__(self, workload: Workload, entrants: list[Entrant], plan: Plan, hosts: Hosts, folder: Path) -> None:
        self.workload, self.entrants, self.plan, self.hosts, self.folder = workload, entrants, plan, hosts, folder
        self.results: dict[str, dict[str, Any]] = {entrant.name: {} for entrant in entrants}
        self.source = folder / "source"

    def run(self) -> dict[str, Any]:
        size, seconds = data.save(self.workload, self.source), self.plan.seconds
        sync(self.source)  # Or its write-back would slow the first packer.
        sparse, jpeg = self.workload.name == data.SPARSE, self.workload.name == "jpeg"
        self._stage("pack", self._pack, "pack" in self.plan.measures and not sparse)
        self._stage("check", self._check, seconds)
        if "warm" in self.plan.measures and not sparse:
            self._stage("warm", self._time, trials.warm, self.entrants, seconds * (2 if jpeg else 1))
        if "cold" in self.plan.measures:
            self._stage("cold", self._time, trials.cold, [e for e in self.entrants if e.disk], seconds, size)
        shutil.rmtree(self.folder)
        return {"records": self.workload.records, "batch_size": self.workload.batch_size, "bytes": size} | {
            "entrants": self.results
        }

    def _stage(self, name: str, stage: Callable[..., None], *arguments: Any) -> None:
        start = time.perf_counter()
        stage(*arguments)
        print(f"{self.workload.name}: {name} took {time.perf_counter() - start:.0f} s", file=sys.stderr, flush=True)

    def _files(self, entrant: Entrant) -> Path:
        return self.folder / entrant.packer(self.workload).replace(":", "-")

    def _trial(self, entrant: Entrant, trial: Callable[..., Any], *arguments: Any) -> trials.Figures:
        """Gives no figures for an entrant that fails, or that has failed."""
        if "error" in self.results[entrant.name]:
            return {}
        function = entrant.packer(self.workload) if trial is trials.pack else entrant.read
        try:
            return self.hosts.run(trial, function, self.workload, self._files(entrant), *arguments)
        except TrialFailed as error:
            print(f"{entrant.name} fails on {self.workload.name}: {error}", file=sys.stderr)
            # Only the kind of error is kept, for its text may hold paths.
            self.results[entrant.name] = {"error": str(error).strip().splitlines()[-1].split(":")[0]}
            return {}

    def _record(self, entrant: Entrant, runs: list[trials.Figures], **more: Any) -> None:
        if "error" not in self.results[entrant.name] and all(runs):
            for figure in runs[0]:
                values = [float(f"{run[figure]:.4g}") for run in runs]
                self.results[entrant.name][figure] = {"median": statistics.median(values), "runs": values, **more}

    def _pack(self, timed: bool) -> None:
        runs: dict[Path, list[trials.Figures]] = defaultdict(list)
        for turn in range(self.plan.rounds if timed else 1):
            for folder, entrant in {self._files(entrant): entrant for entrant in self.entrants}.items():
                if not turn or runs[folder][0].get("pack", 0) > self.workload.records / SLOW_PACK:
                    shutil.rmtree(folder, ignore_errors=True)
                    runs[folder].append(self._trial(entrant, trials.pack, self.source))
        for entrant in self.entrants:
            if timed and entrant.disk:
                self._record(entrant, runs[self._files(entrant)])

    def _check(self, seconds: float) -> None:
        for entrant in self.entrants:
            checks = [
                self._trial(entrant, trials.verify, settings, self.source, entrant.global_shuffle, seconds)
                for settings in entrant.settings
            ]
            if all(checks):
                self.results[entrant.name]["checked"] = min(check["checked"] for check in checks)

    def _time(self, trial: Callable[..., Any], entrants: list[Entrant], *arguments: Any) -> None:
        """The first round tries every setting, and later ones those near the best. The best median counts."""
        runs: dict[str, dict[int, list[trials.Figures]]] = {
            entrant.name: {n: [] for n in range(len(entrant.settings) if self.plan.tune else 1)} for entrant in entrants
        }

        def rate(figures: list[trials.Figures]) -> float:
            return statistics.median(run.get(trial.__name__, 0) for run in figures)

        for turn in range(self.plan.rounds):
            for entrant in entrants[:: -1 if turn % 2 else 1]:
                if trial is trials.warm:
                    stream(self._files(entrant))
                mine = runs[entrant.name]
                for n, figures in mine.items():
                    figures.append(self._trial(entrant, trial, entrant.settings[n], *arguments))
                least = CONTENDER * max(map(rate, mine.values()))
                runs[entrant.name] = {n: figures for n, figures in mine.items() if rate(figures) >= least}
        for entrant in entrants:
            n, figures = max(runs[entrant.name].items(), key=lambda item: rate(item[1]))
            self._record(entrant, figures, settings=entrant.settings[n])
