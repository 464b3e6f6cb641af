"""Which part of a video or a recording a loader takes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.arrays import Numbers
from shardfmt.format.video import FrameIndex
from shardfmt.sampling.keys import Keys, derive_keys, uniform


class ChosenFrames(NamedTuple):
    numbers: Numbers  # One for each frame of the clip. They never fall.
    real: int  # Those after the first so many only repeat the video's last frame.


class VideoStart(NamedTuple):
    """When a video's clip begins, in seconds. The record's sound begins then too."""

    time: float
    duration: float  # Of the whole video.


@dataclass(frozen=True)
class Clip:
    """The option `clip`. `seconds` is for sound, and the three before it are for video."""

    frames: int | None = None
    stride: int | None = None
    fps: float | None = None
    seconds: float | None = None
    random: bool = False

    @property
    def sound_follows_video(self) -> bool:
        """Without `stride` or `fps`, the frames span the whole video, and so any part of its sound."""
        return bool(self.seconds and (self.stride or self.fps))

    def positions(self, keys: Keys) -> NDArray[np.float64]:
        """Where each record's clip starts, as a share of the possible starts. See "Other keys" in `spec/order.md`."""
        return uniform(derive_keys("clip", keys), 1)[:, 0] if self.random else np.full(len(keys), 0.5)

    def choose(self, index: FrameIndex, position: float) -> ChosenFrames:
        count = len(index)
        steps = np.arange(self.frames or count)
        if self.fps is not None:
            return _at_rate(index, steps / (self.fps * float(index.tick)), position)
        if self.stride is None and count >= len(steps):  # One from each of as many equal parts.
            numbers = (steps * count + int(position * count)) // len(steps)
            return ChosenFrames(numbers, len(steps))
        numbers = steps * (self.stride or 1)
        numbers += int(position * max(1, count - numbers[-1]))
        return ChosenFrames(np.minimum(numbers, count - 1), int((numbers < count).sum()))


def _at_rate(index: FrameIndex, offsets: NDArray[np.float64], position: float) -> ChosenFrames:
    """The clip starts at a frame, and takes the one nearest to each later time. `offsets` are ticks from its start."""
    times = index.times
    halfways = (times[:-1] + times[1:]) / 2  # Up to here, each frame is the nearest.
    starts = max(1, int(np.searchsorted(times[:-1], halfways[-1] - offsets[-1], "right")))
    numbers = np.searchsorted(halfways, times[int(position * starts)] + offsets)
    return ChosenFrames(np.minimum(numbers, len(index) - 1), int((numbers < len(index)).sum()))
