"""Chunks that can be made only once, as a transform's are, but may be needed again."""

import pickle
import threading
from collections.abc import Callable, Iterator
from typing import IO

from shardfmt.convert.sources.source import Chunk
from shardfmt.errors import SchemaError


class Recording:
    """Any number of readers share one run of `live`, whose chunks have rising steps.

    A chunk stays in memory until `forget_before` passes it. After `keep_all`, new chunks go to a temporary file.
    """

    def __init__(self, live: Iterator[Chunk], make_file: Callable[[], IO[bytes]]) -> None:
        self._live = live
        self._make_file = make_file
        self._file: IO[bytes] | None = None
        self._kept: dict[int, tuple[int, Chunk | int]] = {}  # By position: the step, and the chunk or its offset.
        self._first = 0
        self._count = 0
        self._lock = threading.Lock()  # A tokenizer reads ahead on another thread.

    def chunks(self, first_step: int = 0) -> Iterator[Chunk]:
        position = 0
        while True:
            with self._lock:
                position = max(position, self._first)
                is_new = position == self._count
                chunk = None if is_new else self._load(position)
            if is_new:
                chunk = self._record_next()
            if chunk is None:
                return
            position += 1
            if (chunk.step or 0) >= first_step:
                yield chunk
            else:
                self.forget_before(first_step)

    def forget_before(self, step: int) -> None:
        """No reader will ask for an earlier step."""
        with self._lock:
            while self._first < self._count and self._kept[self._first][0] < step:
                del self._kept[self._first]
                self._first += 1

    def keep_all(self) -> None:
        with self._lock:
            self._file = self._file or self._make_file()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _record_next(self) -> Chunk | None:
        chunk = next(self._live, None)
        if chunk is not None:
            with self._lock:
                self._kept[self._count] = (chunk.step or 0, _save(chunk, self._file) if self._file else chunk)
                self._count += 1
        return chunk

    def _load(self, position: int) -> Chunk:
        _, kept = self._kept[position]
        if isinstance(kept, Chunk):
            return kept
        assert self._file is not None
        self._file.seek(kept)
        chunk: Chunk = pickle.load(self._file)  # The file has no name, and holds only what `_save` wrote.
        return chunk


def _save(chunk: Chunk, file: IO[bytes]) -> int:
    offset = file.seek(0, 2)
    places = [chunk.where(row) for row in range(chunk.length)]
    try:
        pickle.dump(chunk._replace(where=places.__getitem__), file, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        raise SchemaError(
            f"{places[0]} or soon after: no type holds one of the values ({error}). "
            "Return numbers, arrays, text or bytes."
        ) from error
    return offset
