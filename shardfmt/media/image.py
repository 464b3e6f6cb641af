"""Image files to upright 8-bit pixels: the one decoder behind every loader.

Everyday JPEGs go through libjpeg-turbo, which can decode at a fraction of the size, and everything else through
Pillow. OpenCV resizes. Together that is about twice as fast as Pillow alone. All three release the GIL, and all are
imported only when first needed.
"""

import io
from collections.abc import Callable
from contextlib import suppress
from random import random as _random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import CorruptError
from shardfmt.media.geometry import Box, choose_box, pixel_span

MAX_PIXELS = 80_000_000

Pixels = NDArray[np.uint8]

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "PPM", "AVIF", "JPEG2000")  # Not those that run programs.
_ORIENTATION = 0x0112


def decode_image(
    data: bytes,
    *,
    size: tuple[int, int] | None = None,
    resize: str = "crop",
    channels: int = 3,
    exif: bool = True,
    random: Callable[[], float] = _random,
    out: Pixels | None = None,
) -> Pixels:
    """A new array of height, width and channels, resized to `size` if that is given, and then written to `out`.

    What is transparent is laid on white. `random` draws the random crop. Raises `CorruptError` for a file that is
    broken, cut short or larger than `MAX_PIXELS`.
    """
    box: Box | None = None
    full = (0, 0)

    def shrink(height: int, width: int) -> int:
        """Choose the crop, and say by how much the decoder may scale down without going below `size`."""
        nonlocal box, full
        if size is None:
            return 1
        box, full = box or choose_box(height, width, size, resize, random), (height, width)
        spare = (max if resize == "pad" else min)(height * box[2] / size[0], width * box[3] / size[1])
        return max(factor for factor in (1, 2, 4, 8) if factor <= max(1, spare))

    pixels = _load(data, channels, exif, shrink)
    if size is None or box is None:
        return np.require(pixels, requirements=["C", "W"])
    out = np.empty((*size, channels), np.uint8) if out is None else out
    if resize == "pad":
        scale = min(size[0] / full[0], size[1] / full[1])
        height, width = (max(1, round(n * scale)) for n in full)
        top, left = round((size[0] - height) / 2), round((size[1] - width) / 2)
        out[:] = 0
        out[top : top + height, left : left + width] = _resize(pixels, np.empty((height, width, channels), np.uint8))
        return out
    rows, columns = pixel_span(box[0], box[2], pixels.shape[0]), pixel_span(box[1], box[3], pixels.shape[1])
    return _resize(pixels[rows, columns], out)


def check_image(data: bytes) -> None:
    """Raise `CorruptError` unless `decode_image` can read `data`."""
    _load(data, 1, False, lambda height, width: 8)


def _load(data: bytes, channels: int, exif: bool, shrink: Callable[[int, int], int]) -> Pixels:
    try:
        pixels = None
        if data[:2] == b"\xff\xd8":
            with suppress(ValueError, KeyError):  # Pillow forgives more, and knows every colour space.
                pixels = _load_jpeg(data, channels, exif, shrink)
        return _load_any(data, channels, exif, shrink) if pixels is None else pixels
    except (CorruptError, ImportError, MemoryError):
        raise
    except Exception as error:  # Pillow's readers raise errors of many kinds.
        unknown = type(error).__name__ == "UnidentifiedImageError"
        raise CorruptError(
            "it is not an image file of a known kind" if unknown else f"the image is broken: {error}"
        ) from error


def _load_jpeg(data: bytes, channels: int, exif: bool, shrink: Callable[[int, int], int]) -> Pixels | None:
    import simplejpeg

    height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    if colours not in ("YCbCr", "Gray"):
        return None
    _check_size(height, width)
    turn = _orientation(_open(data)) if exif and _may_have_exif(data) else 1
    factor = shrink(width, height) if turn > 4 else shrink(height, width)
    least = {"min_height": -(-height // factor), "min_width": -(-width // factor)} if factor > 1 else {}
    return _upright(simplejpeg.decode_jpeg(data, "RGB" if channels == 3 else "GRAY", **least), turn)


def _may_have_exif(jpeg: bytes) -> bool:
    """False if the segments lead to the pixels and none is an APP1. It spares most files a look by Pillow."""
    at = 2
    while b"\xff\xc0" <= (marker := jpeg[at : at + 2]) < b"\xff\xff" and marker not in (b"\xff\xe1", b"\xff\xda"):
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4], "big")
    return marker != b"\xff\xda"


def _load_any(data: bytes, channels: int, exif: bool, shrink: Callable[[int, int], int]) -> Pixels:
    from PIL import Image

    image = _open(data)
    _check_size(image.height, image.width)
    image.load()
    turn = _orientation(image) if exif else 1  # After loading, which turns a TIFF by itself and drops its tag.
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to 255, where they need scaling.
        deep = np.asarray(image)
        grey = np.nan_to_num(deep * (255 if image.mode == "F" else 1 / 257)).clip(0, 255).round().astype(np.uint8)
        grey[deep == image.info.get("transparency")] = 255
        image = Image.fromarray(grey)
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "RGB" if channels == 3 else "L"
    pixels = _upright(np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode))), turn)
    shrink(*pixels.shape[:2])
    return pixels


def _open(data: bytes) -> Any:
    from PIL import Image

    Image.init()
    try:
        return Image.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in Image.OPEN])
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise CorruptError(f"the image has more than the limit of {MAX_PIXELS:,} pixels") from None


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise CorruptError(f"the image is {width:,} by {height:,}, more than the limit of {MAX_PIXELS:,} pixels")


def _orientation(image: Any) -> int:
    with suppress(Exception):  # A broken EXIF block does not spoil the image.
        if (turn := image.getexif().get(_ORIENTATION)) in range(1, 9):
            return int(turn)
    return 1


def _upright(pixels: Pixels, turn: int) -> Pixels:
    if turn == 1:
        return pixels
    if turn > 4:
        pixels = pixels.transpose(1, 0, 2)
    return np.ascontiguousarray(pixels[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1])


def _resize(pixels: Pixels, out: Pixels) -> Pixels:
    """Resize with antialiasing."""
    import cv2

    ratios = [pixels.shape[axis] / out.shape[axis] for axis in (1, 0)]
    source: Any = pixels
    if max(ratios) > 2:
        smaller = [min(pixels.shape[axis], out.shape[axis]) for axis in (1, 0)]
        source = cv2.resize(pixels, smaller, interpolation=cv2.INTER_AREA)
    elif max(ratios) > 1:
        # With the interpolation, this blur damps the finest detail as the triangle filter of Pillow does.
        sides = [max(0, 1 - ratio**-2) / 3 for ratio in ratios]
        across, down = (np.array([side, 1 - 2 * side, side], np.float32) for side in sides)
        source = cv2.sepFilter2D(pixels, -1, across, down)
    cv2.resize(source, out.shape[1::-1], out, interpolation=cv2.INTER_LINEAR)
    return out
