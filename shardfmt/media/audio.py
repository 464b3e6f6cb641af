"""Whole audio files to float32 samples, through soundfile and soxr, which are imported only when first needed."""

import functools
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import CorruptError, needs_extra
from shardfmt.media.aac import needs_pyav, opened_track
from shardfmt.media.audio_files import SoundStream, count_mp3_samples, ogg_is_cut, sound_streams, wav_is_cut

MAX_SAMPLES = 2**28  # Of one channel, before and after resampling: 93 minutes at 48 kHz.
SOUND_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aiff", ".m4a", ".aac")

_PIECE = 2**20  # Samples decoded at a time, so that a header's claim alone takes no memory.


class Sound(NamedTuple):
    samples: NDArray[np.float32]  # [samples] for the mean of the channels, and otherwise [channels, samples].
    rate: int


class SoundFormat(NamedTuple):
    rate: int
    channels: int


def read_audio(data: bytes, mono: bool = True) -> Sound:
    """Full scale is at -1 and 1. Raises `CorruptError` for a broken or too long file.

    Streams that were joined in one file come at the highest of their rates.
    """
    sounds = _decode_track(data, mono) if needs_pyav(data) else _decode_streams(data, mono)
    if len(sounds) == 1:
        return sounds[0]
    rate = max(sound.rate for sound in sounds)
    check_length(sum(sound.samples.shape[-1] * rate // sound.rate for sound in sounds))
    parts = [resample(sound, rate) for sound in sounds]
    if not mono:
        channels = max(map(len, parts))
        if any(len(part) not in (1, channels) for part in parts):
            raise CorruptError("the number of channels changes within the file, so only their mean can be given")
        parts = [np.broadcast_to(part, (channels, part.shape[1])) for part in parts]
    return Sound(np.concatenate(parts, axis=-1), rate)


def decode_audio(data: bytes, sample_rate: int | None = None, mono: bool = True) -> NDArray[np.float32]:
    """The samples that `read_audio` gives, at `sample_rate` if there is one."""
    sound = read_audio(data, mono)
    return resample(sound, sample_rate or sound.rate)


def check_audio(data: bytes) -> float:
    """The length in seconds. It decodes the whole file, and raises `CorruptError` unless `decode_audio` can."""
    samples, rate = read_audio(data)
    return len(samples) / rate


def audio_format(data: bytes) -> SoundFormat:
    """What `read_audio` gives, without decoding more than the start."""
    if needs_pyav(data):
        with opened_track(data) as track:
            first = next(track.pieces())
            return SoundFormat(first.rate, len(first.samples))
    formats = []
    for stream in sound_streams(data):
        with opened_sound(io.BytesIO(stream.data)) as file:
            formats.append(SoundFormat(int(file.samplerate), int(file.channels)))
    return SoundFormat(max(each.rate for each in formats), max(each.channels for each in formats))


def audio_seconds(data: bytes) -> float:
    """The length of an intact file. It is decoded only if its headers do not tell."""
    if needs_pyav(data):
        with opened_track(data) as track:
            return track.length / track.rate if track.prepare_seeking() else check_audio(data)
    seconds = 0.0
    for stream in sound_streams(data):
        with opened_sound(io.BytesIO(stream.data)) as file:
            count = file.frames if stream.states_length else count_mp3_samples(stream.data)
            if count is None or count > MAX_SAMPLES:  # An unknown length is given as the largest number.
                return check_audio(data)
            seconds += (count - stream.added_samples) / file.samplerate
    return seconds


def mean_of_channels(samples: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(sum(samples) / np.float32(len(samples)))


def resample(sound: Sound, rate: int) -> NDArray[np.float32]:
    if rate == sound.rate:
        return sound.samples
    with needs_extra("audio", "Resampling audio"):
        import soxr
    check_length(sound.samples.shape[-1] * rate // sound.rate)
    return np.ascontiguousarray(soxr.resample(sound.samples.T, sound.rate, rate).T)


@functools.cache
def _forward_only() -> Any:
    import soundfile

    class ForwardOnly(soundfile.SoundFile):  # type: ignore[misc]
        """soundfile seeks after each read if it can. That disturbs an MP3, and fails in a FLAC of unknown length."""

        def seekable(self) -> bool:
            return False

    return ForwardOnly


@contextmanager
def opened_sound(source: Any) -> Iterator[Any]:
    """A `soundfile.SoundFile` over an open file. Inside the block, its errors become `CorruptError`."""
    with needs_extra("audio", "An audio field"):
        import soundfile
    try:
        with _forward_only()(source) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise CorruptError(
            f"it is not an intact WAV, FLAC, MP3, Ogg or AAC file (libsndfile says: {error.error_string.rstrip('.')})"
        ) from error


def _decode_streams(data: bytes, mono: bool) -> list[Sound]:
    sounds = []
    count = 0
    for stream in sound_streams(data):
        sounds.append(_decode(stream, count, mono))
        count += sounds[-1].samples.shape[-1]
    return sounds


def _decode(stream: SoundStream, earlier_samples: int, mono: bool) -> Sound:
    count = 0
    with opened_sound(io.BytesIO(stream.data)) as file:
        pieces: list[Any] = [np.empty(0 if mono else (file.channels, 0), np.float32)]
        while count < file.frames:
            piece = file.read(min(_PIECE // file.channels, file.frames - count), "float32", always_2d=True)
            if not len(piece):
                break
            count += len(piece)
            check_length(earlier_samples + count - stream.added_samples)
            pieces.append(mean_of_channels(piece.T) if mono else piece.T)
        if _is_cut(stream, file.format, count, file.frames):
            raise CorruptError("the audio file is cut short")
        samples = np.concatenate(pieces, axis=-1)[..., stream.added_samples :]
        return Sound(np.ascontiguousarray(samples), file.samplerate)


def _decode_track(data: bytes, mono: bool) -> list[Sound]:
    """A sound for each run of one rate and one number of channels."""
    sounds = []
    count = 0
    with opened_track(data) as track:
        for (rate, _), run in groupby(track.pieces(), lambda piece: (piece.rate, len(piece.samples))):
            pieces = []
            for piece in run:
                count += piece.samples.shape[1]
                check_length(count)
                pieces.append(mean_of_channels(piece.samples) if mono else piece.samples)
            sounds.append(Sound(np.concatenate(pieces, axis=-1), rate))
    return sounds


def _is_cut(stream: SoundStream, kind: str, decoded: int, expected: int) -> bool:
    """libsndfile reads what is left of a file that was cut short, and mostly reports nothing."""
    data = stream.data
    if data.startswith(b"RIFF"):
        return wav_is_cut(data, len(data))
    if kind == "OGG":
        return ogg_is_cut(data)
    if not stream.states_length:
        return decoded <= stream.added_samples
    if kind == "MP3":  # Only this tag states the length. Without it, the length is an estimate.
        return decoded < expected and re.search(rb"\0{9}(Xing|Info)\0{3}", data) is not None
    is_unknown = kind == "FLAC" and expected >= 2**36
    return decoded < expected and not is_unknown


def check_length(samples: int) -> None:
    if samples > MAX_SAMPLES:
        raise CorruptError(f"the audio has more than the limit of {MAX_SAMPLES:,} samples")
