"""Making an image smaller for storage. Pillow resizes, so the kernel makes no difference."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.kernel.image_twin import WINDOW
from shardfmt.media.geometry import Framing, Size, reductions
from shardfmt.media.image import ImageFile, decode_image
from shardfmt.media.open_image import save_image

_JPEG_QUALITY = 90


class Shrunk(NamedTuple):
    image: Any  # A file's bytes, or RGB pixels.
    before: Size  # Of the upright image.
    after: Size


def shrunk_size(size: Size, side: int | None) -> Size:
    """`size`, scaled to a shorter side of at most `side`."""
    scale = side / min(size) if side and side < min(size) else 1
    return round(size[0] * scale), round(size[1] * scale)


def shrink_pixels(pixels: NDArray[np.uint8], side: int | None) -> Shrunk:
    """The pixels, with the channels that they have, and their shorter side at most `side`."""
    from PIL import Image

    before = pixels.shape[0], pixels.shape[1]
    after = shrunk_size(before, side)
    if after == before:
        return Shrunk(pixels, before, before)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    resized = np.asarray(image.resize(after[::-1], Image.Resampling.BICUBIC))
    return Shrunk(resized.reshape(*after, *pixels.shape[2:]), before, after)


def shrink_image(data: bytes, side: int | None, decoded: bool = False) -> Shrunk:
    """The upright image with its shorter side at most `side`: as pixels if `decoded`, and otherwise as a file.

    A file that is small enough is kept as it is. A JPEG stays one, and others become PNGs. Raises `CorruptError`.
    """
    shrunk = shrink_pixels(decode_image(data), side)
    if decoded:
        return shrunk
    if shrunk.after == shrunk.before:
        return shrunk._replace(image=data)
    if data.startswith(b"\xff\xd8"):
        return shrunk._replace(image=save_image(shrunk.image, "JPEG", quality=_JPEG_QUALITY))
    return shrunk._replace(image=save_image(shrunk.image, "PNG", compress_level=3))


def central_pixels(data: bytes, size: Size) -> NDArray[np.uint8]:
    """The largest central crop of an image file, resized to `size`. Raises `CorruptError`."""
    from PIL import Image

    file = ImageFile(data, exif=True)
    frame = Framing(size).frame(file.size)
    pixels, scale, (down, across) = file.decode(3, int(reductions(frame[None])[0]))
    left, top, right, bottom = ((frame[WINDOW] + [across, down, across, down]) / scale).tolist()
    return np.array(Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BILINEAR, (left, top, right, bottom)))
