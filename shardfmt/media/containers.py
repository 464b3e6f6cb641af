"""Opening MP4, QuickTime, Matroska, WebM and AVI files with PyAV, which is imported only when it is first needed."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shardfmt.errors import CorruptError, needs_extra

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi")

_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip", b"pnot", b"styp")
_EBML = b"\x1a\x45\xdf\xa3"
_SEGMENT = b"\x18\x53\x80\x67"


def container_of(data: bytes) -> str | None:
    """FFmpeg's name for it. It is never left to guess, for it also knows playlists, which name other files and URLs."""
    if data[4:8] in _FIRST_BOXES:
        return "mov"
    if data.startswith(_EBML):
        return "matroska"
    return "avi" if data.startswith(b"RIFF") and data[8:12] == b"AVI " else None


@contextmanager
def opened_container(data: bytes, purpose: str, kind: str | None = None) -> Iterator[Any]:
    """Inside the block, FFmpeg's errors become `CorruptError`. Nothing outlives it, so forking is safe."""
    with needs_extra("video", purpose):
        import av

    kind = kind or container_of(data)
    if kind is None:
        raise CorruptError("it is not an MP4, MOV, WebM, MKV or AVI file")
    try:
        with av.open(_Reader(data), "r", kind, metadata_errors="ignore") as container:
            yield container
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        raise CorruptError(f"the file is broken (FFmpeg says: {error.strerror})") from error


class _Reader(io.RawIOBase):
    """`BytesIO` would copy a subclass of bytes, and would raise for a position that a damaged file asks for."""

    def __init__(self, data: bytes) -> None:
        self._view = memoryview(data)
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        piece = self._view[self._position :][: size if size >= 0 else None]
        self._position += len(piece)
        return bytes(piece)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._view))[whence]
        if position < 0:
            return -1
        self._position = position
        return position


def is_cut_short(data: bytes) -> bool:
    """Whether the file ends before its own headers say. FFmpeg would read what is there, and report nothing."""
    kind = container_of(data)
    if kind == "matroska":
        start = data.find(_SEGMENT, 0, 4096) + len(_SEGMENT)
        width = 9 - data[start].bit_length() if len(_SEGMENT) <= start < len(data) else 9
        unknown = 2 ** (7 * width) - 1  # A recording that was streamed.
        size = int.from_bytes(data[start : start + width], "big") & unknown
        return width <= 8 and size != unknown and start + width + size > len(data)
    at = 0
    while at + 8 <= len(data):
        if kind == "avi":
            size = int.from_bytes(data[at + 4 : at + 8], "little") + 8
            if data[at : at + 4] != b"RIFF" or size >= 2**32:
                return False
        else:
            size = int.from_bytes(data[at : at + 4], "big")
            size = int.from_bytes(data[at + 8 : at + 16], "big") if size == 1 else size
            if size < 8 or data[at + 4 : at + 8] not in (*_FIRST_BOXES, b"moof", b"uuid", b"sidx", b"meta"):
                return False  # It runs to the end, or is a maker's own trailer.
        at += size
    return at > len(data)
