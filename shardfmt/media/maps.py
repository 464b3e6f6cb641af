"""Maps: files with numbers for each pixel, of any depth and with any number of bands, such as depth or a spectrum."""

import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import CorruptError, needs_extra
from shardfmt.format.field import format_shape
from shardfmt.media.geometry import check_size
from shardfmt.media.open_image import image_errors, open_image, orientation, save_image, upright

MAX_VALUES = 2**28

_NPY = b"\x93NUMPY"
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH = 24  # Its offset in the file.
_TIFF_BITS = 258  # This and the next are tags.
_TIFF_COLOURS = 262
_TIFF_ORIENTATION = 274
_TIFF_SAMPLES = 277
_TIFF_EXTRA_SAMPLES = 338
_COLOUR_SAMPLES = {2: 3, 5: 4, 6: 3, 8: 3, 9: 3}  # For RGB, CMYK, YCbCr and Lab. Other colour spaces have one.


def decode_map(data: bytes, exif: bool = True) -> NDArray[Any]:
    """The values as stored: height and width, and then the bands if there are several. Raises `CorruptError`."""
    with image_errors():
        if data.startswith(_NPY):
            values = _from_npy(data)
        elif data.startswith(_TIFF):
            values = _from_tiff(data)
        else:
            values = _from_image(data, exif)
    if values.dtype.kind not in "biuf":
        raise CorruptError(f"a map has real numbers, not {values.dtype.name}")
    return values


def encode_map(values: NDArray[Any]) -> bytes:
    """A file that keeps every value: a PNG for one band of 8 or 16 bits, and otherwise an `.npy`."""
    if values.ndim == 2 and values.dtype in (np.uint8, np.uint16):
        return save_image(values, "PNG", compress_level=3)
    np.save(file := io.BytesIO(), np.ascontiguousarray(values))
    return file.getvalue()


def is_deep(data: bytes) -> bool:
    """Whether decoding this image file to 8-bit colours would lose bits, bands or pages. `False` if it is broken."""
    if data.startswith(b"\xff\xd8"):
        return False
    try:
        with image_errors():
            if data.startswith(_TIFF):
                return _is_deep_tiff(data)
            image = open_image(data)
            return bool(image.mode.startswith(("I", "F")) or (image.format == "PNG" and data[_PNG_DEPTH] == 16))
    except CorruptError:
        return False


def is_photograph(data: bytes) -> bool:
    """Whether a deep file is one grey or colour picture that spans its range: 16 bits, or floats from 0 to 1.

    Scaling that to 8 bits loses nothing that shows. Measurements use a small part of the range, or leave it.
    """
    try:
        with image_errors():
            if data.startswith(_TIFF[:2]) and _has_more_bands(_tiff_tags(data)):
                return False
            image = open_image(data)
            if getattr(image, "is_animated", False) or _has_band_as_alpha(image):
                return False
            values = np.nan_to_num(np.asarray(image))
    except CorruptError:
        return False
    white = 1 if image.mode == "F" else 2**16 - 1 if image.mode.startswith("I") else 255
    return bool(values.min() >= 0 and white / 2 <= values.max() <= white)


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) not in (2, 3) or not all(shape):
        raise CorruptError(f"a map has a height, a width and perhaps bands, but its shape is {format_shape(shape)}")
    check_size((shape[0], shape[1]), "the map is")
    if math.prod(shape) > MAX_VALUES:
        raise CorruptError(f"the map has {math.prod(shape):,} values, more than the limit of {MAX_VALUES:,}")


def _from_npy(data: bytes) -> NDArray[Any]:
    file = io.BytesIO(data)
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    check_shape(shape)
    return np.frombuffer(data, dtype, math.prod(shape), file.tell()).reshape(shape, order="F" if is_fortran else "C")


def _from_tiff(data: bytes) -> NDArray[Any]:
    """Samples and pages alike become bands. Previews and transparency masks are passed over."""
    with needs_extra("tiff", "A map in a TIFF file"):
        import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        stacks = [each for each in file.series if not (each.keyframe.is_reduced or each.keyframe.is_mask)]
        places = [(each.axes.index("Y"), each.axes.index("X")) for each in stacks]
        sizes = {(each.shape[y], each.shape[x]) for each, (y, x) in zip(stacks, places, strict=True)}
        if len(sizes) != 1:
            raise CorruptError("the pages of this TIFF differ in size, so they are not the bands of one map")
        (size,) = sizes
        check_shape((*size, sum(each.size for each in stacks) // max(1, math.prod(size))))
        bands = [np.moveaxis(each.asarray(), axes, (0, 1)) for each, axes in zip(stacks, places, strict=True)]
        turn = stacks[0].keyframe.tags.valueof(_TIFF_ORIENTATION, 1)
    values = np.concatenate([each.reshape(*size, -1) for each in bands], axis=2)
    return upright(values[..., 0] if values.shape[2] == 1 else values, int(turn) if turn in range(1, 9) else 1)


def _from_image(data: bytes, exif: bool) -> NDArray[Any]:
    image = open_image(data)
    if image.format == "PNG" and data[_PNG_DEPTH] == 16 and image.mode in ("RGB", "RGBA"):
        values = _from_deep_colour_png(data, image.tile[0][3])
    else:
        values = np.asarray(image) != 0 if image.mode == "1" else np.asarray(image)
    return upright(values, orientation(image) if exif else 1)


def _from_deep_colour_png(data: bytes, layout: str) -> NDArray[Any]:
    """Pillow keeps only the upper byte of each sample. Told that their order is reversed, it keeps the lower."""

    def read_as(other_layout: str) -> NDArray[np.uint8]:
        image = open_image(data)
        (tile,) = image.tile
        image.tile = [tile._replace(args=other_layout) if hasattr(tile, "_replace") else (*tile[:3], other_layout)]
        return np.asarray(image)

    if layout == "LA;16B":
        return read_as("RGBA").view(">u2").astype(np.uint16)
    return read_as(layout).astype(np.uint16) << 8 | read_as(layout.replace("16B", "16L"))


def _tiff_tags(data: bytes) -> Any:
    """Those of the first page. Pillow reads them also from the many TIFFs that it cannot open."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    file = io.BytesIO(data)
    tags = ImageFileDirectory_v2(data[:8])
    file.seek(tags.next)
    tags.load(file)
    return tags


def _has_more_bands(tags: Any) -> bool:
    has_alpha = any(kind in (1, 2) for kind in tags.get(_TIFF_EXTRA_SAMPLES, ()))
    return bool(tags.get(_TIFF_SAMPLES, 1) > _COLOUR_SAMPLES.get(tags.get(_TIFF_COLOURS, 1), 1) + has_alpha)


def _has_band_as_alpha(image: Any) -> bool:
    """Programs often mark the fourth band of a TIFF as alpha. Real alpha leaves much of an image wholly opaque."""
    if image.format != "TIFF" or image.mode != "RGBA":
        return False
    counts = image.getchannel("A").histogram()
    return bool(counts[255] < sum(counts[1:255]) / 20)


def _is_deep_tiff(data: bytes) -> bool:
    if data.startswith(_TIFF[2:]):  # BigTIFF is for scientific data, and not every Pillow reads it.
        return True
    tags = _tiff_tags(data)
    if max(tags.get(_TIFF_BITS, (1,))) > 8 or _has_more_bands(tags):
        return True
    image = open_image(data)
    size = image.size
    if _has_band_as_alpha(image):
        return True
    if image.is_animated:
        image.seek(1)
        return bool(image.size == size)  # A smaller second page is a preview.
    return False
