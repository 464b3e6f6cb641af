"""Audio files to mono float32 samples, through soundfile and soxr, which are imported only when first needed."""

import io
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import CorruptError, needs_extra

MAX_SAMPLES = 2**28  # Of one channel, before and after resampling: 93 minutes at 48 kHz.
SOUND_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aiff")

_MAGIC = re.compile(rb"RIFF....WAVE|fLaC|OggS|ID3[\2-\4]\0|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]..\0{9}", re.S)
_PIECE = 2**20  # Samples decoded at a time, so that a header's claim alone takes no memory.
_UNKNOWN_SIZE = 0x7FFF0000  # Programs that stream a WAV file write a size above this, or 0.


def is_sound(data: bytes) -> bool:
    """Whether `data` starts as a WAV, FLAC, MP3 or Ogg file does."""
    return bool(_MAGIC.match(data))


def decode_audio(data: bytes, sample_rate: int | None = None) -> NDArray[np.float32]:
    """The mean of the channels, with full scale at -1 and 1. Raises `CorruptError` for a broken or too long file."""
    samples, rate = _read(data)
    if sample_rate in (None, rate):
        return samples
    with needs_extra("audio", "Resampling audio"):
        import soxr
    _check_length(len(samples) * (sample_rate or 0) // rate)
    return np.ascontiguousarray(soxr.resample(samples, rate, sample_rate))


def check_audio(data: bytes) -> float:
    """The length in seconds. It decodes the whole file, and raises `CorruptError` unless `decode_audio` can."""
    samples, rate = _read(data)
    return len(samples) / rate


def _read(data: bytes) -> tuple[NDArray[np.float32], int]:
    with needs_extra("audio", "An audio field"):
        import soundfile
    pieces, count = list[Any]([np.empty(0, np.float32)]), 0
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            while len(piece := file.read(_PIECE // file.channels, "float32", always_2d=True)):
                _check_length(count := count + len(piece))
                pieces.append(sum(piece.T) / np.float32(file.channels))
            if _is_cut(data, file.format, count < file.frames):
                raise CorruptError("the audio file is cut short")
            return np.concatenate(pieces), file.samplerate
    except soundfile.LibsndfileError as error:
        raise CorruptError(
            f"it is not an intact WAV, FLAC, MP3 or Ogg file (libsndfile says: {error.error_string.rstrip('.')})"
        ) from error


def _is_cut(data: bytes, kind: str, lacks_samples: bool) -> bool:
    """libsndfile reads what is left of a file that was cut short, and mostly reports nothing."""
    if data.startswith(b"RIFF"):  # Some programs count the header wrongly, so allow for that much.
        return len(data) + 64 < int.from_bytes(data[4:8], "little") < _UNKNOWN_SIZE
    if kind == "OGG":
        page = data[data.rfind(b"OggS") :]  # A header of 27 bytes, a table of lengths, and that many bytes.
        return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    if kind == "MP3":  # Only this header states the length. Without it, the length is an estimate.
        return lacks_samples and re.search(rb"\0{9}(Xing|Info)\0{3}", data) is not None
    return lacks_samples and kind != "FLAC"  # FLAC's decoder reports a cut itself, and its length may be unknown.


def _check_length(samples: int) -> None:
    if samples > MAX_SAMPLES:
        raise CorruptError(f"the audio has more than the limit of {MAX_SAMPLES:,} samples")
