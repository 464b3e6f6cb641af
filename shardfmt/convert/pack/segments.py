"""A manifest's `offset` and `duration`, in seconds: each row stores only its own part of the recording it names."""

import io
import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from shardfmt.convert.sources.source import Chunk, InputColumn
from shardfmt.errors import CorruptError, quote
from shardfmt.format.field import Field
from shardfmt.media.recording import Recording, encode_segment, open_recording
from shardfmt.storage.location import Location

OFFSET = "offset"
DURATION = "duration"
RECORDINGS_KEPT = 4

_ROUNDING = 0.1  # Seconds. Manifests round their times, and decoders disagree on the end of a lossy file.
_ADVICE = f"If {quote(OFFSET)} is not the start of a segment in seconds, give that column another name in the input"


class Segment(NamedTuple):
    """The times are as the input has them, and are checked when the segment is cut."""

    file: str | Location
    offset: Any
    duration: Any


class SegmentCutter:
    """Threads may share it. It keeps the last few recordings open, because their segments mostly follow one another."""

    def __init__(self) -> None:
        self._recording = lru_cache(RECORDINGS_KEPT)(_recording_of)

    def cut(self, data: bytes, segment: Segment) -> bytes:
        """Raises `CorruptError` for a broken recording, and for times that do not lie in it."""
        duration = None if segment.duration is None else _seconds(DURATION, segment.duration)
        recording = self._recording(data)
        seconds = recording.length / recording.rate
        if segment.offset is None:
            if duration is None or abs(duration - seconds) <= _ROUNDING:
                return data
            raise CorruptError(
                f"it is {seconds:g} s long, and its segment of {duration:g} s has no {quote(OFFSET)}. Write 0 there if "
                "the segment begins where the recording does"
            )
        offset = _seconds(OFFSET, segment.offset)
        start = round(offset * recording.rate)
        stop = recording.length if duration is None else start + round(duration * recording.rate)
        if duration is not None and offset + duration > seconds + _ROUNDING:
            if abs(duration - seconds) <= _ROUNDING:  # The file is the segment, and `offset` says where it came from.
                return data
        elif start == 0 and stop >= recording.length:
            return data
        elif start < min(stop, recording.length):
            return encode_segment(recording, start, min(stop, recording.length))
        span = f"from {offset:g} s" if duration is None else f"of {duration:g} s from {offset:g} s"
        raise CorruptError(f"it is {seconds:g} s long, and has no segment {span}. {_ADVICE}")


def _recording_of(data: bytes) -> Recording:
    return open_recording(partial(io.BytesIO, data))


def as_segments(files: Sequence[Any], chunk: Chunk) -> Sequence[Any]:
    """`files`, with a `Segment` for each path if the table has offsets. Bytes in a table are taken as already cut."""
    columns = {name.strip().lower(): column for name, column in chunk.columns.items()} | dict(chunk.columns)
    if OFFSET not in columns or "onset" in columns:  # Beside an onset, it is the end of an event.
        return files
    offsets = _times(columns[OFFSET])
    durations = _times(columns[DURATION]) if DURATION in columns else [None] * chunk.length
    return [
        Segment(file, offset, duration) if isinstance(file, str | Location) else file
        for file, offset, duration in zip(files, offsets, durations, strict=True)
    ]


def _times(column: InputColumn) -> list[Any]:
    values = column.values(Field.parse("float64?"))
    values = values if isinstance(values, list) else values.tolist()
    return [None if isinstance(value, float) and math.isnan(value) else value for value in values]


def _seconds(name: str, value: Any) -> float:
    try:
        seconds = float(value)
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not 0 <= seconds < 2**32:
        raise CorruptError(f"its {quote(name)} is {value!r:.40}, which is no time in seconds. {_ADVICE}")
    return seconds
