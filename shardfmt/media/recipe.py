"""What a loader makes of an image, and the random choices that this comes to for the records of a batch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.kernel.image_twin import KIND, NOISE_VALUES, SIZE, STEP_WORDS, Table
from shardfmt.media.geometry import Framing, Sizes
from shardfmt.media.operations import Erase, Operation
from shardfmt.sampling.keys import Keys, derive_keys, subkey, uniform

Levels = NDArray[np.float32]  # A row of factors and a row of offsets, with a column for each channel.
Numbered = Sequence[tuple[int, Operation]]  # Each with its place in `augment`, which its draws depend on.


class Draws(NamedTuple):
    """For each image, its frame, and its row of steps."""

    frames: Table
    steps: Table

    def select(self, rows: Any) -> "Draws":
        return Draws(self.frames[rows], self.steps[rows])


class Stretch(NamedTuple):
    """Operations that the kernel does in one go, and the user's function that comes before them."""

    function: Callable[[Any], Any] | None
    operations: Numbered


@dataclass(frozen=True)
class Recipe:
    """The image options of a loader, or of one entry of `crops`."""

    framing: Framing
    interpolation: str = "bilinear"
    augment: Sequence[Any] = ()
    levels: Levels | None = None
    crop_name: str | None = None
    count: int = 1
    is_finished_later: bool = False  # A transform comes first, so normalizing and erasing are left to later stages.

    @property
    def operations(self) -> list[Operation]:
        return [each for each in self.augment if isinstance(each, Operation)]

    @property
    def has_function(self) -> bool:
        return len(self.operations) < len(self.augment)

    @property
    def is_random(self) -> bool:
        return self.framing.is_random or bool(self.augment)

    @property
    def warps(self) -> bool:
        return any(operation.moves for operation in self.operations)

    @property
    def erasures(self) -> Numbered:
        return [(place, each) for place, each in enumerate(self.augment) if isinstance(each, Erase)]

    def stretches(self) -> Iterator[Stretch]:
        """At least one. The first has no function."""
        function = None
        operations: list[tuple[int, Operation]] = []
        for place, each in enumerate(self.augment):
            if not isinstance(each, Operation):
                yield Stretch(function, operations)
                function = each
                operations = []
            elif not isinstance(each, Erase):
                operations.append((place, each))
        yield Stretch(function, operations if self.is_finished_later else [*operations, *self.erasures])

    def keys_of_frames(self, keys: Keys) -> Keys:
        """From the keys of records, one for each of their crops. See "Other keys" in `spec/order.md`."""
        if self.crop_name is None:
            return keys
        return subkey(derive_keys(f"crops:{self.crop_name}", keys)[:, None], np.arange(self.count)).reshape(-1)

    def draw(self, sources: Sizes, keys: Keys) -> Draws:
        """The frames, `count` for each source, with the steps of the first stretch."""
        keys = self.keys_of_frames(keys)
        frames = self.framing.frames(sources.repeat(self.count, axis=0), keys)
        return Draws(frames, draw_steps(next(self.stretches()).operations, frames[:, SIZE], keys))


def draw_steps(operations: Numbered, sizes: Table, keys: Keys) -> Table:
    """An operation's first number decides whether it is applied, and it is given the others."""
    rows = [np.zeros((len(sizes), 0, STEP_WORDS))]
    for place, operation in operations:
        random = uniform(derive_keys("operation", place, keys), 1 + operation.draws)
        steps = operation.steps(random[:, 1:], sizes)
        if operation.p < 1:
            steps[:, :, KIND] *= random[:, :1] < operation.p
        rows.append(steps)
    return np.concatenate(rows, axis=1)


@cache
def noise_for(are_floats: bool) -> NDArray[np.float32]:
    """What `Erase(value="random")` draws from: a standard normal distribution, or for bytes all levels alike."""
    shares = (np.arange(NOISE_VALUES) + 0.5) / NOISE_VALUES
    return np.array(list(map(NormalDist().inv_cdf, shares)) if are_floats else np.floor(256 * shares), np.float32)
