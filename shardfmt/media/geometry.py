"""The crop, resize, padding and flip of each record, chosen for a whole batch and then applied to all its fields."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.errors import CorruptError
from shardfmt.kernel.image_twin import CORNER, FLIP, FRAME_WORDS, INNER, SIZE, WINDOW, Table
from shardfmt.sampling.keys import Keys, derive_keys

MAX_PIXELS = 80_000_000

_CROP_TRIES = 10

Size = tuple[int, int]  # Height and width.
Sizes = NDArray[np.int64]  # A row of those for each image.


class Framing(NamedTuple):
    """The loader options that frames are chosen by. A side of `size` that is `None` keeps the aspect."""

    size: tuple[int | None, int | None] | None = None
    resize: str = "crop"
    crop_fraction: float = 1
    crop_scale: tuple[float, float] = (0.08, 1)
    flip: bool = False

    @property
    def is_random(self) -> bool:
        return self.flip or self.resize == "random_crop"

    def frames(self, sources: Sizes, keys: Keys) -> Table:
        """A frame, as `kernel.render` takes it, for each upright image. `keys` are needed only if it `is_random`."""
        frames = np.zeros((len(sources), FRAME_WORDS))
        frames[:, WINDOW][:, 2:] = sources[:, ::-1]
        if self.flip:
            frames[:, FLIP] = derive_keys("flip", keys) % np.uint64(2)
        if self.size is None:
            frames[:, INNER] = frames[:, SIZE] = sources
            return frames
        height, width = self.size
        if height is None or width is None:
            scales = height / sources[:, :1] if height else (width or 0) / sources[:, 1:]
            frames[:, INNER] = frames[:, SIZE] = np.maximum(1, np.rint(sources * scales))
            return frames
        size = np.array([height, width])
        frames[:, INNER] = frames[:, SIZE] = size
        if self.resize == "pad":
            inner = np.maximum(1, np.rint(sources * (size / sources).min(axis=1, keepdims=True)))
            corners = np.rint((size - inner) / 2)
            corners[:, 1] = np.where(frames[:, FLIP], width - inner[:, 1] - corners[:, 1], corners[:, 1])
            frames[:, INNER] = inner
            frames[:, CORNER] = corners
        elif self.crop_fraction < 1:
            frames[:, WINDOW] = _fraction_windows(sources, size, self.crop_fraction)
        elif self.resize != "stretch":
            frames[:, WINDOW] = self._crop_windows(sources, width / height, keys)
        return frames

    def frame(self, source: Size) -> Table:
        """For one image, if nothing is random."""
        frame: Table = self.frames(np.array([source]), np.zeros(1, np.uint64))[0]
        return frame

    def _crop_windows(self, sources: Sizes, wanted_aspect: float, keys: Keys) -> Table:
        """The largest central crop, or a random one, in whole pixels.

        The crops that a seed gives depend on the order of the draws, and on every rounding here.
        """
        aspects = wanted_aspect * sources[:, 0] / sources[:, 1]
        shares = np.empty((len(sources), 2))  # Of the height and of the width.
        shares[:, 0] = 1 / aspects
        shares[:, 1] = aspects
        np.minimum(shares, 1, out=shares)
        starts = (1 - shares) / 2
        if self.resize == "random_crop":
            self._draw_crops(aspects, keys, starts, shares)
        counts = np.maximum(1, np.rint(shares * sources))
        firsts = np.minimum(np.rint(starts * sources), sources - counts)
        return np.concatenate([firsts[:, ::-1], (firsts + counts)[:, ::-1]], axis=1)

    def _draw_crops(self, aspects: Table, keys: Keys, starts: Table, shares: Table) -> None:
        """As in Inception's training: a share of the area, at 3/4 to 4/3 of the aspect. Some rows find none that fits.

        Each try takes a pair of draws, and the pair after the first that fits places the crop.
        """
        draws = np.empty((len(keys), _CROP_TRIES + 1, 2))
        kernel.twister(derive_keys("crop", keys), draws.reshape(len(keys), 2 * _CROP_TRIES + 2))
        least, most = self.crop_scale
        areas = least + (most - least) * draws[:, :-1, 0]
        ratios = aspects[:, None] * (4 / 3) ** (2 * draws[:, :-1, 1] - 1)
        heights = np.sqrt(areas / ratios)
        widths = np.sqrt(areas * ratios)
        fits = np.maximum(heights, widths) <= 1
        rows = np.flatnonzero(fits.any(axis=1))
        tries = fits.argmax(axis=1)[rows]
        shares[rows, 0] = heights[rows, tries]
        shares[rows, 1] = widths[rows, tries]
        starts[rows] = (1 - shares[rows]) * draws[rows, tries + 1]


def _fraction_windows(sources: Sizes, size: Sizes, fraction: float) -> Table:
    """What resizing and then cropping would take, with the roundings of torchvision's `Resize` and `CenterCrop`."""
    tall, wide = (size / fraction + 1e-6).astype(np.int64)
    heights = sources[:, :1]
    widths = sources[:, 1:]
    resized = np.where(tall * widths >= wide * heights, tall * sources // heights, wide * sources // widths)
    firsts = np.rint((resized - size) / 2)
    starts = firsts * sources / resized
    ends = (firsts + size) * sources / resized
    return np.concatenate([starts[:, ::-1], ends[:, ::-1]], axis=1)


def reductions(frames: Table) -> NDArray[np.int64]:
    """By how much a decoder may scale each source down, with the window still at least as large as its result."""
    windows = frames[:, WINDOW]
    spare = ((windows[:, 2:] - windows[:, :2])[:, ::-1] / frames[:, INNER]).min(axis=1)
    factors: NDArray[np.int64] = 1 << np.searchsorted([2, 4, 8], spare, "right")
    return factors


def check_size(size: Size, what: str = "the image is") -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise CorruptError(f"{what} {size[1]:,} by {size[0]:,}, more than the limit of {MAX_PIXELS:,} pixels")
