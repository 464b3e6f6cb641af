"""Where a loader is, and the state that brings another one there."""

from collections.abc import Mapping
from typing import Any

from shardfmt import order
from shardfmt.errors import UsageError, whole
from shardfmt.load.order_options import OrderSettings
from shardfmt.read.views.view import View

_CAUSES = {
    "version": "It was saved by another release of shardfmt.",
    "records": "Records were added or left out, or this is another data set.",
    "fingerprint": "The data set was packed again, or this is another view of it.",
    "shuffle": "Pass the shuffle that it was saved with.",
    "seed": "Pass the seed that it was saved with.",
}


def identity(view: View, options: OrderSettings) -> dict[str, Any]:
    """What fixes the order of every epoch."""
    facts = (order.VERSION, len(view), view.fingerprint, options.shuffle, options.seed)
    return dict(zip(_CAUSES, facts, strict=True))


def check_identity(saved: Mapping[str, Any], found: Mapping[str, Any], where: str) -> None:
    for key, value in found.items():
        if saved.get(key) != value:
            cause = _CAUSES.get(key, "Start the epoch again, or restore it as it was saved.")
            raise UsageError(
                f"{where}: the saved state has {key} {saved.get(key)!r}, but this loader has {value!r}. {cause}"
            )


class Cursor:
    """An epoch, and how many of its positions were delivered. A pass starts at 0, unless a state was just loaded."""

    def __init__(self, view: View, options: OrderSettings) -> None:
        self._view, self._options = view, options
        self.epoch, self.position, self.loaded = options.epoch, 0, False

    @property
    def at_end(self) -> bool:
        return 0 < len(self._view) == self.position

    def set_epoch(self, epoch: int) -> None:
        epoch = whole("epoch", epoch, 0)
        if not (self.loaded and epoch == self.epoch):
            self.epoch, self.position, self.loaded = epoch, 0, False

    def begin(self) -> tuple[int, int]:
        """Start a pass, and give its epoch and first position."""
        if not self.loaded:
            self.set_epoch(self.epoch + self.at_end)
        self.loaded = False
        return self.epoch, self.position

    def state_dict(self) -> dict[str, Any]:
        return identity(self._view, self._options) | {"epoch": self.epoch, "position": self.position}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or not state.keys() >= {*_CAUSES, "epoch", "position"}:
            raise UsageError(f"Expected what a loader's state_dict() gave, found {state!r:.120}.")
        check_identity(state, identity(self._view, self._options), repr(self._view))
        position = whole("position", state["position"], 0, len(self._view))
        self.epoch, self.position, self.loaded = whole("epoch", state["epoch"], 0), position, True
