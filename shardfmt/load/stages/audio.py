"""Decoding audio fields."""

from collections.abc import Callable
from functools import partial
from typing import Any

from shardfmt.errors import CorruptError, UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load.options import RecordSettings
from shardfmt.load.stages.decode import Decode
from shardfmt.load.stages.stage import Batch, Work
from shardfmt.load.stats import Stats
from shardfmt.media.audio import decode_audio, read_audio
from shardfmt.read.reader import Reader
from shardfmt.read.sounds import sampled_rates


class DecodeAudio(Decode):
    """Without `sample_rate`, all the files of a field must have one rate, because samples do not show theirs.

    A sample of the files is compared when the loader is made. That also fixes the rate for all threads, workers and
    ranks, which compare each file with it as they decode.
    """

    MEANINGS = ("audio",)

    def __init__(self, reader: Reader, options: RecordSettings, stats: Stats) -> None:
        super().__init__(reader, options, stats)
        self._rate = options.sample_rate
        self.types = {name: Field("float32", (None,), field.nullable) for name, field in self.stored.items()}
        self._first_seen: dict[str, tuple[int, int]] = {}  # For each field, its rate and a record that has it.
        if options.decode and self._rate is None:
            for name in self.stored:
                for rate, number in sampled_rates(reader.view, name).items():
                    self._check_rate(name, rate, number)

    def __call__(self, batch: Batch, work: Work) -> Batch:
        def decode(name: str, files: Callable[[int], Any], row: int) -> Any:
            data = files(row)
            if data is None:
                return None
            try:
                if self._rate is not None:
                    return decode_audio(data, self._rate)
                samples, rate = read_audio(data)
            except CorruptError as error:
                raise self._damage(work, row, name, error) from error
            self._check_rate(name, rate, int(work.numbers[row]))
            return samples

        for name in self.stored:
            batch[name] = self._each(
                partial(decode, name, self._values(name, batch, work)), len(work.numbers), work.spread
            )
        return batch

    def _check_rate(self, name: str, rate: int, number: int) -> None:
        expected, other_number = self._first_seen.setdefault(name, (rate, number))
        if rate != expected:
            raise UsageError(
                f"{self._reader.where(number)}, field {quote(name)}: the sound has {rate:,} samples a second, but "
                f"{self._reader.where(other_number)} has {expected:,}. Give the loader the rate that the model "
                "expects, as in sample_rate=16_000."
            )
