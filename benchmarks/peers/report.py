"""The results as Markdown: a table for each figure, and the main ratios."""

from collections.abc import Callable, Iterable
from typing import Any

from benchmarks.peers.data import LARGE, SPARSE, SPARSE_STEPS
from benchmarks.peers.readers import ALL, ARRAYS, NPY, OURS, READERS
from benchmarks.tables import line, rounded_down, short

Results = dict[str, Any]


FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "warm": ("Warm: records a second", short),
    "cold": (f"Cold: records a second in the first epoch ({SPARSE}: its first {SPARSE_STEPS} batches)", short),
    "read": ("Cold: bytes read from disk for each byte delivered (jpeg: before decoding)", "{:.1f}".format),
    "pack": ("Packing, with fsync: records a second", short),
    "size": ("Size on disk: MB", lambda size: f"{size / 1e6:,.0f}"),
    "memory": ("Private memory added, workers included: MB", lambda size: f"{size / 1e6:,.0f}"),
    "first": ("From opening to the first batch: ms", lambda seconds: f"{seconds * 1e3:,.0f}"),
}

_FILES = {OURS: "shardfmt", NPY: "np.save", "plain:pack_files": "JPEG files"}
_BORROWERS = ("limit", "slices", "generator", "grain", "memmap-threads")
_OURS = [name for name, reader in READERS.items() if reader.pack == OURS]
_ON_DISK = [name for name, reader in READERS.items() if reader.disk and name not in _OURS]
_TORCH = [name for name in _ON_DISK if READERS[name].framework == "PyTorch"]


_WARM = (*ALL, LARGE)

# The figure, our readers, theirs, and the workloads. On each side the best counts.
RATIOS = [
    ("warm", ["loader"], ["limit"], _WARM),
    ("warm", ["loader"], ["memmap-threads"], _WARM),
    ("warm", ["shardloader"], _ON_DISK, _WARM),
    ("warm", ["sharddataset"], _ON_DISK, _WARM),
    ("warm", ["shardloader"], _TORCH, _WARM),
    ("warm", ["sharddataset"], ["memmap", "imagefolder", "imagefolder-decode"], _WARM),
    ("warm", ["shardfmt-tf"], ["tfrecord"], ALL),
    ("cold", ["shardloader"], _ON_DISK, (*_WARM, SPARSE)),
    ("pack", ["loader"], ["memmap"], ARRAYS),
]


def entry(results: Results, workload: str, name: str) -> dict[str, Any]:
    return results["workloads"].get(workload, {}).get("readers", {}).get(name, {})


def markdown(results: Results) -> str:
    machine, yes = results["machine"], {True: "yes", False: "no"}
    facts = [
        [e["title"], e["framework"], yes[e["checksums"]], yes[e["global_shuffle"]], yes[e["disk"]], e["how"]]
        for e in results["readers"].values()
    ]
    parts = [
        f"{machine['cpu']}, {machine['cores']} cores, {machine['memory_gib']} GiB, {machine['system']}; "
        f"{results['minutes']} minutes. Medians of {results['plan']['rounds']} rounds, with the lowest and highest. "
        "The best setting follows, where there was a choice: 2w is two workers.",
        ", ".join(f"{package} {version}" for package, version in results["versions"].items()) + ".",
        f"Not installed: {', '.join(results['not_installed'])}." if results["not_installed"] else "",
        _table(
            "Readers", ["", "batches for", "checks checksums", "shuffles globally", "reads from disk", "how"], facts
        ),
        *(_figure(results, figure) for figure in FIGURES),
        _table("Ratios", ["of", "workload", "ratio"], list(_ratios(results))),
    ]
    return "\n\n".join(filter(None, parts))


def _table(title: str, head: list[str], rows: list[list[str]]) -> str:
    lines = map(line, [head, ["---"] * len(head), *rows])
    return "\n".join([f"## {title}\n", *lines]) if rows else ""


def _figure(results: Results, figure: str) -> str:
    title, show = FIGURES[figure]

    def cell(figures: dict[str, Any]) -> str:
        if figure not in figures:
            return "failed" if "error" in figures else ""
        runs, settings = figures[figure]["runs"], figures[figure].get("settings", {})
        spread = [f"({show(min(runs))} to {show(max(runs))})"] if show(min(runs)) != show(max(runs)) else []
        chosen = [f"{value}w" if key == "workers" else key for key, value in settings.items() if value is not False]
        return " ".join([show(figures[figure]["median"]), *spread, *(chosen if figure in ("warm", "cold") else ())])

    comparisons = [
        name
        for name, comparison in results["workloads"].items()
        if any(figure in e for e in comparison["readers"].values())
    ]
    titles = {name: e["title"] for name, e in results["readers"].items()}
    if figure in ("pack", "size"):  # Readers that read the same files share a row.
        first = {READERS[name].pack: name for name in reversed(titles) if name not in _BORROWERS}
        titles = {name: _FILES.get(READERS[name].pack, titles[name]) for name in titles if name in first.values()}
    rows = [
        [title, *(cell(entry(results, comparison, name)) for comparison in comparisons)]
        for name, title in titles.items()
    ]
    return _table(title, ["", *comparisons], [row for row in rows if any(row[1:])])


def _ratios(results: Results) -> Iterable[list[str]]:
    def measured(names: list[str], workload: str, figure: str) -> list[tuple[float, str]]:
        found = [(entry(results, workload, name).get(figure), READERS[name].title) for name in names]
        return [(figures["median"], title) for figures, title in found if figures]

    for figure, our_names, their_names, workloads in RATIOS:
        for workload in workloads:
            ours, theirs = measured(our_names, workload, figure), measured(their_names, workload, figure)
            if ours and theirs:
                (top, our_title), (bottom, their_title) = max(ours), max(theirs)
                among = f", the fastest of {len(theirs)}" if len(theirs) > 1 else ""
                what = "write_batch / np.save + fsync" if figure == "pack" else f"{our_title} / {their_title}{among}"
                yield [f"{figure}: {what}", workload, rounded_down(top / bottom)]
