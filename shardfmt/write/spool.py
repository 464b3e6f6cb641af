"""Values that wait to be written: in memory while they are few, and then in a temporary file."""

import errno
import os
import pickle
import tempfile
import threading
import weakref
from typing import Any

from shardfmt.format.layout import WORD, round_up
from shardfmt.storage import buffers

_IN_MEMORY = 2**22
_LARGEST_JOINED = 2**24  # One write is quicker than many, but a large value is not copied for that.


class Spool:
    """Threads may share it. The file is made in `folder`, or else in the system's folder for such files.

    A value's arrays lie behind its pickle, so that one read gets them all, and they need no copy after that.
    """

    def __init__(self, folder: str | None = None) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()
        self._part_sizes: dict[int, list[int]] = {}  # By ticket.
        self.size = 0
        self.close = weakref.finalize(self, self._file.close)

    def put(self, value: Any) -> int:
        """Keep a copy, and return its ticket."""
        arrays: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
        parts: list[bytes | memoryview] = [pickled, *(array.raw() for array in arrays)]
        sizes = list(map(len, parts))
        aligned = [each for part in parts for each in (part, bytes(-len(part) % WORD))]
        if sum(sizes) <= _LARGEST_JOINED:
            aligned = [b"".join(aligned)]
        with self._lock:
            ticket = self._file.seek(0, os.SEEK_END)
            for part in aligned:
                self._file.write(part)
            self._file.flush()  # A full disk shows here, and not in `get`.
            self._part_sizes[ticket] = sizes
            self.size = ticket + sum(map(len, aligned))
        return ticket

    def get(self, ticket: int) -> Any:
        sizes = self._part_sizes[ticket]
        data = buffers.scratch(sum(round_up(size, WORD) for size in sizes)).data
        with self._lock:
            self._file.seek(ticket)
            if self._file.readinto(data) != len(data):
                raise OSError(errno.EIO, "A temporary file has lost its end")
        parts = []
        start = 0
        for size in sizes:
            parts.append(data[start : start + size])
            start += round_up(size, WORD)
        return pickle.loads(parts[0], buffers=parts[1:])
