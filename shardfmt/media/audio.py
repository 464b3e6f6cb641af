"""Audio files to mono float32 samples, through soundfile and soxr, which are imported only when first needed."""

import functools
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import CorruptError, needs_extra
from shardfmt.media.audio_files import UNKNOWN_SIZE, SoundStream, count_mp3_samples, ogg_is_cut, sound_streams

MAX_SAMPLES = 2**28  # Of one channel, before and after resampling: 93 minutes at 48 kHz.
SOUND_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aiff")

_PIECE = 2**20  # Samples decoded at a time, so that a header's claim alone takes no memory.


class Sound(NamedTuple):
    samples: NDArray[np.float32]
    rate: int


def read_audio(data: bytes) -> Sound:
    """The mean of the channels, with full scale at -1 and 1. Raises `CorruptError` for a broken or too long file.

    Streams that were joined in one file come at the highest of their rates.
    """
    sounds = []
    count = 0
    for stream in sound_streams(data):
        sounds.append(_decode(stream, count))
        count += len(sounds[-1].samples)
    if len(sounds) == 1:
        return sounds[0]
    rate = max(sound.rate for sound in sounds)
    _check_length(sum(len(sound.samples) * rate // sound.rate for sound in sounds))
    return Sound(np.concatenate([_resample(sound, rate) for sound in sounds]), rate)


def decode_audio(data: bytes, sample_rate: int | None = None) -> NDArray[np.float32]:
    """The samples that `read_audio` gives, at `sample_rate` if there is one."""
    sound = read_audio(data)
    return _resample(sound, sample_rate or sound.rate)


def check_audio(data: bytes) -> float:
    """The length in seconds. It decodes the whole file, and raises `CorruptError` unless `decode_audio` can."""
    samples, rate = read_audio(data)
    return len(samples) / rate


def audio_rate(data: bytes) -> int:
    """The rate that `read_audio` gives, without decoding."""
    rates = []
    for stream in sound_streams(data):
        with _opened(stream) as file:
            rates.append(int(file.samplerate))
    return max(rates)


def audio_seconds(data: bytes) -> float:
    """The length of an intact file. It is decoded only if its headers do not tell."""
    seconds = 0.0
    for stream in sound_streams(data):
        with _opened(stream) as file:
            count = file.frames if stream.states_length else count_mp3_samples(stream.data)
            if count is None or count > MAX_SAMPLES:  # An unknown length is given as the largest number.
                return check_audio(data)
            seconds += (count - stream.added_samples) / file.samplerate
    return seconds


def _resample(sound: Sound, rate: int) -> NDArray[np.float32]:
    if rate == sound.rate:
        return sound.samples
    with needs_extra("audio", "Resampling audio"):
        import soxr
    _check_length(len(sound.samples) * rate // sound.rate)
    return np.ascontiguousarray(soxr.resample(sound.samples, sound.rate, rate))


@functools.cache
def _forward_only() -> Any:
    import soundfile

    class ForwardOnly(soundfile.SoundFile):  # type: ignore[misc]
        """soundfile seeks after each read if it can. That disturbs an MP3, and fails in a FLAC of unknown length."""

        def seekable(self) -> bool:
            return False

    return ForwardOnly


@contextmanager
def _opened(stream: SoundStream) -> Iterator[Any]:
    with needs_extra("audio", "An audio field"):
        import soundfile
    try:
        with _forward_only()(io.BytesIO(stream.data)) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise CorruptError(
            f"it is not an intact WAV, FLAC, MP3 or Ogg file (libsndfile says: {error.error_string.rstrip('.')})"
        ) from error


def _decode(stream: SoundStream, earlier_samples: int) -> Sound:
    pieces: list[Any] = [np.empty(0, np.float32)]
    count = 0
    with _opened(stream) as file:
        while count < file.frames:
            piece = file.read(min(_PIECE // file.channels, file.frames - count), "float32", always_2d=True)
            if not len(piece):
                break
            count += len(piece)
            _check_length(earlier_samples + count - stream.added_samples)
            pieces.append(sum(piece.T) / np.float32(file.channels))
        if _is_cut(stream, file.format, count, file.frames):
            raise CorruptError("the audio file is cut short")
        return Sound(np.concatenate(pieces)[stream.added_samples :], file.samplerate)


def _is_cut(stream: SoundStream, kind: str, decoded: int, expected: int) -> bool:
    """libsndfile reads what is left of a file that was cut short, and mostly reports nothing."""
    data = stream.data
    if data.startswith(b"RIFF"):  # Some programs count the header wrongly, so allow for that much.
        return len(data) + 64 < int.from_bytes(data[4:8], "little") < UNKNOWN_SIZE
    if kind == "OGG":
        return ogg_is_cut(data)
    if not stream.states_length:
        return decoded <= stream.added_samples
    if kind == "MP3":  # Only this tag states the length. Without it, the length is an estimate.
        return decoded < expected and re.search(rb"\0{9}(Xing|Info)\0{3}", data) is not None
    is_unknown = kind == "FLAC" and expected >= 2**36
    return decoded < expected and not is_unknown


def _check_length(samples: int) -> None:
    if samples > MAX_SAMPLES:
        raise CorruptError(f"the audio has more than the limit of {MAX_SAMPLES:,} samples")
