"""Input images: detecting them, reading the files that a table names, checking and resizing."""

import errno
import io
import re
from collections.abc import Sequence
from typing import Any

from shardfmt.convert.files import exists, read_file
from shardfmt.convert.settings import PackSettings
from shardfmt.media.image import check_image, decode_image
from shardfmt.options import option
from shardfmt.storage.location import Location, is_url

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".avif"}

_MAGIC = re.compile(
    rb"\xff\xd8\xff[\xc0-\xfe]|\x89PNG\r\n|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0..\0\0|II\*\0|MM\0\*|....ftypavif", re.S
)
_JPEG_QUALITY = 90


def is_image(data: bytes) -> bool:
    return bool(_MAGIC.match(data))


def mostly_images(values: Sequence[bytes]) -> bool:
    """A majority decides, because raw bytes may start like an image by chance, and a broken image may not."""
    return 2 * sum(map(is_image, values)) >= max(1, sum(map(bool, values)))


def read_listed(name: str, folder: Location) -> bytes:
    """The file that a table names, perhaps with Windows's separators."""
    if is_url(name.replace("\\", "/")):  # A table must not choose the hosts that are sent this user's credentials.
        raise FileNotFoundError(
            errno.ENOENT, f"a table must list paths relative to {option('root')}, which may be a URL"
        )
    path = folder / name
    if "\\" in name and not exists(path):
        path = folder / name.replace("\\", "/")
    return read_file(path)


def prepare(data: bytes, options: PackSettings) -> Any:
    """What to store for an image file. Raises `CorruptError` if it is broken."""
    if options.pixels:
        return decode_image(data, size=options.pixels)
    if not options.resize:
        check_image(data)
        return data
    from PIL import Image

    image = Image.fromarray(decode_image(data))
    scale = options.resize / min(image.size)
    if scale >= 1:
        return data
    image = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BICUBIC)
    return encode(image, "JPEG" if data.startswith(b"\xff\xd8") else "PNG")


def encode(image: Any, kind: str | None = None) -> bytes:
    """A PIL image as a file's bytes: without loss, unless `kind` says otherwise."""
    kind = kind or ("PNG" if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16") else "TIFF")
    buffer = io.BytesIO()
    settings = {"JPEG": {"quality": _JPEG_QUALITY}, "PNG": {"compress_level": 3, "exif": image.info.get("exif")}}
    image.save(buffer, kind, **settings.get(kind, {}))
    return buffer.getvalue()
