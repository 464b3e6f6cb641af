"""The limits on an input to `pack`, and reading that takes no memory on a header's claim alone."""

import io
import tarfile
from collections.abc import Iterator
from typing import IO, Any

from shardfmt.errors import InputError, quote
from shardfmt.storage.size import format_size

MAX_LINE = 2**28  # Also an item of a JSON array. text8, a corpus on one line, has 100 million bytes.
MAX_VALUE = 2**32  # A TFRecord record, a file in an archive, or a row of an array.
MAX_FIELDS = 20_000

_PIECE = 2**24


def check_size(size: int, what: str) -> None:
    if size > MAX_VALUE:
        raise InputError(
            f"{what} claims {size:,} bytes, more than the limit of {format_size(MAX_VALUE)}. "
            "The file is damaged, or this must be divided."
        )


def read_up_to(stream: IO[bytes], size: int) -> bytes:
    """`stream.read(size)`, which would take that much memory before it finds how much there is."""
    if size <= _PIECE:
        return stream.read(size)
    data = io.BytesIO()
    while piece := stream.read(min(_PIECE, size - data.tell())):
        data.write(piece)
    return data.getvalue()


def tar_members(archive: tarfile.TarFile, where: object) -> Iterator[tarfile.TarInfo]:
    """Each member, with its size checked. With a negative one, tarfile would go round for ever."""
    while member := archive.next():
        if member.size < 0 or archive.offset < member.offset_data:
            raise EOFError(f"{quote(member.name)} has a negative size")
        check_size(member.size, f"{where}: {quote(member.name)}")
        yield member


class ShortLines(io.RawIOBase):
    """A stream's bytes, until a line passes `MAX_LINE`. It is found before the line is in memory as a whole."""

    def __init__(self, stream: IO[bytes], where: object) -> None:
        self._stream = stream
        self._where = where
        self._length = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._stream.tell()

    def seek(self, offset: int, whence: int = 0) -> int:
        self._length = 0
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        end = data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1
        self._length = len(data) - end if end else self._length + len(data)
        if self._length > MAX_LINE:
            raise InputError(
                f"{self._where}: the line at byte {self.tell() - self._length:,} is longer than the limit of "
                f"{format_size(MAX_LINE)}. Put each record on a line of its own."
            )
        buffer[: len(data)] = data
        return len(data)
