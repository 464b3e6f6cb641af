"""The one path from records to their batch, which every loader wraps."""

from collections.abc import Iterator

import numpy as np

from shardfmt.errors import CorruptError, Error
from shardfmt.load.form import Form
from shardfmt.load.options import LoaderSettings
from shardfmt.load.plan import Job
from shardfmt.load.records import Records
from shardfmt.load.replace import StandIns
from shardfmt.load.schedule import Schedule
from shardfmt.load.sizing import Sizing, followers
from shardfmt.load.stages.axes import Axes
from shardfmt.load.stages.stage import Batch, Spread, Work, in_turn, run
from shardfmt.load.stages.transform import BatchTransform, Transform
from shardfmt.read.dataset import PathOrDataset


class Batcher:
    """Takes the records of a `Job` through the row of stages. Threads may share it."""

    def __init__(self, source: PathOrDataset, options: LoaderSettings) -> None:
        self._options = options
        self.records = records = Records(source, options, whole_shards=options.shuffle == "blocks")
        self.view, self.stand_ins = records.reader.view, StandIns(records)
        self._transforms, self.axes = [], Axes(records.types)
        if options.transform is not None:
            padded = set(options.pad or ())
            truncated = set(options.truncate or ())
            for name, leader in followers(records, options).items():
                padded |= {name} if leader in padded else set()
                truncated |= {name} if leader in truncated else set()
            self._transforms = [transform := Transform(options.transform, records, padded, truncated)]
            self.axes = transform.axes
        self.sizing = Sizing(records, options, self.axes)
        self.dense = set(self.sizing.pad_values())  # The entries that are one array, even if their type has a * axis.
        function = options.batch_transform
        self.batch_transform = None if function is None else BatchTransform(function, records.stats)
        self.form = Form(records, options, self.sizing.owners)
        self.is_plain = records.is_plain and options.transform is None  # Whether no stage goes record by record.
        self.schedule = Schedule(records, options, self.is_plain)

    def whole(self, job: Job, spread: Spread = in_turn) -> Batch:
        """All the records of a job as one batch. Several steps need entries that are all of a fixed size."""
        if self.batch_transform is None or job.steps == 1:
            return self._finished(*self.unpadded(job, spread), job, 0)
        batches = [self.whole(job.part(step), spread) for step in range(job.steps)]
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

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
                work = Work(numbers, int)
                batch = self._finished(self.sizing.truncate(batch, work), work, job, start // size)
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
        return self.sizing.truncate(run(self._transforms, batch, work), work), work

    def _finished(self, batch: Batch, work: Work, job: Job, step: int) -> Batch:
        batch = self.sizing.pad(batch, work)
        return batch if self.batch_transform is None else self.batch_transform(batch, job.batch_key(step))
