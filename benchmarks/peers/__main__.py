"""Compare shardfmt with its peers: tables, the figures as JSON, and a chart. A full run rewrites docs/results.md."""

import argparse
import json
import os
import platform
import re
import sys
import tempfile
import time
from contextlib import closing, suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

import shardfmt
from benchmarks.peers import chart, data, report
from benchmarks.peers.hosts import Hosts
from benchmarks.peers.readers import CORES, READERS
from benchmarks.peers.rounds import MEASURES, Comparison, Plan

ROOT = Path(__file__).parents[2]
PACKAGES = ["numpy", "pillow", "pyarrow", "torch", "torchvision", "tensorflow", "tensorflow-cpu", "array_record"]
PACKAGES += ["grain", "pylance", "datasets", "litdata", "mosaicml-streaming", "webdataset"]
PREFACE = """# The benchmark: every figure

`make bench` writes this page. [Benchmarks](benchmarks.md) has the method, and says what the figures mean.

"""


def setting() -> dict[str, Any]:
    versions = {"python": platform.python_version(), "shardfmt": shardfmt.__version__}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    machine = {"cpu": names[0], "cores": CORES, "memory_gib": round(psutil.virtual_memory().total / 2**30)}
    return {"machine": machine | {"system": f"Linux {platform.release().split('-')[0]}"}, "versions": versions}


def measure(args: argparse.Namespace) -> dict[str, Any]:
    def chosen(names: Any) -> list[str]:
        return [name for name in names if name in args.only] or list(names)

    readers = [READERS[name] for name in chosen(READERS)]
    absent = [reader.name for reader in readers if not reader.installed()]
    readers = [reader for reader in readers if reader.name not in absent]
    plan = Plan(chosen(MEASURES), args.rounds or (1 if args.quick else 5), 0.01 if args.quick else 0.6, not args.quick)
    workloads = [
        data.WORKLOADS[name] for name in chosen(data.WORKLOADS) if name != data.SPARSE or "cold" in plan.measures
    ]
    fields = {workload: [e for e in readers if workload.name in e.workloads] for workload in workloads}
    functions = [name for workload, field in fields.items() for e in field for name in (e.read, e.packer(workload))]
    start, comparisons = time.perf_counter(), {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Hosts({name.split(":")[0] for name in functions}, Path(scratch))) as hosts,
    ):
        hosts.wait()
        for workload, field in fields.items():
            if field:
                sized = data.shrunk(workload) if args.quick else workload
                comparisons[workload.name] = Comparison(sized, field, plan, hosts, Path(scratch, workload.name)).run()
    facts = ("title", "framework", "checksums", "global_shuffle", "disk", "how")
    return setting() | {
        "plan": asdict(plan) | {"quick": args.quick},
        "minutes": round((time.perf_counter() - start) / 60, 1),
        "not_installed": absent,
        "readers": {reader.name: {fact: getattr(reader, fact) for fact in facts} for reader in readers},
        "workloads": comparisons,
    }


def main() -> None:
    names = [*READERS, *data.WORKLOADS, *MEASURES]
    parser = argparse.ArgumentParser("python -m benchmarks.peers", description=__doc__)
    parser.epilog = "The data sets are written under TMPDIR, which must be on a disk for the cold figures."
    parser.add_argument("--only", nargs="+", choices=names, default=[], metavar="NAME", help=", ".join(names))
    parser.add_argument("--rounds", type=int, help="5, or 1 with --quick")
    parser.add_argument(
        "--quick", action="store_true", help="tiny data: tries the harness, and measures nothing useful"
    )
    parser.add_argument("--redraw", action="store_true", help="no benchmark: the tables and the chart from the JSON")
    parser.add_argument("--json", type=Path, help="benchmarks/results.json, unless --only or --quick is given")
    parser.add_argument("--chart", type=Path, help="docs/results.svg, unless --only or --quick is given")
    args = parser.parse_args()
    if publish := args.redraw or not (args.only or args.quick):  # A partial run must not replace the published one.
        args.json, args.chart = args.json or ROOT / "benchmarks/results.json", args.chart or ROOT / "docs/results.svg"
    results = json.loads(args.json.read_text()) if args.redraw else measure(args)
    if args.json and not args.redraw:
        args.json.write_text(json.dumps(results, indent=1) + os.linesep)
    print(tables := report.markdown(results))
    if publish:
        (ROOT / "docs/results.md").write_text(PREFACE + tables + "\n", "utf-8")
    if args.chart:
        args.chart.write_text(chart.svg(results), "utf-8")
    if any(
        "error" in figures for comparison in results["workloads"].values() for figures in comparison["readers"].values()
    ):
        sys.exit("Some readers failed.")


if __name__ == "__main__":
    main()
