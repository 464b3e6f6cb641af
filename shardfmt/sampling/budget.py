"""`budget`: a step holds as many records as fit. See "Budgets" in `spec/order.md`.

A *round* is one record for each rank. A step is a number of whole rounds, so all ranks take the same steps.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.arrays import Numbers, enumerate_runs
from shardfmt.sampling.keys import subkeys

Costs = NDArray[np.float64]


class Terms(NamedTuple):
    """All that decides the steps."""

    budget: float
    batch_size: int
    ranks: int
    greatest_cost: float | None  # What `truncate` leaves of a record.

    @property
    def pool_size(self) -> int:
        return self.ranks * min(512 * self.batch_size, max(4096, 2**20 // self.ranks))

    def rounds_that_fit(self, costs: Costs) -> Numbers:
        """In a step whose dearest record has each of these costs."""
        with np.errstate(divide="ignore", over="ignore"):
            rounds = np.floor(self.budget / np.where(costs > 0, costs, 0.0))
        return rounds.clip(1, min(self.batch_size, 2**53)).astype(np.int64)


class Cut(NamedTuple):
    """A pool's records from position `start` on are sorted and cut into steps. A resume with other terms adds one."""

    start: int
    terms: Terms


class Steps(NamedTuple):
    rows: Numbers  # The records in their new order.
    ends: Numbers  # Where each step ends among them. What does not fill a round comes after the last.


def _dearest_first(costs: Costs) -> NDArray[np.intp]:
    """NumPy sorts 16-bit numbers in linear time, and most lengths are such."""
    narrow = costs.clip(0, 2**16 - 1).astype(np.uint16)
    return np.argsort(~narrow if np.array_equal(narrow, costs) else -costs, kind="stable")


def cut_into_steps(costs: Costs, terms: Terms, key: int) -> Steps:
    dearest_first = _dearest_first(costs)
    rounds, left_over = divmod(len(costs), terms.ranks)
    fitting = terms.rounds_that_fit(costs[dearest_first[:: terms.ranks]])
    round_bounds = [0]
    while round_bounds[-1] < rounds:
        round_bounds.append(min(rounds, round_bounds[-1] + fitting.item(round_bounds[-1])))
    bounds = np.array(round_bounds, np.int64) * terms.ranks

    # What is left over will join the step before it, so the cheapest step stays there.
    step_order = np.arange(len(bounds) - 1)
    shuffled = max(0, len(step_order) - bool(left_over))
    step_order[:shuffled] = subkeys(key, shuffled).argsort(kind="stable")
    sizes = np.diff(bounds)[step_order]
    steps, places = enumerate_runs(sizes)
    in_steps = dearest_first[bounds[step_order][steps] + places]
    return Steps(np.concatenate([in_steps, dearest_first[len(in_steps) :]]), sizes.cumsum())
