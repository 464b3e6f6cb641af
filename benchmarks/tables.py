"""Figures and their targets as Markdown tables."""

from collections.abc import Iterable


def short(number: float) -> str:
    """Three digits, as in 1.23M, 45.6k or 789."""
    number = float(f"{number:.3g}")
    return f"{number / 1e6:g}M" if number >= 1e6 else f"{number / 1e3:g}k" if number >= 1e3 else f"{number:g}"


def rounded_down(ratio: float) -> str:
    """So that a miss never reads as the target."""
    return f"{int(ratio * 100) / 100:.2f}"


def line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def compared(what: str, records: int, ours: float, theirs: float, target: float | None = None) -> list[str]:
    """The row for two ways to handle the same records, given the seconds that each took."""
    rates, ratio = f"{short(records / ours)} / {short(records / theirs)}", theirs / ours
    if target is None:
        return [what, rates, rounded_down(ratio), "", ""]
    return [what, rates, rounded_down(ratio), f"{target}", "met" if ratio >= target else "missed"]


def show(rows: Iterable[list[str]]) -> None:
    """Print each row as soon as it is measured."""
    head = ["", "records a second", "measured", "target", "result"]
    print(line(head), line(["---"] * len(head)), sep="\n", flush=True)
    for row in rows:
        print(line(row), flush=True)
