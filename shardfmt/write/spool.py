"""Values that wait to be written: in memory while they are few, and then in a temporary file."""

import os
import pickle
import tempfile
import threading
import weakref
from typing import Any

_IN_MEMORY = 2**22


class Spool:
    """Threads may share it. The file is made in `folder`, or else in the system's folder for such files."""

    def __init__(self, folder: str | None = None) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()
        self.size = 0
        self.close = weakref.finalize(self, self._file.close)

    def put(self, value: Any) -> int:
        """Keep a copy, and return its ticket."""
        with self._lock:
            ticket = self._file.seek(0, os.SEEK_END)
            pickle.dump(value, self._file, protocol=5)
            self._file.flush()  # A full disk shows here, and not in `get`.
            self.size = self._file.tell()
        return ticket

    def get(self, ticket: int) -> Any:
        with self._lock:
            self._file.seek(ticket)
            return pickle.load(self._file)
