"""Parts of a recording, decoded without the rest: a loader's clips, and the segments that `pack` cuts."""

import io
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import CorruptError, needs_extra
from shardfmt.media.aac import needs_pyav, opened_track
from shardfmt.media.audio import Sound, check_length, mean_of_channels, opened_sound, read_audio, resample
from shardfmt.media.audio_files import (
    SoundStream,
    count_mp3_samples,
    header_facts,
    ogg_is_cut,
    opus_starts_at_zero,
    sound_streams,
    wav_is_cut,
    with_mp3_entry,
)
from shardfmt.media.clip import VideoStart

_HEADER_SIZE = 2**14
_LOSSLESS = ("PCM_S8", "PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW")
_MP3 = "MPEG_LAYER_III"
# The seconds that are decoded before the wanted samples, for the codecs whose frames depend on earlier ones.
_RUN_UP = {_MP3: 2.0, "VORBIS": 1.0, "OPUS": 1.0}
_UNKNOWN_LENGTH = 2**36  # libsndfile gives this or more.
_FILTER_REACH = 512  # Samples at the lower rate, beyond which the resampler's filter is silent.
# A soundtrack may be longer or shorter than its video by the greater of these.
_SLACK_SECONDS = 1.0
_SLACK_SHARE = 0.25
_MOST_FLAC_CHANNELS = 8
_MOST_FLAC_RATE = 2**16 - 1  # Above it, FLAC has only multiples of 10.


class SoundFile(Protocol):
    def read(self, size: int = -1, /) -> bytes: ...

    def seek(self, offset: int, whence: int = 0, /) -> int: ...


class Recording(NamedTuple):
    """`read(start, stop)` gives [channels, samples]. It needs at least one sample, and a range inside `length`."""

    rate: int
    length: int
    read: Callable[[int, int], NDArray[np.float32]]
    is_lossy: bool

    def part(self, start: int, stop: int) -> NDArray[np.float32]:
        check_length(stop - start)
        samples = self.read(start, stop)
        if samples.shape[1] != stop - start:
            raise CorruptError("the audio file is cut short")
        return samples


def open_recording(open_file: Callable[[], SoundFile]) -> Recording:
    """Of a WAV or FLAC file, only the needed bytes are read. A file that allows no exact seek is decoded whole."""
    size = open_file().seek(0, io.SEEK_END)
    header = _rewound(open_file).read(_HEADER_SIZE)
    facts = header_facts(header)
    if facts is not None and facts.seconds is not None and not wav_is_cut(header, size):
        with opened_sound(_rewound(open_file)) as sound:
            if sound.subtype in _LOSSLESS:
                return Recording(sound.samplerate, sound.frames, partial(_read_at, open_file), False)
    data = _rewound(open_file).read()
    return _of_track(data) if needs_pyav(data) else _of_streams(data)


def _rewound(open_file: Callable[[], SoundFile]) -> SoundFile:
    file = open_file()
    file.seek(0)
    return file


def _of_track(data: bytes) -> Recording:
    with opened_track(data) as track:
        if track.prepare_seeking():
            return Recording(track.rate, track.length, track.read, track.is_lossy)
    return _decoded_whole(data, track.is_lossy)


def _of_streams(data: bytes) -> Recording:
    stream, *others = sound_streams(data)
    with opened_sound(io.BytesIO(stream.data)) as sound:
        codec = sound.subtype
        rate = sound.samplerate
        count = sound.frames if stream.states_length else count_mp3_samples(stream.data)
    is_lossy = codec in _RUN_UP
    is_cut = ogg_is_cut(data) if data.startswith(b"OggS") else wav_is_cut(stream.data, len(stream.data))
    if others or is_cut or not (is_lossy or codec in _LOSSLESS) or count is None or count >= _UNKNOWN_LENGTH:
        return _decoded_whole(data, is_lossy)
    if codec == "OPUS" and not opus_starts_at_zero(data, count / rate):  # libsndfile would seek to the wrong place.
        return _decoded_whole(data, is_lossy)
    read = partial(_read_mp3, stream, rate) if codec == _MP3 else partial(_read_at, partial(io.BytesIO, stream.data))
    return Recording(rate, count - stream.added_samples, read, is_lossy)


def _decoded_whole(data: bytes, is_lossy: bool) -> Recording:
    samples, rate = read_audio(data, mono=False)
    return Recording(rate, samples.shape[1], lambda start, stop: samples[:, start:stop], is_lossy)


def _read_mp3(stream: SoundStream, rate: int, start: int, stop: int) -> NDArray[np.float32]:
    entry = start + stream.added_samples - round(_RUN_UP[_MP3] * rate)
    data = with_mp3_entry(stream.data, entry) if entry > 0 else stream.data
    return _read_at(partial(io.BytesIO, data), start + stream.added_samples, stop + stream.added_samples)


def _read_at(open_file: Callable[[], SoundFile], start: int, stop: int) -> NDArray[np.float32]:
    with opened_sound(_rewound(open_file)) as sound:
        run_up = min(start, round(_RUN_UP.get(sound.subtype, 0) * sound.samplerate))
        if start > run_up:
            sound.seek(start - run_up)
        samples: NDArray[np.float32] = sound.read(run_up + stop - start, "float32", always_2d=True)[run_up:].T
        return samples


def read_clip(recording: Recording, rate: int, length: int, position: float, mono: bool) -> NDArray[np.float32]:
    """Up to `length` of the samples that the whole recording has at `rate`. See "Other keys" in `spec/order.md`."""
    start = int(position * max(1, _length_at(recording, rate) - length + 1))
    return _read_from(recording, rate, length, start, mono)


def read_soundtrack(recording: Recording, rate: int, length: int, video: VideoStart, mono: bool) -> NDArray[np.float32]:
    """The clip that begins with that of a video. Raises `CorruptError` if the two cannot share their times."""
    seconds = recording.length / recording.rate
    if abs(seconds - video.duration) > max(_SLACK_SECONDS, _SLACK_SHARE * video.duration):
        raise CorruptError(
            f"the sound lasts {seconds:,.1f} s and its video {video.duration:,.1f} s, so their clips cannot begin "
            "together. If the sounds are not the videos' own, leave seconds out of clip, and use truncate and pad"
        )
    return _read_from(recording, rate, length, round(video.time * rate), mono)


def _length_at(recording: Recording, rate: int) -> int:
    """As the resampler rounds."""
    return (2 * recording.length * rate + recording.rate) // (2 * recording.rate)


def _read_from(recording: Recording, rate: int, length: int, start: int, mono: bool) -> NDArray[np.float32]:
    stop = min(start + length, _length_at(recording, rate))
    if start >= stop:
        return np.zeros(0 if mono else (1, 0), np.float32)
    # Resampling starts at a moment that has a sample at both rates, so its samples are those of the whole.
    common = math.gcd(rate, recording.rate)
    reach = 0 if rate == recording.rate else _FILTER_REACH * max(rate, recording.rate) // recording.rate
    periods = max(0, start - reach) * common // rate
    end = min(recording.length, -(-(stop + reach) * recording.rate // rate))
    samples = recording.part(periods * recording.rate // common, end)
    samples = resample(Sound(mean_of_channels(samples) if mono else samples, recording.rate), rate)
    reached = periods * rate // common
    return samples[..., start - reached : stop - reached]


def encode_segment(recording: Recording, start: int, stop: int) -> bytes:
    """A FLAC file, or a WAV file of floats if FLAC cannot hold the samples. Lossy ones are rounded to 16 bits."""
    with needs_extra("audio", "Cutting segments of audio"):
        import soundfile

    samples = recording.part(start, stop).T
    file = io.BytesIO()
    fits_flac = samples.shape[1] <= _MOST_FLAC_CHANNELS and (
        recording.rate <= _MOST_FLAC_RATE or not recording.rate % 10
    )
    for bits in (16, 24) if fits_flac else ():
        full_scale = 2 ** (bits - 1)
        levels = np.rint(samples * full_scale)
        is_in_range = -full_scale <= levels.min() and levels.max() < full_scale
        if is_in_range and (recording.is_lossy or np.array_equal(levels, samples * full_scale)):
            soundfile.write(file, levels.astype(np.int32) << 32 - bits, recording.rate, f"PCM_{bits}", format="FLAC")
            return file.getvalue()
    soundfile.write(file, samples, recording.rate, "FLOAT", format="WAV")
    return file.getvalue()
