"""The one path from record numbers to a batch. Every loader runs it, and so does PyTorch's map-style data set."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from shardfmt import kernel
from shardfmt.errors import CorruptError, Error, UsageError, listing
from shardfmt.format.field import Field
from shardfmt.load.options import LoaderOptions, RecordOptions
from shardfmt.load.readahead import ReadAhead
from shardfmt.load.selection import select
from shardfmt.load.stages.audio import DecodeAudio
from shardfmt.load.stages.cast import Cast
from shardfmt.load.stages.channels import ChannelsLast
from shardfmt.load.stages.erase import EraseLast
from shardfmt.load.stages.fill import Fill, with_step_flags
from shardfmt.load.stages.normalize import Normalize
from shardfmt.load.stages.pad import Pad
from shardfmt.load.stages.read import AddIndex, Read
from shardfmt.load.stages.stack import Stack
from shardfmt.load.stages.stage import Batch, BatchContext, MapRows, Schema, Setup, Stage, StageChain, map_in_turn
from shardfmt.load.stages.target import FeaturesAndTarget
from shardfmt.load.stages.transform import BatchTransform, Transform
from shardfmt.load.stages.truncate import Truncate
from shardfmt.load.stages.video import DecodeVideo
from shardfmt.load.stages.vision import DecodeVision
from shardfmt.load.stand_ins import StandIns
from shardfmt.load.stats import Stats
from shardfmt.read.dataset import Dataset, PathOrDataset, reader_of
from shardfmt.read.stored import stored_in
from shardfmt.sampling.passes import PassHistory
from shardfmt.sampling.plan import Job, Plan

STAGES: Sequence[type[Stage]] = (
    Read,
    DecodeVision,
    DecodeVideo,
    DecodeAudio,
    Cast,
    Fill,
    Stack,
    AddIndex,
    Transform,
    Normalize,
    EraseLast,
    Truncate,
    Pad,
    BatchTransform,
)

_JOB_SIZE = 2**23  # Bytes. Handing a job to a thread costs about as much as gathering a tenth of this.
_MOST_STEPS_PER_JOB = 32


class Pipeline:
    """Those of the stages that the options and the fields call for. Threads may share it, and it pickles small."""

    def __init__(self, source: PathOrDataset, options: RecordOptions, stages: Sequence[type[Stage]] = STAGES) -> None:
        selected, options = select(source, options)
        metadata = selected.metadata
        self.reader = with_step_flags(reader_of(selected))
        self.dataset = Dataset(self.reader, metadata)
        self.stats = Stats()
        self.read_ahead = ReadAhead(self.reader, options if isinstance(options, LoaderOptions) else None)

        schema = self.reader.schema
        setup = Setup(self.reader, metadata, options, self.stats, self.read_ahead, types=schema, read_types=schema)
        # Each stage is built from the types that the one before gives, as far as those are known without trying a
        # transform. `read_types` stays at those of the *shared* stages, which may be run for several steps at once.
        self._untyped_stages: list[Stage] = []
        for stage_type in stages:
            stage = stage_type(setup)
            if not stage.is_needed:
                continue
            setup.stages.append(stage)
            if stage.calls_the_user or self._untyped_stages:
                self._untyped_stages.append(stage)
            else:
                setup.types = stage.types_after(setup.types)
            if not any(each.needs_one_step for each in setup.stages):
                setup.read_types = setup.types

        self.stages = setup.stages
        self.read_types = setup.read_types
        self.has_images = bool(setup.images)
        self.image_lists = setup.image_lists
        self.has_channels_last = ChannelsLast(setup)
        self.pad_values = setup.pad_values
        self.split_target = FeaturesAndTarget(setup)
        self.is_vectorized = not any(stage.goes_record_by_record for stage in self.stages)
        self._known_types = setup.types
        shared_stages = list(takewhile(lambda stage: not stage.needs_one_step, self.stages))
        self._run_shared_stages = StageChain(shared_stages, list(self.read_types))
        self._step_stages = self.stages[len(shared_stages) :]

    def make_batch(self, context: BatchContext) -> Batch:
        return self._run_step_stages(self._run_shared_stages(context), context)

    def _run_step_stages(self, batch: Batch, context: BatchContext) -> Batch:
        for stage in self._step_stages:
            batch = stage(batch, context)
        return batch

    def find_types(self) -> tuple[Schema, set[str]]:
        """The type of each entry, and which entries are one array though they have a * axis. It tries any transform."""
        types = self._known_types
        if self.image_lists and not any(stage.calls_the_user for stage in self.stages):
            raise UsageError(f"The images of {listing(self.image_lists)} need one size here. Pass image_size.")
        dense = set(self.pad_values)
        for stage in self._untyped_stages:
            types = stage.types_after(types)
            if isinstance(stage, BatchTransform):
                dense = stage.dense
        return types, dense


class StepPipeline(Pipeline):
    """Makes the batches of a plan's steps."""

    def __init__(self, source: PathOrDataset, options: LoaderOptions) -> None:
        super().__init__(source, options)
        self.options = options
        self._stand_ins = StandIns(self._run_shared_stages, len(self.dataset))
        self._record_size = _JOB_SIZE  # The bytes that are read for a record.
        self._made_size = 0  # The bytes of a recent batch, which casts and padding may have made larger.
        if options.prefetch != 0:
            record_size = fixed_size(self.read_types.values())
            if any(field.placement == "heap" for field in self.read_types.values()):
                indexes = [stored.index for stored in stored_in(self.reader.view)]
                # The texts of a compact shard get their slots as they are read.
                sizes = (max(index.size // max(1, index.records), index.layout.head_size) for index in indexes)
                record_size += max(sizes)
            self._record_size = record_size

    def jobs(self, plan: Plan, first_step: int = 0) -> Iterator[Job]:
        """From that step to the end. Small steps are read together, but only while their records come from memory."""
        step = first_step
        most_steps = 1  # It grows, so that the first batch comes soon.
        while plan.steps_up_to(step + 1) > step:
            fitting = steps_in(_JOB_SIZE, max(self._record_size * plan.usual_batch_size(), self._made_size))
            count = plan.steps_up_to(step + min(most_steps, fitting) + 2) - 2 - step  # The last two can be short.
            has_little_work = all(stage.has_little_work for stage in self.stages)
            if count < 2 or not has_little_work or not self.read_ahead.is_all_in_memory:
                count = 1
            yield self.job(plan, step, count)
            step += count
            most_steps = 4 * count

    def job(self, plan: Plan, step: int, count: int = 1) -> Job:
        """Call it for the steps of a plan in about their order."""
        return plan.job(step, count, self.read_ahead.before_steps(plan, step, count))

    def batches_of_job(self, job: Job, map_rows: MapRows = map_in_turn) -> Iterator[Batch]:
        """The batch of each of a job's steps. They are read together, which shares out Python's part of the work."""
        try:
            together = None if job.steps == 1 else self._run_shared_stages(_context_of(job, map_rows))
        except Error:  # Again one by one, so that the batches before the bad one are delivered.
            together = None
        for index in range(job.steps):
            if together is None:
                batch = self.one_batch(job.part(index), map_rows)
            else:
                rows = job.rows_of(index)
                batch = {name: values[rows] for name, values in together.items()}
                if self._step_stages:
                    batch = self._run_step_stages(batch, _context_of(job.part(index), map_rows))
            if not index:
                made_size = sum(getattr(values, "nbytes", 0) for values in batch.values())
                self._made_size = (3 * (self._made_size or made_size) + made_size) // 4
            yield batch

    def one_batch(self, job: Job, map_rows: MapRows = map_in_turn) -> Batch:
        """All the records of a job as one batch. Several steps need entries that are all of a fixed size."""
        if job.steps > 1 and self.options.batch_transform is not None:
            batches = [self.one_batch(job.part(index), map_rows) for index in range(job.steps)]
            return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        context = _context_of(job, map_rows)
        try:
            batch = self._run_shared_stages(context)
        except CorruptError:
            if self.options.on_corrupt == "raise":
                raise
            context = _context_of(self._stand_ins.choose(job), map_rows)
            batch = self._run_shared_stages(context)
        return self._run_step_stages(batch, context)

    def report(self) -> dict[str, Any]:
        return self.stats.report() | {"replaced": len(self._stand_ins.replaced), "kernel": kernel.NAME}


def report_without_waiting(pipeline: StepPipeline, history: PassHistory) -> dict[str, Any]:
    """A loader's statistics, for a framework that reads ahead by itself. How long its trainer waited is not known."""
    report = {name: value for name, value in pipeline.report().items() if not name.startswith("wait")}
    return report | {"groups": history.group_progress()} if pipeline.options.mix_by else report


def _context_of(job: Job, map_rows: MapRows) -> BatchContext:
    return BatchContext(job.draws.records, job.record_keys, job.batch_key, map_rows, job.upcoming)


def fixed_size(types: Iterable[Field]) -> int:
    """The bytes of one record's values that have a fixed size."""
    fixed = (field for field in types if field.placement == "record")
    return sum(field.numpy_dtype.itemsize * math.prod(size or 0 for size in field.shape) for field in fixed)


def steps_in(size: int, step_size: int) -> int:
    """How many batches of `step_size` bytes to read as one, within `size` bytes."""
    return max(1, min(size // max(1, step_size), _MOST_STEPS_PER_JOB))
