"""The stages that the record options ask for, up to `transform`: read, decode, cast and fill."""

import dataclasses
from collections.abc import Mapping

from shardfmt.errors import UsageError
from shardfmt.format.field import Field
from shardfmt.load.options import RecordSettings, as_list
from shardfmt.load.stages.cast import Cast
from shardfmt.load.stages.decode import DECODERS, Decode
from shardfmt.load.stages.fill import Fill
from shardfmt.load.stages.read import Read
from shardfmt.load.stages.stage import Batch, BatchStage, Schema, Work, run
from shardfmt.load.stats import Stats
from shardfmt.read.ahead import ReadAhead
from shardfmt.read.dataset import Dataset, PathOrDataset, open, reader_of


class Records:
    """Threads may share it, and it pickles small."""

    def __init__(self, source: PathOrDataset, options: RecordSettings, whole_shards: bool = False) -> None:
        names = None if options.fields is None else as_list(options.fields) + as_list(options.target)
        verify = options.verify
        if verify is None:
            verify = reader_of(source).verify if isinstance(source, Dataset) else True
        self.dataset = open(source, fields=names, verify=verify)
        self.reader = reader = reader_of(self.dataset)
        self.stats, self.ahead = Stats(), ReadAhead(reader, whole_shards)
        self.decoded = [name for name, field in reader.schema.items() if field.meaning in DECODERS and options.decode]
        if options.size and not self.decoded:
            raise UsageError(f"image_size is for image fields, and none is selected from {self.dataset!r}.")
        fills, casts = options.fill, options.cast or {}
        if not isinstance(fills, Mapping):
            fills = {name: fills for name, field in reader.schema.items() if field.nullable and fills is not None}
        for name in (*fills, *casts):
            reader.field(name)
        self.types: Schema = {}
        self.owners: dict[str, str] = {}  # The field that each companion goes with.
        self._stages: list[BatchStage] = [Read(reader, self.ahead, self.stats)]
        for name, field in reader.schema.items():
            if name in self.decoded:
                self._stages.append(decode := Decode(name, reader, options, self.stats))
                field = decode.field
            if name in casts:
                self._stages.append(cast := Cast(name, field, casts[name]))
                field = cast.field
            self.types[name] = dataclasses.replace(field, nullable=False)
            if field.nullable:
                self._stages.append(fill := Fill(name, field, dict(fills), reader.schema))
                if fill.flags:
                    self.types[fill.flags], self.owners[fill.flags] = Field("bool"), name

    def read(self, work: Work) -> Batch:
        """An entry for each of `types`, in that order."""
        return run(self._stages, dict.fromkeys(self.types), work)
