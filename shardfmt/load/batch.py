"""The one path from records to their batch, which every loader wraps."""

from collections.abc import Iterator

from shardfmt.errors import CorruptError, Error
from shardfmt.load.form import Form
from shardfmt.load.options import LoaderSettings
from shardfmt.load.plan import Job
from shardfmt.load.records import Records
from shardfmt.load.replace import StandIns
from shardfmt.load.schedule import Schedule
from shardfmt.load.stages.pad import LENGTH, Pad
from shardfmt.load.stages.stage import Batch, Spread, Work, in_turn, run
from shardfmt.load.stages.transform import Transform
from shardfmt.read.columns import companion
from shardfmt.read.dataset import PathOrDataset


class Batcher:
    """Takes the records of a `Job` through the row of stages. Threads may share it."""

    def __init__(self, source: PathOrDataset, options: LoaderSettings) -> None:
        self._options = options
        self.records = records = Records(source, options, whole_shards=options.shuffle == "blocks")
        self.view, self.stand_ins = records.reader.view, StandIns(records)
        self.pads = {name: Pad(name, records.types.get(name), option) for name, option in (options.pad or {}).items()}
        owners = records.owners | {companion(name, LENGTH, records.types): name for name in self.pads}
        self._transforms = []
        if options.transform is None:  # With one, only the batch shows what there is to pad.
            for name, pad in self.pads.items():
                records.reader.field(name)
                pad.types(records.types[name])
        else:
            self._transforms.append(
                Transform(options.transform, records.types, self.pads, records.reader, records.stats)
            )
        self.form = Form(records, options, owners)
        self.is_plain = not records.decoded and options.transform is None  # Whether no stage goes record by record.
        self.schedule = Schedule(records, options, self.is_plain)

    def whole(self, job: Job, spread: Spread = in_turn) -> Batch:
        """All the records of a job as one batch."""
        batch, work = self.unpadded(job, spread)
        return run(self.pads.values(), batch, work)

    def batches(self, job: Job, spread: Spread = in_turn) -> Iterator[Batch]:
        """The batch of each of a job's steps. They are read together, which shares out Python's part of the work."""
        size = self._options.batch_size
        try:
            together = None if job.steps == 1 else self.records.read(Work(job.numbers, int, spread, job.upcoming))
        except Error:  # Again one by one, so that the batches before the bad one are delivered.
            together = None
        for start in range(0, job.steps * size, size):
            numbers = job.numbers[start : start + size]
            if together is None:
                batch = self.whole(job.part(start // size), spread)
            else:
                batch = {name: values[start : start + size] for name, values in together.items()}
                batch = run(self.pads.values(), batch, Work(numbers, int))
            if not start:
                self.schedule.note_size(sum(getattr(values, "nbytes", 0) for values in batch.values()))
            yield batch

    def unpadded(self, job: Job, spread: Spread = in_turn) -> tuple[Batch, Work]:
        try:
            batch = self.records.read(work := Work(job.numbers, job.record_key, spread, job.upcoming))
        except CorruptError:
            if self._options.on_corrupt == "raise":
                raise
            job = self.stand_ins.choose(job)
            batch = self.records.read(work := Work(job.numbers, job.record_key, spread))
        return run(self._transforms, batch, work), work
