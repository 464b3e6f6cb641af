"""Where a loader is, which epoch its next pass takes, and the state that brings another loader there.

Each new pass takes the next epoch, also when the last one was cut short. A *peek*, which is a pass that is dropped
after one batch, is the exception: it changes nothing, so ranks still agree when only one of them looks at a batch.
A pass cannot know at its first batch that it is a peek. So it is on trial until it is asked for its second.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shardfmt.errors import Error, UsageError, listing, whole
from shardfmt.load.epoch import Epoch
from shardfmt.load.order_options import OrderSettings
from shardfmt.load.pools import Bucketed, Pool
from shardfmt.load.state import check_identity, identity, saved_counts, tell_changes
from shardfmt.load.stream import Mixed, Mixture, Passes
from shardfmt.read.groups import Groups
from shardfmt.read.reader import Reader

_MOST_EQUAL_PEEKS = 32


@dataclass(frozen=True, eq=False)
class Start:
    """Where the next pass begins."""

    epoch: int
    position: int = 0
    opened: Pool | None = None  # The pool of `bucket_by` that a loaded position lies inside.
    is_chosen: bool = False  # By `set_epoch`.


@dataclass(eq=False)
class Pass:
    """One iteration over a loader. The positions from `start` up to `position` were delivered."""

    order: Epoch
    origin: Start
    start: int
    position: int
    is_confirmed: bool = False  # Whether it is known not to be a peek.


def epochs_after_peeks(options: OrderSettings, peeks: int, is_fixed: bool) -> int:
    """By how many epochs a pass is moved on that follows `peeks` peeks in a row.

    A loop that calls `next(iter(loader))` for each step must get new batches. The pass after a single peek has to
    begin with the same batch, for it may be the training run. Where `is_fixed` or other ranks forbid a move, such a
    loop is refused.
    """
    if not options.shuffle:
        return 0
    if not is_fixed and options.world_size == 1:
        return max(0, peeks - 1)
    if peeks >= _MOST_EQUAL_PEEKS:
        raise UsageError(
            f"{peeks} passes in a row were dropped after their first batch, and each gave the same one. Make one "
            "iterator, and call next() on it for each step."
        )
    return 0


class Cursor:
    """A loader calls `begin` for each pass, `reach` for each batch, `confirm` when asked for a second, and `end`."""

    def __init__(self, reader: Reader, options: OrderSettings) -> None:
        self._reader = reader
        self._view = reader.view
        self._options = options
        self._size: int = options.epoch_size or len(self._view)
        if options.epoch_size and not len(self._view):
            raise UsageError(f"{self._view!r} has no records to fill an epoch_size of {options.epoch_size:,}.")
        self._anchor = 0, 0, self._size  # One epoch, the positions before it, and its size. The others follow from it.
        self._mixture: Mixture | None = None
        if options.mix_by is not None:
            groups = Groups(reader, options.mix_by)
            self._mixture = Mixture(groups, groups.weights(options.weights), options, {}, 0)
        self._saved_groups: dict[str, Any] = {}  # It remembers the groups that are no longer in the data.
        self._asked_epoch: int | None = None
        self._move_to(Start(options.epoch))
        if options.state is not None:
            self.load_state_dict(options.state)

    def _move_to(self, start: Start) -> None:
        order = self.order(self._options, start.epoch, start.position, start.opened)
        self._next = start
        self._latest = Pass(order, start, start.position, start.position)
        self._is_running = False  # Whether `_latest` may deliver more.
        self._on_trial: Pass | None = None
        self._peeks = 0

    @property
    def _shown(self) -> Pass:
        """The pass that a state describes. One on trial does not hide one that is in progress."""
        if self._on_trial is None or (self._is_running and self._latest.position < self._latest.order.size):
            return self._latest
        return self._on_trial

    @property
    def epoch(self) -> int:
        return self._shown.order.number

    @property
    def position(self) -> int:
        return self._shown.position

    @property
    def next_start(self) -> Start:
        return self._next

    def order(self, options: OrderSettings, epoch: int, start: int = 0, opened: Pool | None = None) -> Epoch:
        """The order of a pass that begins at `start`."""
        order = self._unsorted(options, epoch, opened.end if opened else start, self._mixture)
        return order if options.bucket_by is None else Bucketed(order, self._reader, start, opened)

    def _unsorted(self, options: OrderSettings, epoch: int, start: int, mixture: Mixture | None) -> Epoch:
        if not options.is_continuous:
            return Epoch(self._view, options, epoch)
        number, origin, size = self._anchor
        if epoch != number:
            origin += (epoch - number) * self._size + (size - self._size if epoch > number else 0)
            origin, size = max(0, origin), self._size
        whole("epoch * epoch_size", origin + size, 0, 2**62)
        if mixture is None:
            return Passes(self._view, options, epoch, origin, size)
        return Mixed(self._view, options, epoch, origin, size, mixture, start)

    def set_epoch(self, epoch: int) -> None:
        """A position that was loaded for this same epoch is kept."""
        self._asked_epoch = whole("epoch", epoch, 0)
        if not (self._next.position and epoch == self._next.epoch):
            self._move_to(Start(self._asked_epoch, is_chosen=True))

    def leave_finished_epoch(self) -> None:
        """If a state was loaded that has nothing left of its epoch, go on to the next, unless `set_epoch` named it."""
        start = self._next
        if start.position == self._latest.order.size > 0 and self._asked_epoch != start.epoch:
            self._move_to(Start(start.epoch + 1, is_chosen=True))

    def begin(self, options: OrderSettings) -> Pass:
        """A new pass, with the ranks of `options`."""
        if self._on_trial is not None:  # Its iterator was kept, but a new one is asked for.
            self.end(self._on_trial)
        start = self._next
        epoch = start.epoch + epochs_after_peeks(options, self._peeks, start.is_chosen or start.position > 0)
        order = self.order(options, epoch, start.position, start.opened)
        return Pass(order, start, start.position, start.position)

    def reach(self, current: Pass, position: int) -> None:
        """Note that the positions before this one were delivered."""
        current.position = position
        if current.is_confirmed:
            self._latest = current
            if position == current.order.size:  # Peeks during a pass must not move the one after it.
                self._peeks = 0
        else:
            self._on_trial = current

    def confirm(self, current: Pass) -> None:
        """Note that a pass is no peek, so that the next one takes another epoch."""
        if current.is_confirmed:
            return
        current.is_confirmed = True
        if self._on_trial is current:
            self._on_trial = None
        if self._next is current.origin:  # Unless the caller has chosen another start meanwhile.
            self._next = Start(current.order.number + 1)
        self._latest = current
        self._is_running = True
        self._peeks = 0

    def end(self, current: Pass, is_complete: bool = False) -> None:
        """Note that a pass delivers no more. After a complete one, a state is that of the next pass's start."""
        if is_complete:
            self.confirm(current)
            self._move_to(self._next)
        elif current is self._on_trial:
            self._on_trial = None
            self._peeks += 1
        elif current is self._latest and self._is_running:
            self._is_running = False
            self._peeks = 0

    def show(self, order: Epoch, position: int) -> None:
        """Make states and counts those of this position, for a framework that runs the passes itself."""
        self._latest = Pass(order, self._next, 0, position)

    def _place(self) -> tuple[Pool | None, Epoch]:
        """The pool that has given only some of its records, and the order that the position lies in."""
        if not isinstance(order := self._shown.order, Bucketed):
            return None, order
        pool = order.pool(self.position)
        return (pool, pool.beneath) if pool.start < self.position < pool.end else (None, order.beneath)

    def groups(self) -> dict[str, dict[str, float]]:
        """For each group of a mixture, the records that all ranks have taken from it, and how many passes that is."""
        if not isinstance(order := self._place()[1], Mixed):
            return {}
        counts, groups = order.counts(self.position), order.mixture.groups
        given = {
            name: (sum(counts.get(name, ())), size)
            for name, size in zip(groups.names, groups.sizes.tolist(), strict=True)
        }
        return {name: {"records": count, "passes": count / max(1, size)} for name, (count, size) in given.items()}

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = identity(self._view, self._options) | {"epoch": self.epoch, "position": self.position}
        if not self._options.is_extended:
            return state
        pool, order = self._place()
        state |= {"origin": order.origin, "size": self._shown.order.size, "epoch_size": self._size}
        state["pool"] = pool and {"start": pool.start, "end": pool.end, "step": pool.step}
        if pool and pool.by_duration and isinstance(self._shown.order, Bucketed) and self._shown.order.is_audio:
            state["pool"]["by_duration"] = True
        if isinstance(order, Mixed):
            state |= {"weights": dict(order.mixture.weights), "groups": {}}
            groups = order.mixture.groups
            for name, counts in order.counts(pool.start if pool else self.position).items():
                if (number := groups.numbers.get(name)) is None or not groups.sizes[number]:
                    facts = self._saved_groups[name]
                else:
                    facts = {"records": int(groups.sizes[number]), "fingerprint": groups.fingerprints[number]}
                state["groups"][name] = facts | {"counts": list(counts)}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        before = vars(self).copy()
        try:
            state["version"], state["seed"]
            check_identity(state, identity(self._view, self._options), repr(self._view))
            self._load(state)
        except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
            vars(self).update(before)
            if isinstance(error, Error):
                raise
            raise UsageError(f"Expected what a loader's state_dict() gave, found {state!r:.120}.") from None

    def _load(self, state: Mapping[str, Any]) -> None:
        options, epoch = self._options, whole("epoch", state["epoch"], 0)
        size = whole("size", state["size"], 0) if options.is_continuous else len(self._view)
        start = end = position = whole("position", state["position"], 0, size)
        if pool := options.bucket_by is not None and state["pool"]:
            start, end = whole("start", pool["start"], 0, position), whole("end", pool["end"], position, size)
        earlier = None
        if options.is_continuous:
            origin = whole("origin", state["origin"], 0)
            self._anchor = epoch, origin, size if position == size else max(self._size, end)
        if self._mixture:
            groups, weights = self._mixture.groups, self._mixture.weights
            counts = saved_counts(state["groups"], groups, options.order_lanes)
            self._saved_groups = {name: dict(group) for name, group in state["groups"].items()}
            if pool:
                if gone := [
                    n for n in state["weights"] if n not in groups.numbers or not groups.sizes[groups.numbers[n]]
                ]:
                    raise UsageError(
                        f"The state was saved inside a pool of bucket_by that has records of {listing(gone)}. To "
                        "remove a group, keep it in the data for now, and give it weight 0."
                    )
                earlier = Mixture(groups, dict(sorted(state["weights"].items())), options, counts, origin + start)
                counts = earlier.counts(origin + end, earlier.shift)
            self._mixture = Mixture(groups, weights, options, counts, origin + end)
        opened = None
        if pool:
            beneath = self._unsorted(options, epoch, start, earlier)
            opened = Pool(start, end, whole("step", pool["step"], 1), beneath, "by_duration" in pool)
        self._move_to(Start(epoch, position, opened))
        if options.is_continuous:
            weights = self._mixture.weights if self._mixture else {}
            tell_changes(state["weights"] if weights else {}, weights, (state["epoch_size"], self._size))
