"""Where a loader's time goes."""

import threading
from typing import Any

STAGES = ("reading", "checking", "decoding", "transforming")


class Stats:
    """Totals that any thread may add to. Each keeps its own, so that no lock is needed, or held across a fork."""

    def __init__(self) -> None:
        self._by_thread: dict[int, dict[str, float]] = {}

    def mine(self) -> dict[str, float]:
        """The calling thread's totals, to add to."""
        totals = self._by_thread.get(thread := threading.get_ident())
        return totals or self._by_thread.setdefault(
            thread, dict.fromkeys((*STAGES, "waiting", "training", "batches", "records"), 0.0)
        )

    def report(self) -> dict[str, Any]:
        total = {name: sum(totals[name] for totals in list(self._by_thread.values())) for name in self.mine()}
        elapsed = total["waiting"] + total["training"]
        return {
            "batches": int(total["batches"]),
            "records": int(total["records"]),
            "wait_share": total["waiting"] / elapsed if elapsed else 0.0,
            **{f"{name}_seconds": total[name] for name in ("waiting", *STAGES)},
        }
