"""Encoding a video again, smaller and so that any clip of it is quick to decode."""

import dataclasses
import io
from fractions import Fraction
from typing import Any

import numpy as np

from shardfmt.errors import CorruptError
from shardfmt.format.video import VideoFile
from shardfmt.media.shrink import shrunk_size
from shardfmt.media.video import RgbConverter, quarter_turns_of, scan

KEY_DISTANCE = 16  # Frames. Each halving saves less time than the last, and costs more bytes.

# One thread, so that the same input gives the same file. Without B-frames, no frame waits for a later one.
_X264 = {"preset": "veryfast", "tune": "fastdecode", "crf": "23", "threads": "1", "bf": "0", "g": str(KEY_DISTANCE)}
_X264["x264-params"] = "cpu-independent=1"  # On processors with AVX-512, the file would differ from run to run.
_BT709 = 1  # FFmpeg's number for that matrix.
_RATE = 30


def shrink_video(data: bytes, side: int) -> VideoFile:
    """Every frame, upright and with a shorter side of at most `side`, as H.264 in MP4. Sound is left out.

    The file has a steady rate, and the index keeps the times that the frames had. Raises `CorruptError`.
    """
    encoder = _Encoder(side)
    try:
        original = scan(data, encoder.add)
    except BaseException:
        encoder.abandon()
        raise
    rate = Fraction(len(original)) / (int(original.times[-1]) * original.tick)
    file = encoder.finish(rate.limit_denominator(1001) or Fraction(1, 1001))
    index = scan(file)
    if len(index) != len(original):
        raise CorruptError(f"encoding it again gave {len(index):,} of its {len(original):,} frames")
    return VideoFile.of(file, dataclasses.replace(index, tick=original.tick, times=original.times))


class _Encoder:
    """Packets wait in memory, because the rate is known only after the last frame."""

    def __init__(self, side: int) -> None:
        self._side = side
        self._file = io.BytesIO()
        self._container: Any = None
        self._packets: list[Any] = []
        self._count = 0

    def _begin(self, frame: Any) -> None:
        import av
        from av.video.reformatter import VideoReformatter

        # Colours are stored for pairs of pixels.
        height, width = (max(2, each + each % 2) for each in shrunk_size((frame.height, frame.width), self._side))
        turns = quarter_turns_of(frame)
        self._to_rgb = RgbConverter(height, width, turns)
        self._reformat = VideoReformatter().reformat
        self._container = av.open(self._file, "w", "mp4")
        self._stream = self._container.add_stream("libx264", _RATE, dict(_X264))
        self._stream.height, self._stream.width = (width, height) if turns % 2 else (height, width)
        self._stream.pix_fmt = "yuv420p"
        self._stream.codec_context.thread_count = 1
        self._stream.codec_context.colorspace = _BT709
        self._stream.codec_context.color_range = av.video.reformatter.ColorRange.MPEG

    def add(self, frame: Any) -> None:
        import av

        if self._container is None:
            self._begin(frame)
        rgb = av.VideoFrame.from_ndarray(np.ascontiguousarray(self._to_rgb(frame)), "rgb24")
        colours: Any = {"dst_colorspace": "ITU709", "src_color_range": "JPEG", "dst_color_range": "MPEG"}
        stored = self._reformat(rgb, format="yuv420p", threads=1, **colours)
        stored.pts = self._count
        stored.time_base = Fraction(1, _RATE)
        self._count += 1
        self._packets += self._stream.encode(stored)

    def finish(self, rate: Fraction) -> bytes:
        with self._container:
            for packet in [*self._packets, *self._stream.encode(None)]:
                packet.time_base = 1 / min(rate, Fraction(1000))
                self._container.mux(packet)
        return self._file.getvalue()

    def abandon(self) -> None:
        if self._container is not None:
            self._container.close()
