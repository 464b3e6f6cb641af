"""One record's crop, resize, padding and flip, chosen once and then applied to its images, masks and boxes."""

import math
from collections.abc import Callable
from typing import NamedTuple

from shardfmt.errors import CorruptError

MAX_PIXELS = 80_000_000

Size = tuple[int, int]  # Height and width.
Window = tuple[float, float, float, float]  # Left, top, right and bottom, in pixels.


class Geometry(NamedTuple):
    """`window` of an image of `source` is resized to `inner`, mirrored if `flip`, and put at `corner` of `size`."""

    source: Size
    window: Window
    inner: Size
    size: Size
    corner: tuple[int, int] = (0, 0)  # Row and column.
    flip: bool = False

    @property
    def region(self) -> tuple[slice, slice]:
        """The rows and columns of the result that are not padding."""
        (row, column) = self.corner
        (height, width) = self.inner
        return slice(row, row + height), slice(column, column + width)

    @property
    def reduction(self) -> int:
        """By how much a decoder may scale the source down, with the window still at least as large as `inner`."""
        left, top, right, bottom = self.window
        spare = min((bottom - top) / self.inner[0], (right - left) / self.inner[1])
        return 8 if spare >= 8 else 4 if spare >= 4 else 2 if spare >= 2 else 1


class Framing(NamedTuple):
    """The loader options that a geometry is chosen by. A side of `size` that is `None` keeps the aspect."""

    size: tuple[int | None, int | None] | None = None
    resize: str = "crop"
    crop_fraction: float = 1
    crop_scale: tuple[float, float] = (0.08, 1)

    def choose(self, source: Size, random: Callable[[], float] = float, flip: bool = False) -> Geometry:
        """`random` draws the random crop. Raises `CorruptError` if the result would be over `MAX_PIXELS`."""
        (height, width) = source
        (tall, wide) = self.size or source
        whole = (0, 0, width, height)
        if tall is None or wide is None:
            scale = tall / height if tall else (wide or width) / width
            size = tall or max(1, round(height * scale)), wide or max(1, round(width * scale))
            check_size(size, "the resized image would be")
            return Geometry(source, whole, size, size, flip=flip)
        size = tall, wide
        if self.size is None or self.resize == "stretch":
            return Geometry(source, whole, size, size, flip=flip)
        if self.resize == "pad":
            scale = min(tall / height, wide / width)
            inner = max(1, round(height * scale)), max(1, round(width * scale))
            row = round((tall - inner[0]) / 2)
            column = round((wide - inner[1]) / 2)
            return Geometry(source, whole, inner, size, (row, wide - inner[1] - column if flip else column), flip)
        if self.crop_fraction < 1:
            return Geometry(source, _fraction_window(source, size, self.crop_fraction), size, size, flip=flip)
        tries = 10 if self.resize == "random_crop" else 0
        return Geometry(source, _crop_window(source, size, tries, self.crop_scale, random), size, size, flip=flip)


def check_size(size: Size, what: str = "the image is") -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise CorruptError(f"{what} {size[1]:,} by {size[0]:,}, more than the limit of {MAX_PIXELS:,} pixels")


def _fraction_window(source: Size, size: Size, fraction: float) -> Window:
    """What resizing and then cropping would take, with the roundings of torchvision's `Resize` and `CenterCrop`."""
    (height, width) = source
    (tall, wide) = (int(side / fraction + 1e-6) for side in size)
    tall, wide = (tall, tall * width // height) if tall * width >= wide * height else (wide * height // width, wide)
    top = round((tall - size[0]) / 2)
    left = round((wide - size[1]) / 2)
    return left * width / wide, top * height / tall, (left + size[1]) * width / wide, (top + size[0]) * height / tall


def _crop_window(
    source: Size, size: Size, tries: int, scale: tuple[float, float], random: Callable[[], float]
) -> Window:
    """As in Inception's training: a share of the area, at 3/4 to 4/3 of the wanted aspect, in whole pixels.

    If none of the tries fits, it is the largest central crop. The crops that a seed gives depend on the order of the
    draws, and on every rounding here.
    """
    aspect = size[1] / size[0] * source[0] / source[1]
    for _ in range(tries):
        area = scale[0] + (scale[1] - scale[0]) * random()
        ratio = aspect * (4 / 3) ** (2 * random() - 1)
        tall = math.sqrt(area / ratio)
        wide = math.sqrt(area * ratio)
        if tall <= 1 and wide <= 1:
            above = (1 - tall) * random()
            before = (1 - wide) * random()
            break
    else:
        tall = min(1, 1 / aspect)
        wide = min(1, aspect)
        above = (1 - tall) / 2
        before = (1 - wide) / 2
    (top, bottom) = _span(above, tall, source[0])
    (left, right) = _span(before, wide, source[1])
    return left, top, right, bottom


def _span(start: float, share: float, length: int) -> tuple[int, int]:
    count = max(1, round(share * length))
    first = min(round(start * length), length - count)
    return first, first + count
