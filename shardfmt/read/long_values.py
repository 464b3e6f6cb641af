"""A long stored value as a file, of which only the parts that are read are copied and checked.

A value has one checksum. The first time that it is opened, it is compared with that, block by block and with no copy
of the whole, and the hash of each block is remembered. After that, a block is checked against its own hash whenever it
is read. So every byte that is delivered was hashed in the copy that is delivered, as in a batch.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64, xxh3_64_intdigest

from shardfmt.errors import CorruptError
from shardfmt.read.gather import Gather, Slot
from shardfmt.read.reader import Reader
from shardfmt.read.stored import origins
from shardfmt.storage.local_file import File

_BLOCK = 2**16
_LONG = 16 * _BLOCK  # A shorter value is read whole, which is quicker.
_BLOCKS_AT_ONCE = 4  # They are still in the CPU's cache when they are hashed again.
_MOST_REMEMBERED = 2**26  # Bytes. That is enough for about 400 GB of long values.
_ENTRY_SIZE = 256

Hashes = NDArray[np.uint64]


class BlockFile(io.RawIOBase):
    """C libraries call it, and drop its exceptions. So a read that fails gives nothing, and sets `failure`."""

    def __init__(self, file: File, slot: Slot, hashes: Hashes | None) -> None:
        self._file = file
        self._slot = slot
        self._hashes = hashes
        self._position = 0
        self._block_number = -1
        self._block = b""
        self.failure: Exception | None = None

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._slot.length)[whence])
        return self._position

    def tell(self) -> int:
        return self._position

    def readall(self) -> bytes:
        return self.read(max(0, self._slot.length - self._position)) or b""

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer)
        count = max(0, min(len(out), self._slot.length - self._position))
        done = 0
        try:
            while done < count:
                number, start = divmod(self._position + done, _BLOCK)
                piece = memoryview(self._checked_block(number))[start : start + count - done]
                out[done : done + len(piece)] = piece
                done += len(piece)
        except Exception as error:
            self.failure = error
            return 0
        self._position += count
        return count

    def _checked_block(self, number: int) -> bytes:
        if number != self._block_number:
            start = number * _BLOCK
            block = bytes(self._file.read(self._slot.offset + start, min(_BLOCK, self._slot.length - start)))
            if self._hashes is not None and xxh3_64_intdigest(block) != int(self._hashes[number]):
                raise CorruptError("its stored bytes changed while the data set was open")
            self._block = block
            self._block_number = number
        return self._block


class LongValues:
    """Opens the values of a reader's fields of bytes. Threads may share it: hashing a value twice does no harm."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._hashes: dict[tuple[int, int], Hashes] = {}  # By a value's checksum and length.
        self._remembered = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return LongValues, (self._reader,)

    def open(self, number: int, name: str, length: int) -> BlockFile | io.BytesIO:
        """For a value that is present, and has `length` bytes. Read the file inside `raising_failure`."""
        if length >= _LONG:
            with suppress(CorruptError):  # Reading it whole names the damage, or downloads the shard again.
                file = self._in_blocks(number, name)
                if file is not None:
                    return file
        return io.BytesIO(self._reader.view.record(number, [name], self._reader.verify)[name])

    def _in_blocks(self, number: int, name: str) -> BlockFile | None:
        """`None` for a value that is compressed, or is not on this machine."""
        verify = self._reader.verify
        for stored, numbers, names in origins(self._reader.view, np.array([number], np.int64), [name]):
            shards = stored.at_hand(numbers) if name in names else None
            if shards is None:
                continue
            slot = Gather(shards, numbers, verify).slot(*stored.members([name]))
            if slot is not None:
                file = shards.open(shards.find(int(numbers[0]))[0]).file
                return BlockFile(file, slot, self._block_hashes(file, slot) if verify else None)
        return None

    def _block_hashes(self, file: File, slot: Slot) -> Hashes:
        key = (slot.checksum, slot.length)
        hashes = self._hashes.get(key)
        if hashes is None:
            hashes = _hash_blocks(file, slot)
            # In a shuffle no value is likelier to come again than another, so nothing is gained by replacing one.
            if self._remembered < _MOST_REMEMBERED:
                self._remembered += hashes.nbytes + _ENTRY_SIZE
                self._hashes[key] = hashes
        return hashes


@contextmanager
def raising_failure(file: BlockFile | io.BytesIO) -> Iterator[None]:
    """A read that failed is the cause of whatever else went wrong in the block, and makes its result void."""
    try:
        yield
    finally:
        if isinstance(file, BlockFile) and file.failure is not None:
            raise file.failure


def _hash_blocks(file: File, slot: Slot) -> Hashes:
    whole = xxh3_64()
    hashes = []
    step = _BLOCKS_AT_ONCE * _BLOCK
    room = memoryview(bytearray(step))
    for start in range(0, slot.length, step):
        copy = room[: slot.length - start]
        copy[:] = file.read(slot.offset + start, len(copy))
        whole.update(copy)
        hashes += [xxh3_64_intdigest(copy[at : at + _BLOCK]) for at in range(0, len(copy), _BLOCK)]
    if whole.intdigest() != slot.checksum:
        raise CorruptError("its checksum is wrong")
    return np.array(hashes, np.uint64)
