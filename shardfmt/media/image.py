"""One image file to upright 8-bit pixels, through Pillow."""

from typing import Any, NamedTuple

import numpy as np

from shardfmt.errors import CorruptError
from shardfmt.kernel.image_twin import Pixels
from shardfmt.media.geometry import Size
from shardfmt.media.open_image import image_errors, open_image, orientation, reversed_axes, upright

_SMALLEST_SCALE = 8
_LATE_METADATA = (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp")  # A PNG may have these after its pixels.


class Decoded(NamedTuple):
    pixels: Pixels  # Contiguous, with height, width and channels.
    scale: int  # Each stands for this many pixels of the image, along each axis.
    # The last row and column may stand for fewer, and a rotation can put them first. These are the rows and columns
    # that the first ones then lack.
    lacking: tuple[int, int]


class ImageFile:
    """An image whose upright `size` is known, and that can be decoded once. Both raise `CorruptError`."""

    def __init__(self, data: bytes, exif: bool) -> None:
        with image_errors():
            self._image = open_image(data)
            self._turn = 1
            stated = self._image
            if stated.format == "TIFF":  # Pillow turns it while loading, and its versions differ in the size before.
                stated = _loaded(data) if orientation(stated) > 1 else stated
            elif exif and stated.format == "PNG":
                self._turn = orientation(open_image(data)) if any(map(data.__contains__, _LATE_METADATA)) else 1
            elif exif:
                self._turn = orientation(stated)
        self.size: Size = (stated.width, stated.height) if self._turn > 4 else (stated.height, stated.width)

    def decode(self, channels: int, most_scale: int = 1) -> Decoded:
        """A JPEG is reduced by up to `most_scale`, which is 1, 2, 4 or 8. What is transparent is laid on white."""
        image = self._image
        mode = "RGB" if channels == 3 else "L"
        width = image.width
        with image_errors():
            reduced = image.draft(mode, (max(1, width // most_scale), max(1, image.height // most_scale)))
            scale = round(width / reduced[1][2]) if reduced else 1
            image.load()
            image = _with_8_bits(image)
            pixels = upright(
                np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode))), self._turn
            )
        if pixels.shape[:2] != tuple(-(-side // scale) for side in self.size):
            raise CorruptError("the image is broken: it states two sizes")
        down, across = (-side % scale * first for side, first in zip(self.size, reversed_axes(self._turn), strict=True))
        return Decoded(pixels, scale, (down, across))


def _loaded(data: bytes) -> Any:
    image = open_image(data)
    image.load()
    return image


def _with_8_bits(image: Any) -> Any:
    from PIL import Image

    if image.mode.startswith(("I", "F")):  # Pillow would clip these to 255, where they need scaling.
        deep = np.asarray(image)
        grey = np.nan_to_num(deep * (255 if image.mode == "F" else 1 / 257)).clip(0, 255).round().astype(np.uint8)
        grey[deep == image.info.get("transparency")] = 255
        return Image.fromarray(grey)
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def decode_image(data: bytes, *, channels: int = 3, exif: bool = True) -> Pixels:
    """A new array of height, width and channels."""
    return np.array(ImageFile(data, exif).decode(channels).pixels)


def check_image(data: bytes, exif: bool = False) -> Size:
    """The image's size, which is upright with `exif`. Raises `CorruptError` unless `decode_image` can read `data`."""
    file = ImageFile(data, exif)
    file.decode(1, _SMALLEST_SCALE)
    return file.size


def as_grey(pixels: Pixels) -> Pixels:
    """RGB pixels with one channel."""
    from PIL import Image

    return np.array(Image.fromarray(pixels).convert("L"))[..., None]
