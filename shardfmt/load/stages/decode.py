"""Decoding the fields whose meaning has a decoder."""

import random
from collections.abc import Callable
from time import perf_counter
from typing import Any

from shardfmt.errors import CorruptError, quote
from shardfmt.format.field import Field
from shardfmt.load.options import RecordSettings
from shardfmt.load.stages.stage import Batch, Work
from shardfmt.load.stats import Stats
from shardfmt.media.image import decode_image
from shardfmt.order.keys import derive_key
from shardfmt.read.columns import Column
from shardfmt.read.reader import Reader
from shardfmt.storage import buffers


class ImageDecoder:
    """`field` is the type that it gives. If that has one shape, it writes to `out`."""

    def __init__(self, options: RecordSettings, nullable: bool) -> None:
        self._options, self._size = options, options.size
        self.field = Field("uint8", (*(self._size or (None, None)), options.channels), nullable)

    def __call__(self, data: bytes, key: Callable[[], int], out: Any) -> Any:
        options = self._options
        # Each image field of a record draws alike, so that an image and its mask get the same crop.
        draw = random.Random(derive_key("crop", key())).random if options.resize == "random_crop" else float
        return decode_image(
            data,
            size=self._size,
            resize=options.resize,
            channels=options.channels,
            exif=options.exif,
            random=draw,
            out=out,
        )


DECODERS = {"image": ImageDecoder}  # By meaning.


class Decode:
    """For one field. A missing value becomes zeros in a stack, and `None` in a list."""

    def __init__(self, name: str, reader: Reader, options: RecordSettings, stats: Stats) -> None:
        self._name, self._reader, self._stats = name, reader, stats
        stored = reader.schema[name]
        self._decoder = DECODERS[str(stored.meaning)](options, stored.nullable)
        self.field = self._decoder.field

    def __call__(self, batch: Batch, work: Work) -> Batch:
        files = Column(batch[self._name], work.present.get(self._name)).unpacked().values
        field: Any = self.field
        out = buffers.array((len(files), *field.shape), field.numpy_dtype) if field.placement == "record" else None

        def decode(row: int) -> Any:
            if (data := files[row]) is None:
                if out is not None:
                    out[row] = 0
                return None
            start = perf_counter()
            try:
                return self._decoder(data, lambda: work.key(row), None if out is None else out[row])
            except CorruptError as error:
                raise CorruptError(
                    f"{self._reader.where(int(work.numbers[row]))}, field {quote(self._name)}: {error}. "
                    'Pack the data set again without it, or give the loader on_corrupt="replace".'
                ) from error
            finally:
                self._stats.mine()["decoding"] += perf_counter() - start

        decoded = list(work.spread(decode, len(files)))
        batch[self._name] = decoded if out is None else out
        return batch
