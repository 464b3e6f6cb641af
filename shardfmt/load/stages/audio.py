"""Decoding audio fields."""

from collections.abc import Callable
from functools import partial
from typing import Any

from shardfmt.errors import CorruptError, UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load.stages.decode import Decode, value_getter
from shardfmt.load.stages.stage import Batch, BatchContext, Setup
from shardfmt.media.audio import decode_audio, read_audio
from shardfmt.read.sounds import sampled_rates


class DecodeAudio(Decode):
    """Without `sample_rate`, all the files of a field must have one rate, because samples do not show theirs.

    A sample of the files is compared when the loader is made. That also fixes the rate for all threads, workers and
    ranks, which compare each file with it as they decode.
    """

    MEANINGS = ("audio",)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._refuse_unused("sample_rate", "audio", list(self._stored))
        self._rate = setup.options.sample_rate
        self._decoded_types = {name: Field("float32", (None,), field.nullable) for name, field in self._stored.items()}
        self._first_seen: dict[str, tuple[int, int]] = {}  # For each field, its rate and a record that has it.
        if self.is_needed and self._rate is None:
            for name in self._stored:
                for rate, number in sampled_rates(setup.reader.view, name).items():
                    self._check_rate(name, rate, number)

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        for name in self._stored:
            decode = partial(self._decode, name, value_getter(name, batch, context), context)
            with self._timed(context):
                batch[name] = list(context.map_rows(decode, len(context.numbers)))
        return batch

    def _decode(self, name: str, get_file: Callable[[int], Any], context: BatchContext, row: int) -> Any:
        file = get_file(row)
        if file is None:
            return None
        try:
            if self._rate is not None:
                return decode_audio(file, self._rate)
            samples, rate = read_audio(file)
        except CorruptError as error:
            raise self._damage(context, row, name, error) from error
        self._check_rate(name, rate, int(context.numbers[row]))
        return samples

    def _check_rate(self, name: str, rate: int, number: int) -> None:
        expected, other_number = self._first_seen.setdefault(name, (rate, number))
        if rate != expected:
            raise UsageError(
                f"{self._reader.where(number)}, field {quote(name)}: the sound has {rate:,} samples a second, but "
                f"{self._reader.where(other_number)} has {expected:,}. Give the loader the rate that the model "
                "expects, as in sample_rate=16_000."
            )
