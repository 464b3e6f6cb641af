"""The rates, channels and durations of an audio field, mostly found from the headers of its files."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from shardfmt.arrays import Numbers
from shardfmt.errors import CorruptError
from shardfmt.media.audio import SoundFormat, audio_format, audio_seconds
from shardfmt.media.audio_files import SoundFacts, header_facts
from shardfmt.read.gather import StartOf
from shardfmt.read.view import View

_HEADERS = 1024  # Read at a time, and also how many evenly spaced records are looked at for their rates.
_WHOLE_FILES = 16  # How many are read for their rates, where the headers do not tell.


def durations(view: View, name: str, numbers: Numbers) -> NDArray[np.float64]:
    """In seconds, and 0 for a file that is missing or broken. No checksum is checked."""
    seconds = np.zeros(len(numbers))
    for start in range(0, len(numbers), _HEADERS):
        for row, facts in enumerate(_headers(view, name, numbers[start : start + _HEADERS]), start):
            if facts is not None and facts.seconds is not None:
                seconds[row] = facts.seconds
                continue
            with suppress(CorruptError):
                data = view.record(int(numbers[row]), [name], False)[name]
                seconds[row] = 0 if data is None else audio_seconds(data)
    return seconds


def sampled_rates(view: View, name: str) -> dict[int, int]:
    """The rates in a sample of the records, each with the number of an intact record that has it."""
    rates: dict[int, int] = {}
    for found, number in sampled_formats(view, name).items():
        rates.setdefault(found.rate, number)
    return rates


def sampled_formats(view: View, name: str) -> dict[SoundFormat, int]:
    """Those in a sample of the records, each with the number of an intact record that has it."""
    numbers = _sample(view)
    by_header: dict[SoundFormat, list[int]] = {}
    unknown = []
    for number, facts in zip(numbers.tolist(), _headers(view, name, numbers), strict=True):
        if facts is None:
            unknown.append(number)
        else:
            by_header.setdefault(SoundFormat(facts.rate, facts.channels), []).append(number)
    # The headers were not checked, so they only say which files to read: the first intact one of each group.
    groups = [alike[:_WHOLE_FILES] for alike in by_header.values()]
    groups += [[number] for number in {*unknown[:: len(unknown) // _WHOLE_FILES + 1], *unknown[-1:]}]
    formats: dict[SoundFormat, int] = {}
    for group in sorted(groups):
        for number in group:
            with suppress(CorruptError):  # Damage is reported when its record is delivered.
                data = view.record(number, [name], True)[name]
                if data is not None:
                    formats.setdefault(audio_format(data), number)
                break
    return formats


def _sample(view: View) -> Numbers:
    """Evenly spaced records, and the first ones of blocks, so that a small part of a `concat` is not missed."""
    if view.is_remote:  # Each shard that is touched must be downloaded.
        return np.arange(min(len(view), _WHOLE_FILES))
    spaced = np.linspace(0, len(view) - 1, min(len(view), _HEADERS)).astype(np.int64)
    sizes = view.blocks()
    block_starts = (sizes.cumsum() - sizes)[sizes > 0]
    return np.union1d(spaced, block_starts[:: len(block_starts) // _HEADERS + 1])


def _headers(view: View, name: str, numbers: Numbers) -> list[SoundFacts | None]:
    try:
        starts = view.read(numbers, [StartOf(name)], False)[name].unpacked().values
    except CorruptError:
        return [None] * len(numbers)
    return [None if start is None else header_facts(start) for start in starts]
