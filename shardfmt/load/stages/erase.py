"""`Erase` after a `transform`. It comes after `normalize`, which waits for the transform too.

Without a transform, the kernel erases as it renders, and this stage is not needed.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import UsageError, quote
from shardfmt.kernel.image_twin import KIND, Step, erase
from shardfmt.load.stages.stage import Batch, BatchContext, Setup, Stage
from shardfmt.media.recipe import draw_steps, noise_for


class EraseLast(Stage):
    needs_one_step = True

    CHANNEL_AXES = (-1, -3)  # The channels lie on the first of these that has their number.

    def __init__(self, setup: Setup) -> None:
        self._recipes = {name: each for name, each in setup.images.items() if each.is_finished_later and each.erasures}
        self._channels = setup.options.channels
        self.is_needed = bool(self._recipes)

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        for name in self._recipes:
            self._erase(name, batch.get(name, [None]), context)
        return batch

    def _erase(self, name: str, values: Sequence[Any], context: BatchContext) -> None:
        """In place. Each crop has its own draws, and other images of one record share them."""
        recipe = self._recipes[name]
        images = []
        frame_numbers = []
        for row, value in enumerate(values):
            for place, image in enumerate(self._images_in(name, value)):
                images.append(image)
                frame_numbers.append(row * recipe.count + place % recipe.count)
        keys = recipe.keys_of_frames(context.record_keys)[frame_numbers]
        sizes = np.array([image.shape[:2] for image in images], np.float64).reshape(-1, 2)
        steps = draw_steps(recipe.erasures, sizes, keys)
        for number, place in np.argwhere(steps[:, :, KIND] == Step.ERASE).tolist():
            erase(images[number], steps[number, place], noise_for(images[number].dtype != np.uint8))

    def _images_in(self, name: str, value: Any) -> Iterator[NDArray[Any]]:
        """As views with their channels last."""
        if isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 3):
            for item in value:
                yield from self._images_in(name, item)
            return
        shape = value.shape if isinstance(value, np.ndarray) and value.ndim == 3 else (0, 0, 0)
        axes = [axis for axis in self.CHANNEL_AXES if shape[axis] == self._channels]
        if not axes:
            raise UsageError(
                f"Erase runs after the transform, which gave no image with {self._channels} channels as {quote(name)}. "
                "Return each image under its own name, or erase in the transform."
            )
        yield np.moveaxis(value, axes[0], -1)
