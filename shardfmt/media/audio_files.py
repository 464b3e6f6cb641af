"""The structure of WAV, FLAC, MP3 and Ogg files, where libsndfile alone would stop before the end of the sound.

libsndfile decodes no more samples than it expects when it opens a file. It expects too few of an MP3 that does not
state its length, of a WAV file whose sizes were never filled in, and of files that were joined end to end.
"""

import itertools
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

UNKNOWN_SIZE = 0x7FFF0000  # Programs that stream a WAV file write a size above this, or 0.

_PLAIN_WAV_FORMATS = (1, 3, 6, 7, 0xFFFE)  # PCM, float, A-law, mu-law and "extensible": one block for each sample.
_CHUNK_NAME = re.compile(rb"[ -~]{4}")
_ZEROS = re.compile(rb"\0*")
_APE_TAG = b"APETAGEX"
_OGG_FIRST_PAGE = b"OggS\0\2"
_OGG_HEADER = 27
_OPUS_RATE = 48_000  # Of positions, whatever the rate of the sound.

# By the two version bits of an MP3 frame: MPEG 1, 2 and 2.5.
_MP3_RATES = {3: (44_100, 48_000, 32_000), 2: (22_050, 24_000, 16_000), 0: (11_025, 12_000, 8000)}
_MPEG1_KBPS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KBPS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
# Around the frame of a sample. The decoder starts a few frames early, and the encoder's delay shifts it by a few.
_FRAMES_BEFORE_ENTRY = 8
_FRAMES_AFTER_ENTRY = 4


class SoundStream(NamedTuple):
    """A file that libsndfile decodes to its end."""

    data: bytes
    added_samples: int = 0  # Silence that was put in front, and is no part of the sound.
    states_length: bool = True


class SoundFacts(NamedTuple):
    rate: int
    channels: int
    seconds: float | None  # `None` if the bytes that were looked at do not tell.


class _WavChunk(NamedTuple):
    name: bytes
    start: int  # Of its content.
    size: int


class _Mp3Frame(NamedTuple):
    size: int
    samples: int
    rate: int
    channels: int
    side_size: int  # The bytes between the header and the place of a Xing tag.


def sound_streams(data: bytes) -> list[SoundStream]:
    """The streams that are played one after another."""
    if data.startswith(b"OggS"):
        return [SoundStream(link) for link in _ogg_links(data)]
    if _is_wav(data):
        return [SoundStream(_with_wav_sizes(data))]
    return _mp3_streams(data) or [SoundStream(data)]


def header_facts(start: bytes) -> SoundFacts | None:
    """What the first bytes of a WAV, FLAC or MP3 file tell."""
    if _is_wav(start):
        return _wav_facts(start)
    if start.startswith(b"fLaC") and len(start) >= 26:
        bits = int.from_bytes(start[18:26], "big")
        rate = bits >> 44
        samples = bits % 2**36
        return SoundFacts(rate, (bits >> 41 & 7) + 1, samples / rate if samples else None) if rate else None
    frame = _mp3_frame(start, _after_tags(start, 0))
    return None if frame is None else SoundFacts(frame.rate, frame.channels, None)


def count_mp3_samples(data: bytes) -> int | None:
    """From the headers of the frames. It is `None` if anything but frames and tags is in the file."""
    position = _after_tags(data, 0)
    samples = 0
    while position < len(data):
        frame = _mp3_frame(data, position)
        if frame is None:
            return samples if _after_tags(data, position) >= len(data) else None
        samples += frame.samples
        position += frame.size
    return samples


def with_mp3_entry(data: bytes, sample: int) -> bytes:
    """A copy in which the decoder can start near `sample`. The frames there are silenced, and later ones are intact.

    A frame's data may begin in earlier frames. A decoder that has skipped those prints errors for the next few.
    """
    position = _after_tags(data, 0)
    frame = _mp3_frame(data, position)
    if frame is None:
        return data
    target = sample // frame.samples
    first = max(1, target - _FRAMES_BEFORE_ENTRY)  # Frame 0 may hold a Xing tag.
    sizes: dict[bytes, int] = {}
    for _ in range(first):
        header = data[position : position + 3]
        if header not in sizes:
            if (frame := _mp3_frame(data, position)) is None:
                return data
            sizes[header] = frame.size
        position += sizes[header]

    changed = bytearray(data)
    at_hand = 0  # The bytes of earlier frames that the decoder surely has.
    for number in itertools.count(first):
        frame = _mp3_frame(data, position)
        if frame is None or position + frame.size > len(data):
            break
        side = position + (4 if data[position + 1] & 1 else 6)  # After the header, and a checksum if there is one.
        spare_bits = 7 if frame.samples == 1152 else 8
        needed = int.from_bytes(data[side : side + 2], "big") >> spare_bits
        if number <= target + _FRAMES_AFTER_ENTRY:
            at_hand = 0
        elif needed <= at_hand:
            break
        changed[side : side + frame.side_size] = (
            (at_hand << spare_bits).to_bytes(2, "big").ljust(frame.side_size, b"\0")
        )
        position += frame.size
        at_hand += position - side - frame.side_size
    return bytes(changed)


def is_adts(data: bytes) -> bool:
    """Whether it is a bare stream of AAC frames. Their headers are those of MP3, with a layer of 0."""
    position = _after_tags(data, 0)
    return position + 2 <= len(data) and data[position] == 0xFF and data[position + 1] & 0xF6 == 0xF0


def wav_is_cut(start: bytes, size: int) -> bool:
    """Some programs count the header wrongly, so this allows for that much."""
    return start.startswith(b"RIFF") and size + 64 < int.from_bytes(start[4:8], "little") < UNKNOWN_SIZE


def ogg_is_cut(data: bytes) -> bool:
    start = data.rfind(b"OggS")
    return len(data) < start + _OGG_HEADER or len(data) < _ogg_page_end(data, start)


def opus_starts_at_zero(data: bytes, seconds: float) -> bool:
    """For an Ogg file of that length. One that was taken from a broadcast has the broadcast's positions."""
    head = data.find(b"OpusHead")
    skipped = int.from_bytes(data[head + 10 : head + 12], "little")
    last_page = data.rfind(b"OggS")
    end = int.from_bytes(data[last_page + 6 : last_page + 14], "little")
    return abs(end - skipped - seconds * _OPUS_RATE) < _OPUS_RATE // 8000  # A sample at the lowest rate.


def _is_wav(data: bytes) -> bool:
    return data[:4] in (b"RIFF", b"RF64") and data[8:12] == b"WAVE"


def _chunks(data: bytes, position: int) -> Iterator[_WavChunk]:
    while position + 8 <= len(data):
        name, size = struct.unpack_from("<4sI", data, position)
        yield _WavChunk(name, position + 8, size)
        position += 8 + size + size % 2


def _wav_facts(start: bytes) -> SoundFacts | None:
    rate = channels = block_size = 0
    for chunk in _chunks(start, 12):
        if chunk.name == b"fmt " and chunk.start + 14 <= len(start):
            kind, channels, rate, _, block_size = struct.unpack_from("<HHIIH", start, chunk.start)
            if kind not in _PLAIN_WAV_FORMATS:
                break
        elif chunk.name == b"data" and rate and block_size and 0 < chunk.size < UNKNOWN_SIZE:
            return SoundFacts(rate, channels, chunk.size // block_size / rate)
    return SoundFacts(rate, channels, None) if rate else None


def _with_wav_sizes(data: bytes) -> bytes:
    """A program that cannot seek in its output leaves the sizes at 0. The samples then run to the end of the file."""
    samples = next((chunk for chunk in _chunks(data, 12) if chunk.name == b"data"), None)
    if samples is None:
        return data
    has_long_sizes = data[12:16] == b"ds64"  # In RF64, they stand in for those of 32 bits.
    stated = int.from_bytes(data[28:36], "little") if has_long_sizes else samples.size
    if stated or _is_only_chunks(data, samples.start):
        return data
    mended = bytearray(data)
    size = len(data) - samples.start
    if has_long_sizes:
        struct.pack_into("<QQ", mended, 20, len(data) - 8, size)
    else:
        struct.pack_into("<I", mended, 4, min(len(data) - 8, 2**32 - 1))
        struct.pack_into("<I", mended, samples.start - 4, min(size, 2**32 - 1))
    return bytes(mended)


def _is_only_chunks(data: bytes, position: int) -> bool:
    """Whether the rest of the file is whole chunks, such as the tags of a file that really has no samples."""
    for chunk in _chunks(data, position):
        if not _CHUNK_NAME.fullmatch(chunk.name):
            return False
        position = chunk.start + chunk.size
    return 0 <= len(data) - position <= 1


def _ogg_page_end(data: bytes, start: int) -> int:
    """A page is a header, a table of lengths, and that many bytes."""
    table = start + _OGG_HEADER
    content = table + data[table - 1]
    return content + sum(data[table:content])


def _ogg_links(data: bytes) -> list[bytes]:
    """A link of a chain begins with a first page that follows another kind of page."""
    if data.find(_OGG_FIRST_PAGE, 1) < 0:
        return [data]
    starts = [0]
    position = 0
    was_first_page = True
    while 0 <= position <= len(data) - _OGG_HEADER:
        is_first_page = data.startswith(_OGG_FIRST_PAGE, position)
        if is_first_page and not was_first_page:
            starts.append(position)
        was_first_page = is_first_page
        position = data.find(b"OggS", _ogg_page_end(data, position))
    return [data[start:end] for start, end in zip(starts, [*starts[1:], len(data)], strict=True)]


def _after_tags(data: bytes, position: int) -> int:
    """The first place from `position` on that is not in an ID3 tag, or in the zeros that pad one."""
    while True:
        if data.startswith(b"ID3", position) and position + 10 <= len(data):
            size = 0
            for byte in data[position + 6 : position + 10]:
                size = size << 7 | byte & 0x7F
            has_footer = data[position + 5] & 0x10
            position += size + (20 if has_footer else 10)
        elif data.startswith(b"TAG", position):
            position += 128
        else:
            return position
        if zeros := _ZEROS.match(data, position):
            position = max(position, zeros.end())


def _mp3_frame(data: bytes, position: int) -> _Mp3Frame | None:
    """The frame of layer III that starts here, if one does."""
    if position + 4 > len(data) or data[position] != 0xFF or data[position + 1] & 0xE6 != 0xE2:
        return None
    version = data[position + 1] >> 3 & 3
    is_mpeg1 = version == 3
    kbps = (_MPEG1_KBPS if is_mpeg1 else _MPEG2_KBPS)[data[position + 2] >> 4]
    rate_number = data[position + 2] >> 2 & 3
    if version not in _MP3_RATES or rate_number == 3 or not kbps:
        return None
    rate = _MP3_RATES[version][rate_number]
    samples = 1152 if is_mpeg1 else 576
    padding = data[position + 2] >> 1 & 1
    is_mono = data[position + 3] >> 6 == 3
    side_size = (17 if is_mono else 32) if is_mpeg1 else (9 if is_mono else 17)
    return _Mp3Frame(samples * kbps * 125 // rate + padding, samples, rate, 1 if is_mono else 2, side_size)


def _mp3_streams(data: bytes) -> list[SoundStream]:
    """A Xing tag in a stream's first frame counts the frames and bytes of that stream alone. More may follow."""
    streams = []
    start = _after_tags(data, 0)
    while (frame := _mp3_frame(data, start)) is not None:
        tag_start = start + 4 + frame.side_size
        tag = data[tag_start : tag_start + 16]
        name, flags, frames, size = struct.unpack(">4sIII", tag.ljust(16, b"\0"))
        has_tag = name in (b"Xing", b"Info")
        if not (has_tag and flags & 1 and frames):
            first = start + frame.size if has_tag else start
            silence = _silent_frame(data[start : start + 4])
            streams.append(SoundStream(silence + _without_trailer(data[first:]), frame.samples, False))
            break
        following = _after_tags(data, start + size)
        if not (flags & 2 and size >= frame.size and _starts_frames(data, following)):
            streams.append(SoundStream(data[start:]))
            break
        streams.append(SoundStream(data[start : start + size]))
        start = following
    return streams


def _without_trailer(data: bytes) -> bytes:
    """With no count of frames to stop it, the decoder runs into an APE tag or padding at the end, and fails there."""
    if _APE_TAG not in data and not data.endswith(bytes(512)):
        return data
    end = 0
    while (frame := _mp3_frame(data, end)) is not None:
        end += frame.size
    rest = data[_after_tags(data, end) :]
    return data[:end] if rest.startswith(_APE_TAG) or not rest.strip(b"\0") else data


def _starts_frames(data: bytes, position: int) -> bool:
    """Three in a row are no accident, and no slip in a tag's count either."""
    for _ in range(3):
        frame = _mp3_frame(data, position)
        if frame is None:
            return False
        position += frame.size
    return True


def _silent_frame(header: bytes) -> bytes:
    """The smallest frame of this kind.

    Without a Xing tag, libsndfile expects as many frames as the first one fits into the file. With this one in front,
    that is never too few.
    """
    no_checksum = header[1] | 0x01
    lowest_bit_rate = header[2] & 0x0C | 0x10
    smallest = bytes([0xFF, no_checksum, lowest_bit_rate, header[3]])
    frame = _mp3_frame(smallest, 0)
    assert frame is not None
    return smallest.ljust(frame.size, b"\0")
