"""Moving the files of a folder into and out of the page cache."""

import os
from collections.abc import Iterator
from pathlib import Path


def files(folder: Path) -> Iterator[int]:
    """A descriptor for each file in turn."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            yield file.fileno()


def stream(folder: Path, piece: int = 2**20) -> None:
    """Read each file from start to end, `piece` bytes at a time."""
    buffers = [bytearray(piece)]
    for file in files(folder):
        while os.readv(file, buffers):
            pass


def sync(folder: Path) -> None:
    for file in files(folder):
        os.fsync(file)


def evict(folder: Path) -> None:
    """Linux keeps the pages that a process has mapped, and those not yet written to disk."""
    for file in files(folder):
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
