"""Decoding audio fields."""

from collections.abc import Callable
from functools import partial
from typing import Any

from shardfmt.errors import CorruptError
from shardfmt.format.field import Field
from shardfmt.load.options import RecordSettings
from shardfmt.load.stages.decode import Decode
from shardfmt.load.stages.stage import Batch, Work
from shardfmt.load.stats import Stats
from shardfmt.media.audio import decode_audio
from shardfmt.read.reader import Reader


class DecodeAudio(Decode):
    MEANINGS = ("audio",)

    def __init__(self, reader: Reader, options: RecordSettings, stats: Stats) -> None:
        super().__init__(reader, options, stats)
        self._rate = options.sample_rate
        self.types = {name: Field("float32", (None,), field.nullable) for name, field in self.stored.items()}

    def __call__(self, batch: Batch, work: Work) -> Batch:
        def decode(name: str, files: Callable[[int], Any], row: int) -> Any:
            try:
                return None if (data := files(row)) is None else decode_audio(data, self._rate)
            except CorruptError as error:
                raise self._damage(work, row, name, error) from error

        for name in self.stored:
            batch[name] = self._each(
                partial(decode, name, self._values(name, batch, work)), len(work.numbers), work.spread
            )
        return batch
