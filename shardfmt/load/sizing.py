"""The stages that `truncate` and `pad` ask for, which follow any transform."""

from collections.abc import Mapping

from shardfmt.format.field import Field
from shardfmt.load.options import RecordSettings
from shardfmt.load.records import Records
from shardfmt.load.stages.axes import Axes
from shardfmt.load.stages.pad import LENGTH, Pad
from shardfmt.load.stages.stage import Batch, BatchStage, Schema, Work
from shardfmt.load.stages.tokens import ATTENTION_MASK, INPUT_IDS, PER_TOKEN, EndTokens, attention_mask
from shardfmt.load.stages.truncate import Truncate
from shardfmt.load.stages.vision import VISIBLE
from shardfmt.read.columns import companion


def followers(records: Records, options: RecordSettings) -> dict[str, str]:
    """The entries that are cut and padded along with a field, and that field. A transform may make or drop them."""
    leaders = {name: owner for name, owner in records.owners.items() if name.endswith(VISIBLE)}
    for name in PER_TOKEN:
        field = records.types.get(name)
        if options.transform if field is None else field.is_array and field.shape == (None,):
            leaders[name] = INPUT_IDS
    return leaders


class Sizing:
    """`owners` has the field of each companion."""

    def __init__(self, records: Records, options: RecordSettings, axes: Axes) -> None:
        self.truncates = {name: Truncate(name, axes, option) for name, option in (options.truncate or {}).items()}
        self.pads = {name: Pad(name, axes, option) for name, option in (options.pad or {}).items()}
        self.owners = records.owners | {companion(name, LENGTH, records.types): name for name in self.pads}
        self._followers = set()
        for name, leader in followers(records, options).items():
            if name not in self.pads and name not in self.truncates:
                self._followers.add(name)
            if leader in self.truncates and name not in self.truncates:
                self.truncates[name] = Truncate(name, axes, options.truncate[leader])
            if leader in self.pads and name not in self.pads:
                self.pads[name] = Pad(name, axes, (0, *self.pads[leader].lengths), with_lengths=False)
        if INPUT_IDS in self.pads:
            self.owners[ATTENTION_MASK] = INPUT_IDS
        limits = {name: stage.lengths[0] for name, stage in self.truncates.items()}
        eos = records.dataset.metadata.get("eos") if limits else None
        self._end_tokens = EndTokens(limits, eos, axes.examples if options.transform else records.examples)
        if not options.transform:  # With one, only a batch shows what there is to cut and pad.
            for name in (self.truncates | self.pads).keys() - records.types.keys():
                records.reader.field(name)
            self.padded_types(self.truncated_types(records.types))

    def truncate(self, batch: Batch, work: Work) -> Batch:
        if not self.truncates:
            return batch
        endings = self._end_tokens.find(batch)
        batch = self._run(self.truncates, batch, work)
        self._end_tokens.restore(batch, endings)
        return batch

    def pad(self, batch: Batch, work: Work) -> Batch:
        batch = self._run(self.pads, batch, work)
        if INPUT_IDS in self.pads and ATTENTION_MASK not in batch and batch[INPUT_IDS].ndim == 2:
            batch[ATTENTION_MASK] = attention_mask(batch[INPUT_IDS + LENGTH], batch[INPUT_IDS].shape[1])
        return batch

    def truncated_types(self, types: Schema) -> Schema:
        return types | {name: stage.type(types[name]) for name, stage in self.truncates.items() if name in types}

    def padded_types(self, types: Schema) -> Schema:
        padded = dict(types)
        for name, stage in self.pads.items():
            if self._applies(name, types):
                padded |= stage.types(types.get(name))
        if INPUT_IDS in self.pads and len(padded[INPUT_IDS].shape) == 1:
            padded.setdefault(ATTENTION_MASK, Field("int64", padded[INPUT_IDS].shape))
        return padded

    def pad_values(self) -> dict[str, object]:
        """What each entry that is one dense array was padded with."""
        values: dict[str, object] = {ATTENTION_MASK: 0} if INPUT_IDS in self.pads else {}
        return values | {name: stage.value for name, stage in self.pads.items()}

    def _run(self, stages: Mapping[str, BatchStage], batch: Batch, work: Work) -> Batch:
        for name, stage in stages.items():
            if self._applies(name, batch):
                batch = stage(batch, work)
        return batch

    def _applies(self, name: str, batch: Batch) -> bool:
        return name in batch or name not in self._followers
