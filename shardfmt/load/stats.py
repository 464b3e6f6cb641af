"""Where a loader's time goes."""

import threading
from typing import Any

STAGES = ("reading", "checking", "decoding", "transforming")

_TOTALS = (*STAGES, "waiting", "training", "batches", "records")


class Stats:
    """Totals that any thread may add to. Each keeps its own, so that no lock is needed, or held across a fork."""

    def __init__(self) -> None:
        self._by_thread: dict[int, dict[str, float]] = {}

    def mine(self) -> dict[str, float]:
        """The calling thread's totals, to add to."""
        thread = threading.get_ident()
        totals = self._by_thread.get(thread)
        return totals or self._by_thread.setdefault(thread, dict.fromkeys(_TOTALS, 0.0))

    def count_batches(self, batches: int, records: int) -> dict[str, float]:
        totals = self.mine()
        totals["batches"] += batches
        totals["records"] += records
        return totals

    def report(self) -> dict[str, Any]:
        total = {name: sum(totals[name] for totals in self._by_thread.copy().values()) for name in _TOTALS}
        elapsed = total["waiting"] + total["training"]
        return {
            "batches": int(total["batches"]),
            "records": int(total["records"]),
            "wait_share": total["waiting"] / elapsed if elapsed else 0.0,
            **{f"{name}_seconds": total[name] for name in ("waiting", *STAGES)},
        }
