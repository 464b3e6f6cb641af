"""Making an image smaller for storage, with its masks and boxes. Pillow resizes, so the kernel makes no difference."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.media.files import save_image
from shardfmt.media.geometry import Framing, Size
from shardfmt.media.image import decode_image
from shardfmt.media.mask import decode_mask, encode_mask, place_mask, size_mismatch

_JPEG_QUALITY = 90


class Shrunk(NamedTuple):
    image: Any  # A file's bytes, or RGB pixels.
    before: Size  # Of the upright image.
    after: Size


def shrink_image(data: bytes, side: int | None, decoded: bool = False) -> Shrunk:
    """The upright image with its shorter side at most `side`: as pixels if `decoded`, and otherwise as a file.

    A file that is small enough is kept as it is. A JPEG stays one, and others become PNGs. Raises `CorruptError`.
    """
    from PIL import Image

    pixels = decode_image(data)
    before = height, width = pixels.shape[:2]
    if not side or (scale := side / min(before)) >= 1:
        return Shrunk(pixels if decoded else data, before, before)
    after = round(height * scale), round(width * scale)
    pixels = np.asarray(Image.fromarray(pixels).resize(after[::-1], Image.Resampling.BICUBIC))
    if decoded:
        return Shrunk(pixels, before, after)
    if data.startswith(b"\xff\xd8"):
        return Shrunk(save_image(pixels, "JPEG", quality=_JPEG_QUALITY), before, after)
    return Shrunk(save_image(pixels, "PNG", compress_level=3), before, after)


def shrink_mask(data: bytes, image: Shrunk, image_name: str = "its image") -> bytes:
    """The mask's file at the new size of `image`. Raises `CorruptError` if it is broken or had another size."""
    ids = decode_mask(data)
    if ids.shape != image.before:
        raise size_mismatch(ids.shape, image.before, image_name)
    if image.after == image.before:
        return data
    return encode_mask(place_mask(ids, Framing(image.after, "stretch").choose(image.before), 0))


def shrink_boxes(boxes: Sequence[Sequence[float]] | NDArray[Any], image: Shrunk) -> NDArray[np.float32]:
    """The boxes, scaled as `image` was. They are not clipped."""
    scale = np.divide(image.after, image.before)[[1, 0, 1, 0]]
    return np.array(np.reshape(boxes, (len(boxes), 4)) * scale, np.float32)
