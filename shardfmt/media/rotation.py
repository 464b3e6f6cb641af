"""Taking the EXIF rotation out of an image file, for targets that were made for the pixels as they lie."""

import io

import numpy as np

from shardfmt.errors import CorruptError
from shardfmt.media.open_image import image_errors, open_image, orientation, upright

_APP1 = b"\xff\xe1"
_SCAN = b"\xff\xda"
_UNDOING = {6: 8, 8: 6}  # The other orientations undo themselves.


def rotation_of(data: bytes) -> int:
    """The EXIF orientation. It is 1 also for what is no image file, or a broken one."""
    try:
        with image_errors():
            return orientation(open_image(data))
    except CorruptError:
        return 1


def without_rotation(data: bytes) -> bytes:
    """A file with the same stored pixels, which asks for no rotation. Nothing of them is lost."""
    from PIL import Image

    turn = rotation_of(data)
    if turn == 1:
        return data
    if data.startswith(b"\xff\xd8") and rotation_of(bare := _without_exif_or_xmp(data)) == 1:
        return bare
    with image_errors():
        image = open_image(data)
        pixels = np.asarray(image)
        if image.format == "TIFF":  # Pillow has turned it.
            pixels = upright(pixels, _UNDOING.get(turn, turn))
        plain = Image.fromarray(pixels, "CMYK") if image.mode == "CMYK" else Image.fromarray(pixels)
        if image.mode == "P":
            plain.putpalette(image.getpalette())
        kept = {"transparency": image.info["transparency"]} if "transparency" in image.info else {}
        plain.save(file := io.BytesIO(), "TIFF" if plain.mode in ("I", "F", "CMYK") else "PNG", **kept)
    return file.getvalue()


def _without_exif_or_xmp(jpeg: bytes) -> bytes:
    kept = [jpeg[:2]]
    at = 2
    while b"\xff\xc0" <= jpeg[at : at + 2] < b"\xff\xff" and jpeg[at : at + 2] != _SCAN:
        end = at + 2 + int.from_bytes(jpeg[at + 2 : at + 4], "big")
        if jpeg[at : at + 2] != _APP1:
            kept.append(jpeg[at:end])
        at = end
    return b"".join([*kept, jpeg[at:]])
