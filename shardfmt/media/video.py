"""Video files: scanning one for the index of its frames, and decoding chosen frames by that index.

A frame is known by its number in a decode from the start. Seeking only saves time: where it gives anything but the
stamps that the scan saw, the file is decoded from the start.
"""

from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import dropwhile, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardfmt.arrays import Numbers
from shardfmt.errors import CorruptError
from shardfmt.format.video import MAX_FRAMES, FrameIndex, VideoFile
from shardfmt.media.containers import is_cut_short, opened_container

MAX_FRAME_PIXELS = 8192 * 4352

_PURPOSE = "A video field"
_NO_STAMP = -(2**63)
_LEAST_KEY_DISTANCE = 8  # Frames. Closer key frames would save less than it takes to try them.
_SEEK_COST = 4  # In frames that could be decoded instead.
_USUAL_RATE = 25


def scanned(data: bytes) -> VideoFile:
    """The file with its index. It is decoded whole, and raises `CorruptError` if it is broken or past a limit."""
    return data if isinstance(data, VideoFile) else VideoFile.of(data, scan(data))


def scan(data: bytes, take: Callable[[Any], object] | None = None) -> FrameIndex:
    """With `take`, that is given each frame, and no key frame is looked for."""
    if is_cut_short(data):
        raise CorruptError("the video file is cut short")
    stamps: list[int] = []
    packet_stamps = set[int | None]()
    candidates: dict[int, int] = {}  # Key frames, each with the hash of its pixels.
    latest_key = 0
    with opened_container(data, _PURPOSE) as container:
        stream = _video_stream(container)
        _check_limits(stream.frames, stream.height, stream.width)
        for frame in _frames(container, stream, on_packet=lambda packet: packet_stamps.add(packet.pts)):
            _check_limits(len(stamps) + 1, frame.height, frame.width)
            if frame.is_corrupt:
                raise CorruptError(f"the video is damaged at frame {len(stamps):,}")
            if not stamps:
                height, width, quarter_turns = frame.height, frame.width, quarter_turns_of(frame)
                is_plain_h264 = stream.codec_context.name == "h264" and container.format.name != "avi"
            is_plain_h264 = is_plain_h264 and not frame.interlaced_frame
            if take is not None:
                take(frame)
            elif frame.key_frame and frame.pts is not None and len(stamps) >= latest_key + _LEAST_KEY_DISTANCE:
                latest_key = len(stamps)
                candidates[latest_key] = _hash_of(frame)
            stamps.append(_NO_STAMP if frame.pts is None else frame.pts)
        if not stamps:
            raise CorruptError("the video has no frame")
        found = np.array(stamps, np.int64)
        tick, times = _times(found, stream)
        is_unique = len(set(stamps)) == len(stamps)  # Otherwise a stamp does not show where a seek has led.
        keys = [key for key in candidates if is_unique and _leads_to(container, stream, stamps[key], candidates[key])]
    has_own_times = is_plain_h264 and packet_stamps >= set(stamps) and bool((found[1:] > found[:-1]).all())
    return FrameIndex(height, width, quarter_turns, tick, has_own_times, found, times, np.array([0, *keys], np.int64))


def has_sound(data: bytes) -> bool:
    with opened_container(data, _PURPOSE) as container:
        return bool(container.streams.audio)


def _video_stream(container: Any) -> Any:
    """The first that is no cover picture. It is decoded on the calling thread alone."""
    from av.stream import Disposition

    stream = next((each for each in container.streams.video if not each.disposition & Disposition.attached_pic), None)
    if stream is None:
        raise CorruptError("the file has no video")
    if stream.codec_context is None:
        raise CorruptError("the video has a codec that FFmpeg cannot decode")
    stream.codec_context.thread_count = 1
    stream.codec_context.options = {"max_pixels": str(2 * MAX_FRAME_PIXELS)}  # Its own count includes padding.
    return stream


def _check_limits(frames: int, height: int, width: int) -> None:
    if frames > MAX_FRAMES:
        raise CorruptError(f"the video has more than the limit of {MAX_FRAMES:,} frames")
    if height * width > MAX_FRAME_PIXELS:
        raise CorruptError(f"the video is {width:,} by {height:,}, more than the limit of {MAX_FRAME_PIXELS:,} pixels")


def _frames(container: Any, stream: Any, on_packet: Callable[[Any], object] = id) -> Iterator[Any]:
    for packet in container.demux(stream):
        on_packet(packet)
        yield from packet.decode()


def quarter_turns_of(frame: Any) -> int:
    return int(round(frame.rotation / 90) % 4)


def _hash_of(frame: Any) -> int:
    """Of the first plane, without the padding of its rows."""
    plane = frame.planes[0]
    rows = np.frombuffer(plane, np.uint8, plane.height * abs(plane.line_size)).reshape(plane.height, -1)
    return xxh3_64_intdigest(rows[:, : plane.width].tobytes())


def _times(stamps: Numbers, stream: Any) -> tuple[Fraction, Numbers]:
    """The tick, and the times of the index. In an AVI, stamps are those of the packets, which B-frames reorder."""
    ordered = np.sort(stamps)
    if len(stamps) > 1 and ordered[0] != _NO_STAMP and (ordered[1:] > ordered[:-1]).all() and stream.time_base:
        times = ordered - ordered[0]
        return Fraction(stream.time_base), np.append(times, 2 * times[-1] - times[-2])
    return 1 / Fraction(stream.average_rate or _USUAL_RATE), np.arange(len(stamps) + 1)


def _leads_to(container: Any, stream: Any, stamp: int, pixels_hash: int) -> bool:
    """Whether seeking to a key frame gives that very frame. Some only begin a recovery, and some stamps mislead."""
    import av

    try:
        container.seek(stamp, stream=stream)
        frame = next(_from_stamp(_frames(container, stream), stamp), None)
        return frame is not None and frame.pts == stamp and _hash_of(frame) == pixels_hash
    except av.FFmpegError:
        return False


def _from_stamp(frames: Iterator[Any], stamp: int) -> Iterator[Any]:
    """A seek may land on an earlier key frame, and in an open group a few frames from before the key come first."""
    return dropwhile(lambda frame: frame.pts is not None and frame.pts < stamp, frames)


def decode_frames(file: VideoFile, numbers: Numbers) -> NDArray[np.uint8]:
    """These frames, upright and as RGB. The numbers rise. Raises `CorruptError`."""
    index = file.frames
    _check_limits(len(index), index.height, index.width)
    pixels = np.empty((len(numbers), *index.size, 3), np.uint8)
    for read in (_by_seeking, _from_the_start):
        with opened_container(file, _PURPOSE) as container:
            to_rgb = RgbConverter(index.height, index.width, index.quarter_turns)
            count = 0
            for count, frame in enumerate(read(container, _video_stream(container), index, numbers.tolist()), 1):
                pixels[count - 1] = to_rgb(frame)
        if count == len(numbers):
            return pixels
    raise CorruptError(
        f"the video ends before frame {numbers[count]:,}, though it had {len(index):,} when it was packed"
    )


def _from_the_start(container: Any, stream: Any, index: FrameIndex, numbers: list[int]) -> Iterator[Any]:
    wanted = set(numbers)
    frames = islice(_frames(container, stream), numbers[-1] + 1)
    return (frame for number, frame in enumerate(frames) if number in wanted)


def _by_seeking(container: Any, stream: Any, index: FrameIndex, numbers: list[int]) -> Iterator[Any]:
    """It ends early if a frame is not the one that the index expects."""
    wanted_stamps = set(index.stamps[numbers].tolist())

    def skip_if_unused(packet: Any) -> None:
        """A frame that is not wanted, and that no other refers to, need not be decoded."""
        stream.codec_context.skip_frame = "DEFAULT" if packet.pts in wanted_stamps else "NONREF"

    frames: Iterator[tuple[int, Any]] = iter(())
    reached = None  # The number of the latest frame.
    for number in numbers:
        key = int(index.key_frames[np.searchsorted(index.key_frames, number, "right") - 1])
        if reached is None or key > reached + _SEEK_COST:
            if key:
                container.seek(int(index.stamps[key]), stream=stream)
            frames = _numbered(_frames(container, stream, skip_if_unused if index.has_own_times else id), index, key)
        reached, frame = next((pair for pair in frames if pair[0] >= number), (None, None))
        if reached != number:
            return
        yield frame


def _numbered(frames: Iterator[Any], index: FrameIndex, key: int) -> Iterator[tuple[int, Any]]:
    """The frames from a key frame on, for as long as they have the stamps of the index."""
    expected = key
    for frame in _from_stamp(frames, int(index.stamps[key])) if key else frames:
        stamp = _NO_STAMP if frame.pts is None else frame.pts
        if index.has_own_times and (expected > key or not key):  # Some were skipped.
            expected += int(np.searchsorted(index.stamps[expected:], stamp))
        if expected >= len(index) or stamp != index.stamps[expected] or frame.is_corrupt:
            return
        yield expected, frame
        expected += 1


class RgbConverter:
    """Makes frames upright RGB of one size, by each one's own matrix and range. The size is before the turn."""

    def __init__(self, height: int, width: int, quarter_turns: int) -> None:
        from av.video.reformatter import Interpolation, VideoReformatter

        self._reformat = VideoReformatter().reformat
        self._size = height, width
        self._quarter_turns = quarter_turns
        self._shrinking = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT

    def __call__(self, frame: Any) -> NDArray[np.uint8]:
        height, width = self._size
        method = None if (frame.height, frame.width) == self._size else self._shrinking
        colours = {"src_color_range": frame.color_range, "dst_color_range": "JPEG"}
        rgb = self._reformat(frame, width, height, "rgb24", interpolation=method, threads=1, **colours)
        return np.rot90(rgb.to_ndarray(), self._quarter_turns)
