"""Images to upright 8-bit pixels, and those to their place in a batch.

Everyday JPEGs go through libjpeg-turbo, and everything else through Pillow. The kernel resizes. All three release the
GIL.
"""

from collections.abc import Callable
from contextlib import suppress
from random import random as _random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.errors import CorruptError
from shardfmt.kernel import twin
from shardfmt.media.geometry import Framing, Geometry, Size, Window
from shardfmt.media.jpeg import load_jpeg
from shardfmt.media.open_image import image_errors, open_image, orientation, upright

Pixels = NDArray[np.uint8]
Levels = NDArray[np.float32]  # A row of factors and a row of offsets, with a column for each channel.
Choose = Callable[[Size], Geometry]  # Gives the geometry for an upright image of this size.


class Loaded(NamedTuple):
    """`pixels` may be at a reduced scale, which `window` is at too, and may lack rows below the window."""

    pixels: Pixels
    geometry: Geometry
    window: Window

    def render(
        self, levels: Levels | None = None, out: NDArray[Any] | None = None, resize: Any = kernel.resize
    ) -> NDArray[Any]:
        """The image under its geometry, written to `out` if that is given. Padding is black before `levels` apply."""
        pixels = self.pixels
        geometry = self.geometry
        if out is None:
            is_whole = geometry.window == (0, 0, *geometry.inner[::-1]) and geometry.size == geometry.source
            if is_whole and geometry.inner == geometry.size and levels is None and not geometry.flip:
                return np.require(pixels, requirements=["C", "W"])
            out = np.empty((*geometry.size, pixels.shape[2]), np.uint8 if levels is None else np.float32)
        if geometry.inner == geometry.size:
            resize((pixels, pixels.shape, self.window, geometry.flip, levels, out, geometry.size))
        else:
            inner = np.empty((*geometry.inner, pixels.shape[2]), out.dtype)
            resize((pixels, pixels.shape, self.window, geometry.flip, levels, inner, geometry.inner))
            out[0] = 0 if levels is None else levels[1]
            out[1:] = out[0]
            out[geometry.region] = inner
        return out


def load_image(value: bytes | Pixels, channels: int, exif: bool, choose: Choose) -> Loaded:
    """From an image file, or from stored pixels. What is transparent is laid on white.

    Raises `CorruptError` for a file that is broken, cut short or larger than `MAX_PIXELS`.
    """
    if isinstance(value, np.ndarray):
        if not value.size:
            raise CorruptError("the image has no pixels")
        pixels = with_channels(value, channels)
    else:
        if value[:2] == b"\xff\xd8":
            with suppress(ValueError, KeyError):  # Pillow forgives more, and knows every colour space.
                if loaded := load_jpeg(value, channels, exif, choose):
                    return Loaded(*loaded)
        pixels = _load_any(value, channels, exif)
    geometry = choose(pixels.shape[:2])
    return Loaded(pixels, geometry, geometry.window)


def decode_image(
    data: bytes,
    *,
    size: Size | None = None,
    resize: str = "crop",
    channels: int = 3,
    exif: bool = True,
    random: Callable[[], float] = _random,
) -> Pixels:
    """A new array of height, width and channels. Pillow resizes it to `size`, so it is the same with either kernel."""
    loaded = load_image(data, channels, exif, lambda source: Framing(size, resize).choose(source, random))
    return loaded.render(resize=twin.resize)


def check_image(data: bytes, exif: bool = False) -> Size:
    """The image's size, which is upright with `exif`. Raises `CorruptError` unless `decode_image` can read `data`."""
    return load_image(data, 1, exif, Framing((1, 1), "stretch").choose).geometry.source


def with_channels(pixels: Pixels, channels: int) -> Pixels:
    """Stored pixels as a contiguous array with 1 or 3 channels."""
    if pixels.ndim == 3 and pixels.shape[2] == channels:
        return np.ascontiguousarray(pixels)
    if pixels.ndim == 2 or channels == 3:
        return np.dstack([pixels] * channels)
    from PIL import Image

    return np.array(Image.fromarray(pixels).convert("L"))[..., None]


def _load_any(data: bytes, channels: int, exif: bool) -> Pixels:
    from PIL import Image

    with image_errors():
        image = open_image(data)
        image.load()
        turn = orientation(image) if exif else 1
        if image.mode.startswith(("I", "F")):  # Pillow would clip these to 255, where they need scaling.
            deep = np.asarray(image)
            grey = np.nan_to_num(deep * (255 if image.mode == "F" else 1 / 257)).clip(0, 255).round().astype(np.uint8)
            grey[deep == image.info.get("transparency")] = 255
            image = Image.fromarray(grey)
        elif image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        mode = "RGB" if channels == 3 else "L"
        return upright(np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode))), turn)
