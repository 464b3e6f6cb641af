"""The stages that `truncate` and `pad` ask for, which follow any transform."""

from collections.abc import Mapping

from shardfmt.load.options import RecordSettings
from shardfmt.load.records import Records
from shardfmt.load.stages.axes import Axes
from shardfmt.load.stages.pad import LENGTH, Pad
from shardfmt.load.stages.stage import Batch, BatchStage, Schema, Work
from shardfmt.load.stages.truncate import Truncate
from shardfmt.load.stages.vision import VISIBLE
from shardfmt.read.columns import companion


class Sizing:
    """The `__visible` array of a field of boxes is cut and padded with it. `owners` has the field of each companion."""

    def __init__(self, records: Records, options: RecordSettings, axes: Axes) -> None:
        self.truncates = {name: Truncate(name, axes, option) for name, option in (options.truncate or {}).items()}
        self.pads = {name: Pad(name, axes, option) for name, option in (options.pad or {}).items()}
        self.owners = records.owners | {companion(name, LENGTH, records.types): name for name in self.pads}
        self._followers = {name for name in records.owners if name.endswith(VISIBLE)} - {*self.pads, *self.truncates}
        for name, owner in ((name, records.owners[name]) for name in self._followers):
            if owner in self.truncates:
                self.truncates[name] = Truncate(name, axes, options.truncate[owner])
            if owner in self.pads:
                self.pads[name] = Pad(name, axes, (0, *self.pads[owner].lengths), with_lengths=False)
        if not options.transform:  # With one, only a batch shows what there is to cut and pad.
            for name in (self.truncates | self.pads).keys() - records.types.keys():
                records.reader.field(name)
            self.padded_types(self.truncated_types(records.types))

    def truncate(self, batch: Batch, work: Work) -> Batch:
        return self._run(self.truncates, batch, work)

    def pad(self, batch: Batch, work: Work) -> Batch:
        return self._run(self.pads, batch, work)

    def truncated_types(self, types: Schema) -> Schema:
        return types | {name: stage.type(types[name]) for name, stage in self.truncates.items() if name in types}

    def padded_types(self, types: Schema) -> Schema:
        padded = dict(types)
        for name, stage in self.pads.items():
            if self._applies(name, types):
                padded |= stage.types(types.get(name))
        return padded

    def _run(self, stages: Mapping[str, BatchStage], batch: Batch, work: Work) -> Batch:
        for name, stage in stages.items():
            if self._applies(name, batch):
                batch = stage(batch, work)
        return batch

    def _applies(self, name: str, batch: Batch) -> bool:
        return name in batch or name not in self._followers  # A transform may drop a companion.
