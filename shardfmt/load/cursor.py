"""Where a loader is, and the state that brings another one there."""

from collections.abc import Mapping
from typing import Any

from shardfmt.errors import Error, UsageError, listing, whole
from shardfmt.load.epoch import Epoch
from shardfmt.load.groups import Groups
from shardfmt.load.order_options import OrderSettings
from shardfmt.load.pools import Bucketed, Pool
from shardfmt.load.state import check_identity, identity, saved_counts, tell_changes
from shardfmt.load.stream import Mixed, Mixture, Passes
from shardfmt.read.reader import Reader


class Cursor:
    """An epoch, and how many of its positions were delivered. A pass starts at 0, unless a state was just loaded."""

    def __init__(self, reader: Reader, options: OrderSettings) -> None:
        self._reader, self._view, self._options = reader, reader.view, options
        self._size: int = options.epoch_size or len(self._view)
        if options.epoch_size and not len(self._view):
            raise UsageError(f"{self._view!r} has no records to fill an epoch_size of {options.epoch_size:,}.")
        self._anchor = 0, 0, self._size  # One epoch, the positions before it, and its size. The others follow from it.
        self._mixture: Mixture | None = None
        if options.mix_by is not None:
            groups = Groups(reader, options.mix_by)
            self._mixture = Mixture(groups, groups.weights(options), options, {}, 0)
        self._saved_groups: dict[str, Any] = {}  # It remembers the groups that are no longer in the data.
        self._opened: Pool | None = None
        self._order, self.position, self.loaded = self.order(options, options.epoch), 0, False
        if options.state is not None:
            self.load_state_dict(options.state)

    @property
    def epoch(self) -> int:
        return self._order.number

    @property
    def at_end(self) -> bool:
        return 0 < self._order.size == self.position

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
        epoch = whole("epoch", epoch, 0)
        if not (self.loaded and epoch == self.epoch):
            self._order, self.position, self.loaded = self.order(self._options, epoch), 0, False

    def begin(self, options: OrderSettings) -> tuple[Epoch, int]:
        """Start a pass with the ranks of `options`, and give its order and first position."""
        if self.loaded:
            self._order = self.order(options, self.epoch, self.position, self._opened)
        else:
            self._order, self.position = self.order(options, self.epoch + self.at_end), 0
        self.loaded = False
        return self._order, self.position

    def reach(self, order: Epoch, position: int) -> None:
        """Note that the positions before this one were delivered."""
        self._order, self.position = order, position

    def _place(self) -> tuple[Pool | None, Epoch]:
        """The pool that has given only some of its records, and the order that the position lies in."""
        if not isinstance(order := self._order, Bucketed):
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
        state |= {"origin": order.origin, "size": self._order.size, "epoch_size": self._size}
        state["pool"] = pool and {"start": pool.start, "end": pool.end, "step": pool.step}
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
                        "remove a group, keep it in the data for now, and leave it out of weights."
                    )
                earlier = Mixture(groups, dict(sorted(state["weights"].items())), options, counts, origin + start)
                counts = earlier.counts(origin + end, earlier.shift)
            self._mixture = Mixture(groups, weights, options, counts, origin + end)
        self._opened = None
        if pool:
            self._opened = Pool(
                start, end, whole("step", pool["step"], 1), self._unsorted(options, epoch, start, earlier)
            )
        self._order, self.position, self.loaded = self.order(options, epoch, position, self._opened), position, True
        if options.is_continuous:
            weights = self._mixture.weights if self._mixture else {}
            tell_changes(state["weights"] if weights else {}, weights, (state["epoch_size"], self._size))
