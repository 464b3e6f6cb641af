"""The stages that the record options ask for, up to `transform`: read, decode, cast and fill."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from shardfmt.errors import CorruptError, Error, UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load.options import RecordSettings, as_list
from shardfmt.load.stages.audio import DecodeAudio
from shardfmt.load.stages.cast import Cast
from shardfmt.load.stages.fill import Fill
from shardfmt.load.stages.fill_steps import FillSteps, step_flags, with_step_flags
from shardfmt.load.stages.read import Read
from shardfmt.load.stages.stage import Batch, BatchStage, Schema, Work, run
from shardfmt.load.stages.tokens import INPUT_IDS, holds_tokens
from shardfmt.load.stages.vision import DecodeVision
from shardfmt.load.stats import Stats
from shardfmt.read.ahead import ReadAhead
from shardfmt.read.columns import MISSING_LABEL, LengthOf
from shardfmt.read.dataset import Dataset, PathOrDataset, open, reader_of
from shardfmt.read.reader import Reader
from shardfmt.read.views.view import read_from
from shardfmt.storage.shards import Numbers

INDEX = "__index__"

_SAMPLE = 32
_MEASURED = 2**16  # The records whose lengths are read. That needs only their heads.


class Records:
    """Threads may share it, and it pickles small. `decoded` names the fields that are given as images."""

    def __init__(self, source: PathOrDataset, options: RecordSettings, whole_shards: bool = False) -> None:
        verify = options.verify
        if verify is None:
            verify = reader_of(source).verify if isinstance(source, Dataset) else True
        self.dataset = with_step_flags(_selected(source, options, verify))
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
        fills, casts = options.fill, _casts(reader, options)
        flags_of_steps = step_flags(reader)
        if not isinstance(fills, Mapping):
            may_lack = [name for name, field in reader.schema.items() if field.nullable or name in flags_of_steps]
            fills = {} if fills is None else dict.fromkeys(may_lack, fills)
        for name in (*fills, *casts):
            reader.field(name)
        self.types: Schema = {}
        self.owners: dict[str, str] = {}  # The field that each companion goes with.
        self.evident_when_missing: set[str] = set()  # Fields whose missing values show without a companion.
        self._stages: list[BatchStage] = [Read(reader, self.ahead, self.stats), *decoders]
        decoded = {name: field for decoder in decoders for name, field in decoder.types.items()}
        for name, field in (reader.schema | decoded).items():
            marker = {"label": MISSING_LABEL, "mask": options.mask_fill}.get(reader.schema[name].meaning or "")
            if name in casts:
                if name in flags_of_steps and name in fills and "float" in field.dtype:  # NaN fits no integer.
                    self._stages.append(FillSteps(name, field, 0, keeps_flags=True))
                self._stages.append(cast := Cast(name, field, casts[name]))
                field = cast.field
            self.types[name] = dataclasses.replace(field, nullable=False)
            if field.nullable:
                self._stages.append(fill := Fill(name, field, marker, dict(fills), reader.schema))
                if fill.is_evident:
                    self.evident_when_missing.add(name)
                if fill.flags:
                    self.types[fill.flags], self.owners[fill.flags] = Field("bool"), name
            if name in decoded and name in vision.companions:
                beside, self.types[beside] = vision.companions[name]
                self.owners[beside] = name
        for name, flags in flags_of_steps.items():
            self._handle_missing_steps(name, flags, fills)
        self.has_index = bool(options.index)
        if self.has_index:
            if INDEX in self.types:
                raise UsageError(f"index=True adds {quote(INDEX)}, but a field has that name. Leave one of them out.")
            self.types[INDEX] = Field("int64")

    def _handle_missing_steps(self, name: str, flags: str, fills: Mapping[str, Any]) -> None:
        """As with a nullable field, the flags go with the field, and `fill` does away with them."""
        are_flags_wanted = flags in self.reader.asked_for
        if name in fills:
            self._stages.append(FillSteps(name, self.types[name], fills[name], are_flags_wanted))
            if not are_flags_wanted:
                del self.types[flags]
        elif not are_flags_wanted:
            self.owners[flags] = name
            if "float" in self.reader.schema[name].dtype:
                self.evident_when_missing.add(name)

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

    def examples(self) -> Iterator[Batch]:
        """The stored tokens of a few records. They are read one by one, so that no store sends a whole shard."""
        names = [name for name in self.reader.schema if holds_tokens(name)]
        for number in _spaced(len(self.dataset), _SAMPLE // 2).tolist():
            with suppress(CorruptError):  # Damage is reported when its record is delivered.
                yield self.reader.view.record(number, names, self.reader.verify)


def _selected(source: PathOrDataset, options: RecordSettings, verify: bool) -> Dataset:
    """The fields to read. A target that is not stored is for a transform to make."""
    if options.fields is None:
        return open(source, verify=verify)
    targets = as_list(options.target)
    if targets and options.has_transform:
        source = source if isinstance(source, Dataset) else open(source)
        targets = [name for name in targets if name in source.schema]
    return open(source, fields=as_list(options.fields) + targets, verify=verify)


def _casts(reader: Reader, options: RecordSettings) -> dict[str, Any]:
    """Padded `input_ids` go into an embedding, which takes none of the narrow types that tokens are stored in."""
    casts = dict(options.cast or {})
    tokens = reader.schema.get(INPUT_IDS)
    if tokens and INPUT_IDS in (options.pad or ()) and tokens.dtype in ("int8", "int16", "uint8", "uint16", "uint32"):
        casts.setdefault(INPUT_IDS, "int64")
    return casts


def _spaced(size: int, count: int) -> Numbers:
    return np.linspace(0, size - 1, min(size, count)).astype(np.int64)
