"""Cutting a plan into jobs, and having the disk and the object store start on what later jobs need."""

import math
from collections.abc import Iterable, Iterator

from shardfmt.format.field import Field
from shardfmt.load.downloads import Downloads
from shardfmt.load.options import LoaderSettings
from shardfmt.load.plan import Job, Plan
from shardfmt.load.preload import Preload
from shardfmt.load.records import Records
from shardfmt.read.views.view import stored_in

_JOB_SIZE = 2**23  # Bytes. Handing a job to a thread costs about as much as gathering a tenth of this.
_MOST_STEPS_PER_JOB = 32
_STEPS_PER_STEP_AHEAD = 8  # Advice starts one step ahead and gains slowly, so a short run reads little in vain.
_MOST_STEPS_AHEAD = 32


class Schedule:
    """Threads may share it. A race costs only some needless advice."""

    def __init__(self, records: Records, options: LoaderSettings, is_plain: bool) -> None:
        self._ahead, self._batch_size, reader = records.ahead, options.batch_size, records.reader
        self._downloads = Downloads(reader, options) if reader.view.is_remote else None
        self._preload = Preload(reader, records.ahead, options)
        self._advised: tuple[Plan | None, int] = (None, 0)  # Up to which step of which plan.
        self._step_size = _JOB_SIZE  # The bytes that are read for a batch.
        self._made_size = 0  # The bytes of a recent batch, which casts and padding may have made larger.
        if is_plain and options.prefetch != 0:
            self._step_size = fixed_size(records.types.values()) * options.batch_size
            if any(field.placement == "heap" for field in records.types.values()):
                indexes = [stored.index for stored in stored_in(reader.view)]
                self._step_size += options.batch_size * max(index.size // max(1, index.records) for index in indexes)

    def job(self, plan: Plan, step: int, count: int = 1) -> Job:
        """Call it for the steps of a plan in about their order."""
        if self._downloads:
            self._downloads.follow(plan, step)
        self._preload.follow(plan, count)
        end = step + count
        if not self._ahead.wanted or end == plan.steps:
            return plan.job(step, count)
        first = max(end, self._advised[1] if self._advised[0] is plan and step else 0)
        last = min(end + min(count + step // _STEPS_PER_STEP_AHEAD, _MOST_STEPS_AHEAD), plan.steps)
        self._advised = plan, last
        plan.records(step, last - step)  # Puts them all in the plan's window at once.
        return plan.job(step, count, plan.records(first, last - first) if first < last else None)

    def jobs(self, plan: Plan, step: int = 0) -> Iterator[Job]:
        """From `step` to the end. Steps are put together only while their records come from memory."""
        most = 1
        while step < plan.steps:
            fitting = steps_in(_JOB_SIZE, max(self._step_size, self._made_size))
            count = min(most, fitting, plan.steps - 2 - step)  # The last two can be short.
            if count < 2 or not self._ahead.warm or (self._downloads and self._downloads.busy):
                count = 1
            yield self.job(plan, step, count)
            step, most = step + count, 4 * count

    def note_size(self, size: int) -> None:
        """Learn that a batch took this many bytes."""
        self._made_size = (3 * (self._made_size or size) + size) // 4


def fixed_size(types: Iterable[Field]) -> int:
    """The bytes of one record's values that have a fixed size."""
    fixed = (field for field in types if field.placement == "record")
    return sum(field.numpy_dtype.itemsize * math.prod(n or 0 for n in field.shape) for field in fixed)


def steps_in(size: int, step_size: int) -> int:
    """How many batches of `step_size` bytes to read as one, within `size` bytes."""
    return max(1, min(size // max(1, step_size), _MOST_STEPS_PER_JOB))
