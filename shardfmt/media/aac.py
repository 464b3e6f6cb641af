"""Sound that libsndfile cannot read, through PyAV: AAC files, and the first sound track of a container."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import CorruptError
from shardfmt.media.audio_files import is_adts
from shardfmt.media.containers import container_of, is_cut_short, opened_container

_EQUAL_PACKETS = ("aac", "alac")  # Codecs whose packets all have one number of samples, except the last.
_RUN_UP = 16  # Packets that are decoded before the wanted ones. AAC needs one, and HE-AAC its next header.


class Piece(NamedTuple):
    samples: NDArray[np.float32]  # [channels, samples]
    rate: int


def needs_pyav(data: bytes) -> bool:
    return not data.startswith((b"OggS", b"fLaC")) and (container_of(data) is not None or is_adts(data))


@contextmanager
def opened_track(data: bytes) -> Iterator["Track"]:
    kind = "aac" if is_adts(data) else None
    with opened_container(data, "AAC or M4A audio", kind) as container:
        if kind is None and is_cut_short(data):
            raise CorruptError("the audio file is cut short")
        if not container.streams.audio or container.streams.audio[0].codec_context is None:
            raise CorruptError("the file has no sound that can be decoded")
        yield Track(container, data)


class Track:
    """Samples are counted in packets, because a file's times may have gaps. Use it for one pass, or for seeking."""

    def __init__(self, container: Any, data: bytes) -> None:
        self._file_bytes = data
        stream = container.streams.audio[0]
        self._decoder = stream.codec_context
        self._decoder.thread_count = 1
        self._unread = (packet for packet in container.demux(stream) if packet.size)
        self._packets: list[Any] = []
        self._packet_size = 0  # In samples, as is the next.
        self._skipped = 0  # The encoder's delay, which the file says to leave out.
        self.is_lossy = not self._decoder.codec.lossless
        self.rate = 0
        self.length = 0

    def pieces(self) -> Iterator[Piece]:
        """All of the sound. There is at least one."""
        pieces = self._decoded(chain(self._unread, [None]))
        first = next(pieces, None)
        if first is None:
            raise CorruptError("the file has no sound that can be decoded")
        return chain([first], pieces)

    def prepare_seeking(self) -> bool:
        """Finds `rate` and `length`, if the packets are regular enough for `read`."""
        if self._decoder.codec.canonical_name not in _EQUAL_PACKETS:
            return False
        packets = self._packets = list(self._unread)
        if len(packets) <= 2 * _RUN_UP or len({packet.duration for packet in packets[1:-1]}) > 1:
            return False
        if any(packet.is_discard for packet in packets[_RUN_UP // 2 :]):
            return False
        first = list(self._decoded(packets[:_RUN_UP]))
        last = list(self._decoded(packets[-2:]))
        if not first or len(last) != 2 or first[-1].samples.shape != last[0].samples.shape:
            return False
        self.rate = first[-1].rate
        self._packet_size = first[-1].samples.shape[1]
        self._skipped = _RUN_UP * self._packet_size - sum(piece.samples.shape[1] for piece in first)
        self.length = (len(packets) - 1) * self._packet_size + last[1].samples.shape[1] - self._skipped
        return True

    def read(self, start: int, stop: int) -> NDArray[np.float32]:
        """After `prepare_seeking`. Threads may call it, also when the track is closed."""
        first = (start + self._skipped) // self._packet_size - _RUN_UP
        first = first if first >= _RUN_UP else 0
        end = -(-(stop + self._skipped) // self._packet_size)
        with opened_track(self._file_bytes) as fresh:  # What a decoder has seen before would change the result.
            pieces = list(fresh._decoded(self._packets[first:end]))
        if len({(piece.rate, len(piece.samples)) for piece in pieces}) != 1:
            raise CorruptError("the sound's rate or channels change within the file. Convert it to FLAC")
        reached = first * self._packet_size - self._skipped if first else 0
        return np.concatenate([piece.samples for piece in pieces], axis=1)[:, start - reached : stop - reached]

    def _decoded(self, packets: Iterable[Any]) -> Iterator[Piece]:
        for packet in packets:
            if packet is not None and packet.is_corrupt:
                raise CorruptError("the audio file is cut short")
            for frame in self._decoder.decode(packet):
                yield Piece(_as_floats(frame), frame.sample_rate)


def _as_floats(frame: Any) -> NDArray[np.float32]:
    values = frame.to_ndarray()
    if not frame.format.is_planar:
        values = values.reshape(frame.samples, -1).T
    samples: NDArray[np.float32] = values.astype(np.float32)
    if values.dtype.kind in "iu":
        samples /= 2 ** (8 * values.itemsize - 1)
        samples -= values.dtype.kind == "u"
    return samples
