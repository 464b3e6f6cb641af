"""Everyday JPEGs through libjpeg-turbo, decoding only what a geometry needs: a reduced scale, and no rows below it."""

import math
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from shardfmt.media.geometry import Geometry, Size, Window, check_size
from shardfmt.media.open_image import image_errors, open_image, orientation, reversed_axes, upright

# Markers.
_BASELINE = b"\xff\xc0"
_APP1 = b"\xff\xe1"
_SCAN = b"\xff\xda"
_END = b"\xff\xd9"
_HEIGHT = 5  # Its offset in a frame's header.


def load_jpeg(
    data: bytes, channels: int, exif: bool, choose: Callable[[Size], Geometry]
) -> tuple[NDArray[Any], Geometry, Window] | None:
    """The upright pixels, their geometry, and its window at their scale; or `None` for a rare colour space.

    Raises `ValueError` or `KeyError` for a file that is broken or unusual.
    """
    import simplejpeg

    height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    if colours not in ("YCbCr", "Gray"):
        return None
    check_size((height, width))
    turn = 1
    segments = _segments(data)
    if exif and (_APP1 in segments or _SCAN not in segments):  # This spares most files a look by Pillow.
        with image_errors():
            turn = orientation(open_image(data))
    geometry = choose((width, height) if turn > 4 else (height, width))
    factor = geometry.reduction
    (left, top, right, bottom) = geometry.window
    settings: dict[str, Any] = {}
    # The resize looks this far below the window, and the decoder's smoothing of colours a little further.
    rows = math.ceil((bottom + (bottom - top) / geometry.inner[0]) / factor + 4) * factor
    if rows < height and turn == 1 and _BASELINE in segments and data.endswith(_END):
        # The decoder stops at the height in the header, and warns of what is left. The file's end shows it is not cut.
        at = segments[_BASELINE] + _HEIGHT
        height = rows
        settings["strict"] = False
        data = b"".join([data[:at], rows.to_bytes(2, "big"), memoryview(data)[at + 2 :]])
    if factor > 1:
        settings |= {"min_height": -(-height // factor), "min_width": -(-width // factor)}
    pixels = upright(simplejpeg.decode_jpeg(data, "RGB" if channels == 3 else "GRAY", **settings), turn)
    # At a reduced scale the last row and column may stand for fewer pixels, and a rotation can put them first.
    down, across = (-side % factor * first for side, first in zip(geometry.source, reversed_axes(turn), strict=True))
    window = (left + across) / factor, (top + down) / factor, (right + across) / factor, (bottom + down) / factor
    return pixels, geometry, window


def _segments(data: bytes) -> dict[bytes, int]:
    """The offset of each kind of segment, up to the first scan or the first byte that is out of place."""
    found = dict[bytes, int]()
    at = 2
    while _SCAN not in found and b"\xff\xc0" <= (marker := data[at : at + 2]) < b"\xff\xff":
        found[marker] = at
        at = at + 2 + int.from_bytes(data[at + 2 : at + 4], "big")
    return found
