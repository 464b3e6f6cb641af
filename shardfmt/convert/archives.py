"""A zip or tar file, read as a folder without unpacking it."""

import io
import posixpath
import tarfile
import threading
import zipfile
from contextlib import suppress
from typing import IO, Any, cast

from shardfmt.convert.limits import tar_members
from shardfmt.errors import InputError, NotFoundError, quote
from shardfmt.storage.location import Location

_IS_UTF8 = 0x800  # A flag of a file in a zip.


def _zip_name(member: zipfile.ZipInfo) -> str:
    """macOS and Linux write names as UTF-8 without saying so, and zipfile then takes them for code page 437."""
    if not member.flag_bits & _IS_UTF8:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


class Archive:
    """Threads may share it. `stream` must stay open."""

    def __init__(self, path: Location, stream: IO[bytes], is_zip: bool) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._file = cast(Any, zipfile.ZipFile(stream) if is_zip else tarfile.TarFile(fileobj=stream))
        if is_zip:
            members = [(_zip_name(m).replace("\\", "/"), m) for m in self._file.infolist()]
        else:
            members = [(m.name + "/" * m.isdir(), m) for m in tar_members(self._file, path)]
            stream.seek(self._file.offset)
            if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile treats a bad header as the end.
                raise EOFError("the tar ends early")
        self.files: dict[str, Any] = {}
        self.folders: dict[str, dict[str, bool]] = {"": {}}  # The names in each, and whether each is a folder.
        for name, member in members:
            if "\0" in name:
                raise InputError(f"{path}: the archive is damaged: {quote(name)} is not a file name. Copy it again.")
            parts = [part for part in name.split("/") if part not in ("", ".")]
            for depth, part in enumerate(parts):
                is_folder = depth < len(parts) - 1 or name.endswith("/")
                self.folders.setdefault("/".join(parts[:depth]), {})[part] = is_folder
            if name.endswith("/"):
                self.folders.setdefault("/".join(parts), {})
            elif self.files.setdefault("/".join(parts), member) is not member:
                raise InputError(f"{path}: it has two files named {quote(name)}. Make the archive again.")

    def open(self, name: str) -> IO[bytes]:
        if name not in self.files:
            raise NotFoundError(f"{self.path / name}: No such file.")
        try:
            if isinstance(self._file, zipfile.ZipFile):
                return self._file.open(self.files[name])
            with self._lock:
                return io.BytesIO(self._file.extractfile(self.files[name]).read())
        except (RuntimeError, KeyError, AttributeError) as error:  # A password, an unknown method, or a broken link.
            raise InputError(f"{self.path / name}: cannot read it ({error}). Unpack the archive first.") from None
        except (zipfile.BadZipFile, tarfile.TarError, ValueError, OverflowError) as error:
            raise InputError(f"{self.path / name}: the archive is damaged ({error}). Copy it again.") from None


class InArchive(Location):
    """An archive's own path, or one beneath it, such as `photos.zip/cat/1.jpg`."""

    def __init__(self, archive: Archive) -> None:
        vars(self).update(vars(archive.path))
        self.archive = archive

    @property
    def inner(self) -> str:
        return posixpath.normpath("/" + str(self).removeprefix(str(self.archive.path)).replace("\\", "/")).lstrip("/")
