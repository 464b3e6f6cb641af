"""Input images: detecting them, and reading the files that a table names."""

import errno
import io
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from unicodedata import normalize

import numpy as np

from shardfmt.arguments import option
from shardfmt.convert.input_files import contents, exists, is_inside, read_file
from shardfmt.convert.sources.source import CallersFolder
from shardfmt.errors import listing
from shardfmt.media.audio import SOUND_SUFFIXES
from shardfmt.media.containers import VIDEO_SUFFIXES
from shardfmt.storage.location import Location, is_url

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".avif"}
MORE_SUFFIXES = {".mpo", ".jp2", ".j2k", ".jpx", ".pbm", ".pnm", ".apng"}  # In a tar these have always been bytes.

_MORE_MAGIC = re.compile(rb"\0\0\0\x0cjP  \r\n|\xff\x4f\xff\x51|P[4-6]\s(#.*\s)*\d+\s\d+\s")
_MAGIC = re.compile(
    rb"\xff\xd8\xff[\xc0-\xfe]|\x89PNG\r\n|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0..\0\0|II\*\0|MM\0\*|....ftypavif", re.S
)


def is_image(data: bytes) -> bool:
    return bool(_MAGIC.match(data) or _MORE_MAGIC.match(data))


def mostly_images(values: Sequence[bytes]) -> bool:
    """A majority decides, because raw bytes may start like an image by chance, and a broken image may not."""
    return 2 * sum(map(bool, map(_MAGIC.match, values))) >= max(1, sum(map(bool, values)))


def listed_path(name: str, table_folder: Location, root: Location | None) -> Location:
    """Where a name in a table leads: from `root`, but from the table's folder if it climbs out of `root`."""
    if root is None:
        return table_folder / name
    climbs_out = ".." in name and not is_inside(root / name.replace("\\", "/"), root)
    return (table_folder if climbs_out else root) / name


class ListedFiles:
    """Reads the files that a table names, perhaps with Windows's separators, or without their extension."""

    def __init__(self) -> None:
        self._stems: dict[str, dict[str, list[str]]] = {}  # By folder, the files of each stem.

    def read(self, name: str, table_folder: Location, root: Location | None, meaning: str | None) -> bytes:
        """Only a file under `root`, or with no `root` under the table's folder, is read."""
        if is_url(name.replace("\\", "/")):  # A table must not choose the hosts that are sent this user's credentials.
            raise FileNotFoundError(
                errno.ENOENT, f"a table must list paths relative to {option('root')}, which may be a URL"
            )
        path = listed_path(name, table_folder, root)
        if "\\" in name and not exists(path):
            name = name.replace("\\", "/")
            path = listed_path(name, table_folder, root)
        allowed = root or table_folder
        if not isinstance(allowed, CallersFolder) and not is_inside(path, allowed):
            raise PermissionError(
                errno.EACCES, f"it is outside that folder. To allow it, pass a {option('root')} that holds it"
            )
        try:
            return read_file(path)
        except FileNotFoundError:
            for form in ("NFC", "NFD"):  # macOS stores accents as separate characters.
                other = listed_path(normalize(form, name), table_folder, root)
                if not name.isascii() and exists(other):
                    return read_file(other)
            suffixes = {"audio": SOUND_SUFFIXES, "video": VIDEO_SUFFIXES}.get(
                meaning or "", (*SUFFIXES, *MORE_SUFFIXES)
            )
            if not (meaning and (found := [n for n in self._with_stem(path) if n.lower().endswith(suffixes)])):
                raise
        if len(found) > 1:
            raise ValueError(f"it could be any of {listing(sorted(found))}")
        return read_file(path.parent / found[0])

    def _with_stem(self, path: Location) -> list[str]:
        key = str(path.parent)
        if key not in self._stems:
            stems: dict[str, list[str]] = {}
            with suppress(OSError):
                for name in contents(path.parent if key else Location(".")):
                    stems.setdefault(os.path.splitext(name)[0], []).append(name)
            self._stems[key] = stems
        return self._stems[key].get(path.name, [])


def out_of_range(data: bytes) -> str | None:
    """For an image of floats or 32-bit integers: what decoding it to 8 bits will lose, if anything."""
    if not data.startswith((b"II", b"MM", b"Pf")):
        return None
    from PIL import Image

    with Image.open(io.BytesIO(data)) as image:
        most = {"F": 1, "I": 2**16 - 1, "I;16S": 2**16 - 1}.get(image.mode)
        if most is None:
            return None
        values = np.nan_to_num(np.asarray(image))
    low = values.min()
    high = values.max()
    return (
        f"its values run from {low:g} to {high:g}, out of the range 0 to {most:,}" if low < 0 or high > most else None
    )


def encode(image: Any) -> bytes:
    """A PIL image as a file's bytes, without loss."""
    buffer = io.BytesIO()
    if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        image.save(buffer, "PNG", compress_level=3, exif=image.info.get("exif"))
    else:
        image.save(buffer, "TIFF")
    return buffer.getvalue()
