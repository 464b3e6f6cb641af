"""The order of each epoch of a run, and the state that resumes it. See "Resume" in `spec/order.md`."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardfmt.errors import Error, UsageError, listing, quote, whole
from shardfmt.sampling.bucket import BucketOrder, Lengths, Pool, terms_of
from shardfmt.sampling.budget import Cut, Terms
from shardfmt.sampling.epoch import ContinuedOrder, EpochOrder, Population
from shardfmt.sampling.groups import Groups
from shardfmt.sampling.lanes import LANES
from shardfmt.sampling.mix import GroupCounts, Mixture, MixtureOrder
from shardfmt.sampling.order_options import OrderOptions
from shardfmt.sampling.plan import plan_of

VERSION = 2
_IMPLIED_BY_VERSION_1 = {"version": VERSION, "mix_by": None, "bucket_by": None, "lanes": LANES, "continuous": False}
_ADVICE = {
    "version": "Upgrade shardfmt.",
    "records": "Records were added or left out, or this is another data set.",
    "fingerprint": "The data set was packed again, or this is another view of it.",
    "continuous": "Pass epoch_size if it was saved with one, and not otherwise.",
    "mix_by": "Pass the weights or mix_by that it was saved with.",
    **{name: f"Pass the {name} that it was saved with." for name in ("shuffle", "seed", "lanes", "bucket_by")},
}
_MOST_CHANGES_NAMED = 8


@dataclass(frozen=True, eq=False)
class Start:
    """Where a pass begins."""

    epoch: int
    position: int = 0
    open_pool: Pool | None = None  # The pool of `bucket_by` that a loaded position lies inside.
    is_chosen: bool = False  # By `set_epoch`.


class _Anchor(NamedTuple):
    """One epoch of an endless order. Those before and after it have the size that the options give."""

    epoch: int
    first_draw: int
    size: int


class Timeline:
    """Gives the order of any epoch. A loaded state moves it: epochs go on from the saved draw and the saved counts.

    It needs `groups` for a mixture, and `lengths` for `bucket_by`.
    """

    def __init__(
        self, population: Population, options: OrderOptions, groups: Groups | None, lengths: Lengths | None
    ) -> None:
        if options.epoch_size and not len(population):
            raise UsageError(f"{population!r} has no records to fill an epoch_size of {options.epoch_size:,}.")
        self._population = population
        self._options = options
        self._lengths = lengths
        self._epoch_size = options.epoch_size or len(population)
        self._anchor = _Anchor(0, 0, self._epoch_size)
        self._mixture = None if groups is None else Mixture(groups, groups.shares(options.weights), options)
        self._saved_groups: dict[str, Any] = {}  # It remembers the groups that are no longer in the data.
        self._counted_steps: dict[tuple[int, int, bool], int] = {}  # With a budget, counting reads every length.

    def order(self, options: OrderOptions, start: Start) -> EpochOrder:
        """The order of a pass, with the ranks of `options`."""
        first_new_position = start.open_pool.end if start.open_pool else start.position
        order = self._unsorted(options, start.epoch, first_new_position, self._mixture)
        return order if self._lengths is None else BucketOrder(order, self._lengths, start.position, start.open_pool)

    def steps_in_epoch(self, options: OrderOptions, epoch: int, is_filled: bool = False) -> int:
        """Of the whole epoch, with the ranks of `options`."""
        key = (epoch if self.steps_vary(options) or options.is_continuous else 0, options.world_size, is_filled)
        if key not in self._counted_steps:
            self._counted_steps[key] = plan_of(self.order(options, Start(epoch)), 0, is_filled).steps
        return self._counted_steps[key]

    def steps_vary(self, options: OrderOptions) -> bool:
        """Whether a budget may give each epoch another number of steps, because its pools have other records."""
        terms = None if self._lengths is None else terms_of(options, self._lengths)
        if terms is None or options.is_continuous:
            return terms is not None
        drops_records = options.drop_last and self._epoch_size % options.world_size > 0
        return bool(options.shuffle) and (self._epoch_size > terms.pool_size or drops_records)

    def _unsorted(self, options: OrderOptions, epoch: int, position: int, mixture: Mixture | None) -> EpochOrder:
        if not options.is_continuous:
            return EpochOrder(self._population, options, epoch)
        anchor = self._anchor
        size = anchor.size if epoch == anchor.epoch else self._epoch_size
        if epoch <= anchor.epoch:
            first_draw = max(0, anchor.first_draw - (anchor.epoch - epoch) * self._epoch_size)
        else:
            first_draw = anchor.first_draw + anchor.size + (epoch - anchor.epoch - 1) * self._epoch_size
        whole("epoch * epoch_size", first_draw + size, 0, 2**62)
        if mixture is None:
            return ContinuedOrder(self._population, options, epoch, first_draw, size)
        return MixtureOrder(self._population, options, epoch, first_draw, size, mixture, position)

    def identity(self) -> dict[str, Any]:
        """What a resume cannot change. In a mixture, each group's records are compared on their own."""
        options = self._options
        identity = {"version": VERSION, "mix_by": options.mix_by, "bucket_by": options.bucket_by}
        identity["lanes"] = options.lanes
        if options.mix_by is None:
            identity |= {"records": len(self._population), "fingerprint": self._population.fingerprint}
        return identity | {"shuffle": options.shuffle, "seed": options.seed, "continuous": options.is_continuous}

    def save(self, order: EpochOrder, position: int) -> dict[str, Any]:
        """The state once the positions before this one are delivered."""
        pool, beneath = _open_pool(order, position)
        state: dict[str, Any] = self.identity() | {"epoch": order.epoch, "position": position}
        state |= {"origin": beneath.first_draw, "size": order.size, "epoch_size": self._epoch_size, "pool": None}
        if pool:
            state["pool"] = {"start": pool.start, "end": pool.end, "step": pool.step_size}
            if pool.by_duration and self._lengths and self._lengths.is_audio:
                state["pool"]["by_duration"] = True
            cuts = [{"start": cut.start, **cut.terms._asdict()} for cut in pool.cuts if cut.start < position]
            if cuts:
                state["pool"]["cuts"] = cuts
        if isinstance(beneath, MixtureOrder):
            counts = beneath.counts_before(pool.start if pool else position)
            state["weights"] = dict(beneath.mixture.weights)
            state["groups"] = {
                name: self._describe_group(beneath.mixture.groups, name) | {"counts": list(counts[name])}
                for name in counts
            }
        return state

    def _describe_group(self, groups: Groups, name: str) -> dict[str, Any]:
        if not groups.has_records(name):
            return dict(self._saved_groups[name])
        number = groups.numbers[name]
        return {"records": int(groups.sizes[number]), "fingerprint": groups.fingerprints[number]}

    def load(self, state: Mapping[str, Any]) -> Start:
        """Gives where the next pass begins. A state that is refused changes nothing."""
        before = vars(self).copy()
        try:
            state["version"], state["seed"]
            check_identity(state, self.identity(), repr(self._population))
            return self._load(state)
        except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
            vars(self).update(before)
            if isinstance(error, Error):
                raise
            raise UsageError(f"Expected what a loader's state_dict() gave, found {state!r:.120}.") from None

    def _load(self, state: Mapping[str, Any]) -> Start:
        options = self._options
        self._counted_steps = {}
        epoch = whole("epoch", state["epoch"], 0)
        size = whole("size", state["size"], 0) if options.is_continuous else len(self._population)
        position = whole("position", state["position"], 0, size)
        saved_pool = state["pool"] if options.bucket_by is not None else None
        # The saved counts are those at the pool's start, and changes apply from its end.
        pool_start = whole("start", saved_pool["start"], 0, position) if saved_pool else position
        pool_end = whole("end", saved_pool["end"], position, size) if saved_pool else position

        mixture_in_pool = None
        if options.is_continuous:
            first_draw = whole("origin", state["origin"], 0)
            self._anchor = _Anchor(epoch, first_draw, size if position == size else max(self._epoch_size, pool_end))
        if self._mixture:
            groups = self._mixture.groups
            counts = _saved_counts(state["groups"], groups, options.order_lanes)
            self._saved_groups = {name: dict(group) for name, group in state["groups"].items()}
            if saved_pool:
                _check_groups_of_pool(state["weights"], groups)
                old_weights = dict(sorted(state["weights"].items()))
                mixture_in_pool = Mixture(groups, old_weights, options, counts, first_draw + pool_start)
                counts = mixture_in_pool.counts_before(first_draw + pool_end, mixture_in_pool.shift)
            self._mixture = Mixture(groups, self._mixture.weights, options, counts, first_draw + pool_end)

        open_pool = None
        if saved_pool:
            beneath = self._unsorted(options, epoch, pool_start, mixture_in_pool)
            step_size = whole("step", saved_pool["step"], 0)
            cuts = tuple(_saved_cut(cut, pool_start, position) for cut in saved_pool.get("cuts", ()))
            open_pool = Pool(pool_start, pool_end, step_size, beneath, "by_duration" in saved_pool, cuts)
        start = Start(epoch, position, open_pool)
        self.order(options, start)  # It checks the range of the draws.
        if options.is_continuous:
            self._tell_changes(state)
        return start

    def _tell_changes(self, state: Mapping[str, Any]) -> None:
        old_shares = _fractions(state["weights"]) if self._mixture else {}
        new_shares = _fractions(self._mixture.weights) if self._mixture else {}
        changes = [
            f"{quote(name)} goes from {old_shares[name]:.3g} to {share:.3g}"
            for name, share in new_shares.items()
            if name in old_shares and abs(share - old_shares[name]) > 1e-9 * share
        ]
        if len(changes) > _MOST_CHANGES_NAMED:
            changes[_MOST_CHANGES_NAMED:] = [f"{len(changes) - _MOST_CHANGES_NAMED:,} more shares change"]
        if added := new_shares.keys() - old_shares.keys():
            changes.append(f"added: {listing(sorted(added))}")
        if removed := old_shares.keys() - new_shares.keys():
            changes.append(f"removed: {listing(sorted(removed))}")
        if state["epoch_size"] != self._epoch_size:
            changes.append(f"an epoch has {self._epoch_size:,} records, not {state['epoch_size']:,}")
        if changes:
            message = f"Resuming with changes: {'; '.join(changes)}. Reading continues where it stopped."
            warnings.warn(message, stacklevel=5)


def group_progress(order: EpochOrder, position: int) -> dict[str, dict[str, float]]:
    """For each group of a mixture, the records that all ranks have taken from it, and how many passes that is."""
    _, beneath = _open_pool(order, position)
    if not isinstance(beneath, MixtureOrder):
        return {}
    counts = beneath.counts_before(position)
    groups = beneath.mixture.groups
    progress = {}
    for name, size in zip(groups.names, groups.sizes.tolist(), strict=True):
        records = sum(counts.get(name, ()))
        progress[name] = {"records": records, "passes": records / max(1, size)}
    return progress


def check_identity(saved: Mapping[str, Any], current: Mapping[str, Any], where: str) -> None:
    if saved.get("version") == 1:
        saved = {**saved, **_IMPLIED_BY_VERSION_1}
    for key, value in current.items():
        if saved.get(key) != value:
            advice = _ADVICE.get(key, "Start the epoch again, or restore it as it was saved.")
            raise UsageError(
                f"{where}: the saved state has {key} {saved.get(key)!r}, but this loader has {value!r}. {advice}"
            )


def _open_pool(order: EpochOrder, position: int) -> tuple[Pool | None, EpochOrder]:
    """The pool that has given only some of its records, and the unsorted order that the position lies in."""
    if not isinstance(order, BucketOrder):
        return None, order
    pool = order.pool_at(position)
    return (pool, pool.beneath) if pool.start < position < pool.end else (None, order.beneath)


def _saved_cut(saved: Mapping[str, Any], pool_start: int, position: int) -> Cut:
    greatest_cost = None if saved["greatest_cost"] is None else float(saved["greatest_cost"])
    batch_size = whole("batch_size", saved["batch_size"], 1)
    terms = Terms(float(saved["budget"]), batch_size, whole("ranks", saved["ranks"], 1), greatest_cost)
    return Cut(whole("start", saved["start"], pool_start, position), terms)


def _saved_counts(saved_groups: Mapping[str, Any], groups: Groups, lanes: int) -> GroupCounts:
    """Refuses a group that has given records, and has other data now."""
    counts = {}
    for name, saved in saved_groups.items():
        counts[name] = [whole("count", count, 0) for count in saved["counts"]]
        if len(counts[name]) != lanes:
            raise ValueError
        if not groups.has_records(name) or not any(counts[name]):
            continue
        number = groups.numbers[name]
        if saved["fingerprint"] != groups.fingerprints[number]:
            raise UsageError(
                f"Group {quote(name)} has other data than when the state was saved ({groups.sizes[number]:,} records "
                f"now, {saved['records']:,} then). Restore it, or give the new data a new name, which starts at 0."
            )
    return counts


def _check_groups_of_pool(saved_weights: Mapping[str, float], groups: Groups) -> None:
    if gone := [name for name in saved_weights if not groups.has_records(name)]:
        raise UsageError(
            f"The state was saved inside a pool of bucket_by that has records of {listing(gone)}. To remove a group, "
            "keep it in the data for now, and give it weight 0."
        )


def _fractions(weights: Mapping[str, float]) -> dict[str, float]:
    total = sum(weights.values())
    return {name: weight / total for name, weight in weights.items()}
