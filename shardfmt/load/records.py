"""The stages that the record options ask for, up to `transform`: read, decode, cast and fill."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from shardfmt.errors import Error, UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load.options import RecordSettings, as_list
from shardfmt.load.stages.audio import DecodeAudio
from shardfmt.load.stages.cast import Cast
from shardfmt.load.stages.fill import Fill
from shardfmt.load.stages.read import Read
from shardfmt.load.stages.stage import Batch, BatchStage, Schema, Work, run
from shardfmt.load.stages.vision import DecodeVision
from shardfmt.load.stats import Stats
from shardfmt.read.ahead import ReadAhead
from shardfmt.read.columns import LengthOf
from shardfmt.read.dataset import Dataset, PathOrDataset, open, reader_of
from shardfmt.read.views.view import read_from
from shardfmt.storage.shards import Numbers

INDEX = "__index__"

_SAMPLE = 32
_MEASURED = 2**16  # The records whose lengths are read. That needs only their heads.


class Records:
    """Threads may share it, and it pickles small. `decoded` names the fields that are given as images."""

    def __init__(self, source: PathOrDataset, options: RecordSettings, whole_shards: bool = False) -> None:
        names = None if options.fields is None else as_list(options.fields) + as_list(options.target)
        verify = options.verify
        if verify is None:
            verify = reader_of(source).verify if isinstance(source, Dataset) else True
        self.dataset = open(source, fields=names, verify=verify)
        self.reader = reader = reader_of(self.dataset)
        self.stats, self.ahead = Stats(), ReadAhead(reader, whole_shards)
        vision, audio = DecodeVision(reader, options, self.stats), DecodeAudio(reader, options, self.stats)
        decoders = [decoder for decoder in (vision, audio) if decoder.stored and options.decode]
        self.decoded = vision.images if options.decode else []
        self.is_plain = all(decoder.is_plain for decoder in decoders)  # Whether no stage goes record by record.
        for option, kind, found in (
            ("image_size", "image", vision.images or vision.masks),
            ("flip", "image", vision.images or vision.masks),
            ("normalize", "image", vision.images),
            ("sample_rate", "audio", audio.stored),
        ):
            if getattr(options, option) and not found:
                raise UsageError(
                    f"{option} is for {kind} fields, and none is selected from {self.dataset!r}. To read a stored "
                    f'field as one, use shardfmt.open(path, types={{"name": "{kind}"}}).'
                )
        fills, casts = options.fill, options.cast or {}
        if not isinstance(fills, Mapping):
            fills = {name: fills for name, field in reader.schema.items() if field.nullable and fills is not None}
        for name in (*fills, *casts):
            reader.field(name)
        self.types: Schema = {}
        self.owners: dict[str, str] = {}  # The field that each companion goes with.
        self._stages: list[BatchStage] = [Read(reader, self.ahead, self.stats), *decoders]
        decoded = {name: field for decoder in decoders for name, field in decoder.types.items()}
        for name, field in (reader.schema | decoded).items():
            if name in casts:
                self._stages.append(cast := Cast(name, field, casts[name]))
                field = cast.field
            self.types[name] = dataclasses.replace(field, nullable=False)
            if field.nullable:
                self._stages.append(fill := Fill(name, field, dict(fills), reader.schema))
                if fill.flags:
                    self.types[fill.flags], self.owners[fill.flags] = Field("bool"), name
            if name in decoded and name in vision.companions:
                beside, self.types[beside] = vision.companions[name]
                self.owners[beside] = name
        self.has_index = bool(options.index)
        if self.has_index:
            if INDEX in self.types:
                raise UsageError(f"index=True adds {quote(INDEX)}, but a field has that name. Leave one of them out.")
            self.types[INDEX] = Field("int64")

    def read(self, work: Work) -> Batch:
        """An entry for each of `types`, in that order."""
        batch = run(self._stages, dict.fromkeys(self.types), work)
        if self.has_index:
            batch[INDEX] = work.numbers.copy()
        return batch

    def sample(self) -> Numbers:
        """The records that a transform is tried on: some evenly spaced, and each * field's shortest and longest."""
        reader, chosen = self.reader, [_spaced(len(self.dataset), _SAMPLE)]
        names = [LengthOf(name) for name, field in reader.schema.items() if field.placement == "heap"]
        if names and len(self.dataset) > _SAMPLE and not reader.view.is_remote:
            with suppress(Error):  # Damage is reported when its record is read.
                numbers = _spaced(len(self.dataset), _MEASURED)
                for lengths, _ in read_from(reader.view, numbers, names[:_SAMPLE], False).values():
                    chosen.append(numbers[[lengths.argmin(), lengths.argmax()]])
        return np.unique(np.concatenate(chosen))


def _spaced(size: int, count: int) -> Numbers:
    return np.linspace(0, size - 1, min(size, count)).astype(np.int64)
