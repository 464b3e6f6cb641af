"""A stored video: the file as it is, followed by an index of its frames. See "A video" in `spec/format.md`."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from shardfmt.format.canonical import Malformed

MAX_FRAMES = 2**20

_HEADER_WORDS = 8
_MAGIC = b"SFVIDEO1"


@dataclass(frozen=True, eq=False)
class FrameIndex:
    """Frames are numbered from 0, in the order in which a decode from the start gives them."""

    height: int  # As decoded, before any turn.
    width: int
    quarter_turns: int  # Counterclockwise, to make a frame upright.
    tick: Fraction  # Seconds.
    has_own_times: bool  # Each packet has the stamp of the one frame that it holds, and these rise.
    stamps: NDArray[np.int64]  # What the decoder gives with each frame, in ticks.
    times: NDArray[np.int64]  # When each is shown, in ticks from the first, and then when the last ends.
    key_frames: NDArray[np.int64]  # Decoding can start at these. The first is 0.

    def __len__(self) -> int:
        return len(self.stamps)

    @property
    def size(self) -> tuple[int, int]:
        """The upright height and width."""
        return (self.width, self.height) if self.quarter_turns % 2 else (self.height, self.width)

    @property
    def seconds(self) -> float:
        return float(int(self.times[-1]) * self.tick)


class VideoFile(bytes):
    """The bytes of a video file. A data set gives them with their `frames`, so that they need not be scanned again."""

    frames: FrameIndex

    @classmethod
    def of(cls, data: bytes | memoryview, frames: FrameIndex) -> "VideoFile":
        file = cls(data)
        file.frames = frames
        return file


def encode(file: VideoFile) -> bytes:
    index = file.frames
    facts = [index.height, index.width, index.quarter_turns, *index.tick.as_integer_ratio(), index.has_own_times]
    words = np.concatenate([index.stamps, index.times, index.key_frames, facts, [len(index), len(index.key_frames)]])
    return b"".join([file, words.astype("<i8").tobytes(), _MAGIC])


def decode(stored: bytes | memoryview) -> VideoFile:
    """Raises `Malformed`."""
    end = len(stored) - len(_MAGIC) - 8 * _HEADER_WORDS
    if end < 0 or stored[-len(_MAGIC) :] != _MAGIC:
        raise Malformed("the video has no index of its frames")
    header = np.frombuffer(stored, "<i8", _HEADER_WORDS, end).tolist()
    height, width, turns, numerator, denominator, has_own_times, count, key_count = header
    start = end - 8 * (2 * count + 1 + key_count)
    if not (0 < key_count <= count <= MAX_FRAMES and start >= 0 and min(height, width, numerator, denominator) > 0):
        raise Malformed("the index of the video's frames does not fit its value")
    words = np.frombuffer(stored[start:end], "<i8").astype(np.int64)
    stamps, times, key_frames = np.split(words, [count, 2 * count + 1])
    are_rising = (times[1:] > times[:-1]).all() and (key_frames[1:] > key_frames[:-1]).all()
    if not are_rising or times[0] or key_frames[0] or key_frames[-1] >= count or turns not in range(4):
        raise Malformed("the index of the video's frames is out of order")
    tick = Fraction(numerator, denominator)
    return VideoFile.of(
        stored[:start], FrameIndex(height, width, turns, tick, bool(has_own_times), stamps, times, key_frames)
    )
