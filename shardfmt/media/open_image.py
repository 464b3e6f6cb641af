"""Opening an image file with Pillow: which kinds are allowed, EXIF rotation, and errors as ours."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import CorruptError
from shardfmt.media.geometry import MAX_PIXELS, check_size

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "PPM", "AVIF", "JPEG2000")  # Not those that run programs.
_ORIENTATION = 0x0112


@contextmanager
def image_errors() -> Iterator[None]:
    """Pillow's readers raise errors of many kinds. Inside the block they become `CorruptError`."""
    from PIL import Image, UnidentifiedImageError  # Slow to import.

    try:
        yield
    except (CorruptError, ImportError, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise CorruptError(f"the image has more than the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError as error:
        raise CorruptError("it is not an image file of a known kind") from error
    except Exception as error:
        raise CorruptError(f"the image is broken: {error}") from error


def open_image(data: bytes) -> Any:
    """A PIL image whose pixels are not decoded yet. Call it inside `image_errors`."""
    from PIL import Image

    Image.init()
    image = Image.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in Image.OPEN])
    check_size((image.height, image.width))
    return image


def save_image(pixels: NDArray[Any], kind: str, **settings: Any) -> bytes:
    from PIL import Image

    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **settings)
    return file.getvalue()


def orientation(image: Any) -> int:
    """The EXIF orientation, from 1 to 8. Loading rotates a TIFF and drops its tag, so ask after loading."""
    with suppress(Exception):  # A broken EXIF block does not spoil the image.
        turn = image.getexif().get(_ORIENTATION)
        if turn in range(1, 9):
            return int(turn)
    return 1


def reversed_axes(turn: int) -> tuple[bool, bool]:
    """Whether an orientation reverses the rows and the columns, after any transposing."""
    return turn in (3, 4, 7, 8), turn in (2, 3, 6, 7)


def upright(pixels: NDArray[Any], turn: int) -> NDArray[Any]:
    if turn == 1:
        return pixels
    rows, columns = (-1 if is_reversed else 1 for is_reversed in reversed_axes(turn))
    return np.ascontiguousarray((pixels.swapaxes(0, 1) if turn > 4 else pixels)[::rows, ::columns])
