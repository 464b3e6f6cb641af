"""Masks: image files whose pixels are ids, which are never scaled, coloured or blended."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import CorruptError
from shardfmt.media.geometry import Size
from shardfmt.media.open_image import image_errors, open_image, orientation, save_image, upright

MOST_COLOURS = 255  # So that the id 255 stays free for a border.

# Their offsets in the file.
_PNG_DEPTH = 24
_PNG_COLOUR_TYPE = 25
_FEW_VALUES = 32


def decode_mask(data: bytes, exif: bool = True) -> NDArray[Any]:
    """The ids as stored, with a height and a width, in some integer dtype. Raises `CorruptError`."""
    with image_errors():
        image = open_image(data)
        most = _highest_sample(image, data)
        ids = np.asarray(image)
        turn = orientation(image) if exif else 1
    if ids.ndim == 3:
        colours = ids[..., : 1 if image.mode in ("LA", "PA") else 3]
        if image.mode not in ("RGB", "RGBA", "LA", "PA") or (most or 0) > 255 or (colours != ids[..., :1]).any():
            raise CorruptError(
                "the mask has colours, not ids. Pack it from files with its field declared as a mask, which makes "
                "each colour a class, or save it as a palette image"
            )
        ids = ids[..., 0]
    if ids.dtype.kind == "f" and not (np.isfinite(ids) & (ids == ids.round())).all():
        raise CorruptError("the mask has values that are not whole numbers")
    if ids.dtype.kind == "b":
        ids = ids != 0  # Pillow stores True as 255.
    elif most not in (None, 255, 65535):
        ids = (ids * (most / (255 if ids.itemsize == 1 else 65535))).round()
    return upright(ids if ids.dtype.kind in "iu" else ids.astype(np.int64), turn)


def looks_like_mask(data: bytes, grey_too: bool) -> bool:
    """Whether an intact image file is a palette or 16-bit one, with few distinct values."""
    if data.startswith((b"\xff\xd8", b"GIF")):  # A JPEG keeps no id, and every GIF has a palette.
        return False
    with image_errors():
        image = open_image(data)
        may_be = image.mode.startswith(("P", "I")) or (grey_too and image.mode in ("L", "1"))
        return bool(may_be and len(np.unique(np.asarray(image))) <= _FEW_VALUES)


def _highest_sample(image: Any, data: bytes) -> Any:
    """For the kinds of file whose samples Pillow stretches to its own range: the highest that a sample can be."""
    if image.format == "PNG" and data[_PNG_COLOUR_TYPE] != 3:
        return 2 ** data[_PNG_DEPTH] - 1
    if image.format == "PPM" and image.tile[0][0].startswith("ppm") and image.mode != "1":
        return image.tile[0][3][-1]
    if image.format == "TIFF" and image.mode in ("L", "RGB", "RGBA"):
        return 2 ** image.tag_v2[258][0] - 1  # BitsPerSample.
    return None


def encode_mask(ids: NDArray[Any]) -> bytes:
    """A file that keeps every id: a PNG of 1, 8 or 16 bits, or for ids outside those a TIFF."""
    if ids.dtype == bool:
        return save_image(ids, "PNG", compress_level=3)
    if ids.min() < 0 or ids.max() > 65535:
        return save_image(ids.astype(np.int32), "TIFF", compression="tiff_adobe_deflate")
    return save_image(ids.astype(np.uint8 if ids.max() < 256 else np.uint16), "PNG")


def colours_in(data: bytes) -> tuple[set[str], bool]:
    """A mask's colours as in "#ff8000", or too many of them; and whether it is an RGB file. Raises `CorruptError`."""
    with image_errors():
        image = open_image(data)
        counted = image.convert("RGB").getcolors(image.width * image.height)[: MOST_COLOURS + 1]
    is_rgb = image.mode in ("RGB", "RGBA") and image.format != "JPEG"
    return {"#" + bytes(colour).hex() for _, colour in counted}, is_rgb


def with_colours_as_ids(data: bytes, colours: Sequence[str]) -> bytes:
    """A palette PNG that looks the same, and in which each pixel's id is the place of its colour."""
    from PIL import Image

    with image_errors():
        image = open_image(data)
        pixels = upright(np.asarray(image.convert("RGBA")), orientation(image))
    numbers = pixels.view(">u4")[..., 0] >> 8
    known = np.array([int(colour[1:], 16) for colour in colours])
    order = known.argsort()
    ids = order[np.searchsorted(known, numbers, sorter=order).clip(max=len(known) - 1)]
    if (known[ids] != numbers).any():
        raise CorruptError(f"the mask has the colour #{numbers[known[ids] != numbers][0]:06x}, which is no class")
    mask = Image.fromarray(ids.astype(np.uint8))
    mask.putpalette(bytes.fromhex("".join(colours).replace("#", "")))
    mask.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def size_mismatch(mask: Size, image: Size, image_name: str, kind: str = "mask") -> CorruptError:
    problem = f"the {kind} is {mask[1]:,} by {mask[0]:,}, but {image_name} is {image[1]:,} by {image[0]:,}"
    if mask == image[::-1]:
        problem += ". If only one of them has an EXIF rotation, load them with exif=False"
    return CorruptError(problem)
