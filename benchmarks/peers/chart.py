"""The warm rates as an SVG chart: a panel for each workload, and a row for each reader."""

from html import escape

from benchmarks.peers.data import LARGE
from benchmarks.peers.readers import ALL
from benchmarks.peers.report import Results, entry
from benchmarks.tables import short

LABELS, FACTS, PANEL, VALUE, ROW, TOP = 204, 120, 160, 50, 21, 84
# It brings its own background, for an image cannot tell the colour of the page that it is on.
STYLE = """
text{font:12px system-ui,sans-serif;fill:#1f2328}.bold{font-weight:600}.end{text-anchor:end}.mid{text-anchor:middle}
.page{fill:#fff}.band{fill:#f3f5f7}.ours{fill:#1a6fd4}.disk{fill:#8b949e}.ram{fill:#d9a441}path{stroke:#1f2328}
@media(prefers-color-scheme:dark){text{fill:#e6edf3}.page{fill:#0d1117}.band{fill:#181e26}.ours{fill:#58a6ff}
.disk{fill:#6e7681}.ram{fill:#b08430}path{stroke:#e6edf3}}
"""


def svg(results: Results) -> str:
    rates = {
        workload: {name: e["warm"] for name in results["readers"] if "warm" in (e := entry(results, workload, name))}
        for workload in (*ALL, LARGE)
    }
    rates = {workload: found for workload, found in rates.items() if found}
    readers = {name: e for name, e in results["readers"].items() if any(name in found for found in rates.values())}
    width, bottom = LABELS + FACTS + 20 + PANEL * max(3, len(rates)), TOP + ROW * len(readers)
    parts = [_box(0, 0, width, bottom + 34, "page")]
    parts.append(
        _text(10, 24, "Shuffled records a second, warm cache. Longer is faster; each panel has its own scale.", "bold")
    )
    parts += [_text(LABELS + 36, TOP - 10, "checksums", "mid"), _text(LABELS + 100, TOP - 24, "global", "mid")]
    parts.append(_text(LABELS + 100, TOP - 10, "shuffle", "mid"))
    lefts = {workload: LABELS + FACTS + 20 + PANEL * column for column, workload in enumerate(rates)}
    parts += [_text(left, TOP - 10, workload, "bold") for workload, left in lefts.items()]
    for row, (name, reader) in enumerate(readers.items()):
        top = TOP + ROW * row
        kind = "ours" if reader["title"].startswith("shardfmt") else "disk" if reader["disk"] else "ram"
        if row % 2 == 0:
            parts.append(_box(0, top, width, ROW, "band"))
        parts.append(_text(LABELS, top + 15, reader["title"], "end bold" if kind == "ours" else "end"))
        parts += [
            _text(LABELS + x, top + 15, "✓", "mid")
            for x, fact in ((36, "checksums"), (100, "global_shuffle"))
            if reader[fact]
        ]
        for workload, left in lefts.items():
            if rate := rates[workload].get(name):
                scale = (PANEL - VALUE) / max(max(other["runs"]) for other in rates[workload].values())
                low, high = (left + scale * pick(rate["runs"]) for pick in (min, max))
                parts.append(_box(left, top + 4, max(1, scale * rate["median"]), ROW - 8, kind))
                parts.append(f'<path d="M{low:.1f} {top + ROW / 2}H{high:.1f}"/>')
                parts.append(_text(high + 4, top + 15, short(rate["median"])))
    for left, kind, label in ((10, "ours", "shardfmt"), (100, "disk", "reads from disk"), (230, "ram", "all in RAM")):
        parts += [_box(left, 35, 11, 11, kind), _text(left + 16, 45, label)]
    machine = results["machine"]
    note = (
        f"Medians of {results['plan']['rounds']} rounds; lines span them. {machine['cpu']}, {machine['cores']} cores."
    )
    parts.append(_text(10, bottom + 22, note))
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {bottom + 34}" role="img">'
    return "\n".join([head, "<title>shardfmt and its peers</title>", f"<style>{STYLE}</style>", *parts, "</svg>\n"])


def _box(left: float, top: float, width: float, height: float, kind: str) -> str:
    return f'<rect x="{left}" y="{top}" width="{width:.1f}" height="{height}" class="{kind}"/>'


def _text(left: float, top: float, words: str, kind: str = "") -> str:
    return f'<text x="{left:.0f}" y="{top}" class="{kind}">{escape(words)}</text>'
