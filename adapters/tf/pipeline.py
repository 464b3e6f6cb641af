"""The `tf.data` pipeline around the core's batches."""

import json
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any

import numpy as np
import tensorflow as tf
from xxhash import xxh3_64_hexdigest

from shardfmt.arguments import takes
from shardfmt.errors import UsageError
from shardfmt.load.options import LoaderOptions
from shardfmt.load.order import timeline_of
from shardfmt.load.pipeline import StepPipeline, fixed_size, report_without_waiting, steps_in
from shardfmt.load.stages.stage import Batch, MapRows, map_in_turn
from shardfmt.load.threads import Threads, thread_count
from shardfmt.read.dataset import PathOrDataset
from shardfmt.sampling.passes import Cursor, PassHistory
from shardfmt.sampling.plan import Job, Plan
from shardfmt.sampling.state import check_identity
from shardfmt.storage.machine import ranks_here

from .calls import call, plain
from .internals import is_sharded_by_keras, keep_length_unknown, running_keras_method
from .tensors import Carrier

_RECORDS_PER_READ = 64  # When single records are delivered.
_BYTES_PER_CALL = 2**23
_LARGE_BATCH = 2**23  # Bytes. Larger batches are read one to a call, and so are never copied.
_IS_WATCHED = " "  # Ends a signature, except in a checkpoint of release 0.2.0, whose passes had fewer operations.


@takes(LoaderOptions)
def dataset(path: PathOrDataset, *, batch_size: int | None = None, **options: Any) -> tf.data.Dataset:
    """The batches of `shardfmt.Loader`, with the same options, as tensors; without `batch_size`, single records.

    A field whose size varies is batched as a `tf.RaggedTensor`. Each pass takes the next epoch, also when the last
    one was cut short. Its cardinality is known, and its iterators can be checkpointed. Its attribute `epoch` is the
    variable that says which epoch a new pass reads: checkpoint it too, because an iterator knows its epoch only in
    mid-pass.

    `state_after(steps)` gives the state for `state=` after that many steps, and `stats()` what has been read.
    """
    single = batch_size is None
    for name in ("pad", "batch_transform", "bucket_by"):
        if single and options.get(name):
            raise UsageError(f"{name} is for batches: pass batch_size.")
    given = LoaderOptions.parse({"batch_size": 1 if single else batch_size, **options})
    source = _Source(path, given, single)
    # The signature travels with the epoch, so that a checkpoint of an iterator holds it.
    passes = tf.data.Dataset.range(1).map(plain(lambda _: (source.epoch_of_new_pass(), source.signature)))
    elements = passes.flat_map(plain(lambda epoch, signature: source.one_pass(epoch, signature)))
    settings = tf.data.Options()
    settings.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    settings.experimental_optimization.inject_prefetch = False  # It would end an epoch before its last step.
    settings.experimental_warm_start = False  # An iterator that Keras makes and never uses would begin a pass.
    if given.world_size > 1:  # Sharding again would lose records.
        settings.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    if source.history.steps_vary:
        elements = elements.with_options(settings)
    elif source.first.steps == source.steps:
        elements = elements.apply(tf.data.experimental.assert_cardinality(source.steps)).with_options(settings)
    else:
        elements = _with_nominal_length(elements, source.steps, settings)
    elements.epoch = source.epoch
    elements.pass_history = source.history
    elements.state_after = lambda steps: source.history.state_after(steps)
    elements.stats = source.stats
    return elements


def _with_nominal_length(elements: tf.data.Dataset, steps: int, settings: tf.data.Options) -> tf.data.Dataset:
    """For a data set whose first pass is short. With no known length, Keras cuts every epoch to that of the first.

    tf.data takes the repetition of a data set of unknown length to be endless, though it ends at once if that is
    empty. So `take` has a length that every transformation keeps, and that nothing checks.
    """
    nothing = elements.take(0).filter(plain(lambda *_: True))
    sized = elements.concatenate(nothing.repeat()).take(steps).with_options(settings)
    plain_elements = elements.with_options(settings)

    # Its own iterators do without those operations, which a checkpoint from release 0.2.0 does not name.
    class Resumed(type(sized)):  # type: ignore[misc]
        def __iter__(self) -> Any:
            return iter(plain_elements)

    sized.__class__ = Resumed
    return sized


class _Source:
    """Each call into Python, and each function that tf.data maps, costs a hand-over between threads that takes as
    long as reading a small batch. So one call reads several small batches, and nothing is mapped over them.

    A checkpoint of an iterator names every operation of the pipeline. Given options must always build the same ones.
    """

    def __init__(self, path: PathOrDataset, options: LoaderOptions, single: bool) -> None:
        self._options = options
        self._single = single
        self._pipeline = StepPipeline(path, options)
        timeline = timeline_of(self._pipeline.reader, options, self._pipeline.split_target.targets)
        cursor = Cursor(timeline, options)
        self.history = PassHistory(timeline, options, cursor.next_start)
        self.first = self.history.first
        self.steps = self.history.steps
        self.epoch = _local_variable(self.first.epoch)
        self._has_checked_sharding = False
        self._refuse_second_sharding()

        types, dense = self._pipeline.find_types()
        self._carriers = {name: Carrier(field, name, name in dense) for name, field in types.items()}
        self._steps_per_call = _RECORDS_PER_READ if single else 1
        if not single and options.budget is None and all(field.placement == "record" for field in types.values()):
            size = fixed_size(types.values()) * options.batch_size
            self._steps_per_call = 1 if size > _LARGE_BATCH else max(2, steps_in(_BYTES_PER_CALL, size))

        self._map_rows: MapRows = map_in_turn
        threads = thread_count(self._pipeline, ranks_here())
        self._ahead = None
        if self._pipeline.is_vectorized and options.threads is None:
            if threads > 1 and options.prefetch is None and not options.has_transform:
                self._ahead = _OneCallAhead(self._pipeline, self._steps_per_call)
            # `prefetch` below reads on a thread of TensorFlow's.
            threads = 1 if options.prefetch else 0
        if threads:
            pool = Threads(threads, "shardfmt-records")
            weakref.finalize(self, pool.shutdown, wait=False)
            self._map_rows = pool.map_rows

        # What an iterator's checkpoint must agree with.
        self._first_state = cursor.state_dict() | {"epoch": 0}
        self._identity = timeline.identity()
        self._identity |= {name: getattr(options, name) for name in ("batch_size", "drop_last", "rank", "world_size")}
        if options.budget is not None:
            self._identity["budget"] = options.budget
        self._identity["state"] = _digest(self._first_state)
        self.signature = json.dumps(self._identity) + _IS_WATCHED

    def _check_signature(self, signature: bytes) -> None:
        saved = json.loads(signature)
        if saved["version"] == 1:  # It has the digest of a shorter state, and only if one was given.
            names = ("records", "fingerprint", "shuffle", "seed", "epoch", "position")
            short_state = {"version": 1} | {name: self._first_state.get(name) for name in names}
            if saved.get("state") == (None if self._options.state is None else _digest(short_state)):
                saved["state"] = self._identity["state"]
        check_identity(saved, {"budget": None} | self._identity, repr(self._pipeline.reader.view))

    def _refuse_second_sharding(self) -> None:
        if self._options.world_size > 1 and not self._has_checked_sharding and is_sharded_by_keras():
            raise UsageError(
                "keras.distribution divides the batches among the processes, and rank and world_size would divide "
                "them again. Leave those out, or pass the distribution auto_shard_dataset=False."
            )

    def _begin_pass(self, next_epoch: int) -> int:
        self._refuse_second_sharding()  # The distribution may be made after the data set.
        self._has_checked_sharding = True
        keras_method = running_keras_method()
        if self.history.steps_vary:
            keep_length_unknown()
        if keras_method == "fit":
            self.history.note_training(next_epoch)
        epoch = self.history.begin(next_epoch)
        self.history.note_use(epoch, is_evaluation=keras_method in ("evaluate", "predict"))
        return epoch

    def stats(self) -> dict[str, Any]:
        """As a loader's, for what was read, which can be ahead of the trainer. The time spent waiting is not known."""
        return report_without_waiting(self._pipeline, self.history)

    def epoch_of_new_pass(self) -> tf.Tensor:
        return _integer(self._begin_pass, self.epoch.read_value())

    def one_pass(self, epoch: tf.Tensor, signature: tf.Tensor) -> tf.data.Dataset:
        """A body that nothing is mapped over, and a tail of the last two steps, which alone can be short.

        The delivery of the second step is noted, because it shows that the pass is no peek, and so is that of the last.
        """
        steps = tf.constant(self.steps, tf.int64)
        if self.history.steps_vary:
            steps = _integer(lambda number: self.history.plan(number).steps, epoch)
        elif self.first.steps != self.steps:
            steps = tf.where(epoch == self.first.epoch, tf.constant(self.first.steps, tf.int64), steps)
        tail_start = tf.maximum(steps - 2, 0)

        def deliver(step: tf.Tensor, element: Any) -> Any:
            self.epoch.assign(_integer(self.history.deliver, epoch, step, self.epoch.read_value()))
            return element

        def skip(_: tf.Tensor) -> Any:
            self.epoch.assign(epoch + 1)
            return tail.take(0)

        tail = self._elements(epoch, signature, tail_start, steps, True).enumerate(tail_start).map(plain(deliver))
        elements = self._elements(epoch, signature, 0, tail_start, False).concatenate(tail)
        if self.steps and not self.first.steps:  # A pass that is empty still moves on to the next epoch.
            elements = elements.concatenate(tf.data.Dataset.range(1).flat_map(plain(skip)))

        # The numbers of the steps run beside the elements. tf.data makes no call for a map that only drops them.
        second_step = tf.data.Dataset.range(1, tf.minimum(tail_start, 2)).map(plain(lambda step: deliver(step, step)))
        numbers = tf.data.Dataset.range(1).concatenate(second_step).concatenate(tf.data.Dataset.range(steps))
        watched = tf.data.Dataset.zip((elements, numbers)).map(plain(lambda element, _: element))
        is_watched = tf.strings.substr(signature, -1, 1) == _IS_WATCHED
        return tf.cond(is_watched, lambda: watched, lambda: elements)

    def _elements(self, epoch: tf.Tensor, signature: tf.Tensor, begin: Any, end: Any, is_tail: bool) -> tf.data.Dataset:
        """The elements of the steps from `begin` to `end`. In the tail, each is read on its own."""
        options = self._options
        carriers = self._carriers
        split_target = self._pipeline.split_target
        steps_per_call = 1 if is_tail else self._steps_per_call
        has_step_axis = steps_per_call > 1 and not self._single
        rows = options.batch_size if options.drop_last and options.budget is None else None

        def read(epoch: Any, signature: Any, first_step: Any) -> list[Any]:
            if signature != self.signature.encode():
                self._check_signature(bytes(signature))
            plan = self.history.plan(int(epoch))
            step = int(first_step)
            if has_step_axis and self._ahead:
                job, batch = self._ahead.read(plan, step)
            else:
                job = self._pipeline.job(plan, step, 1 if is_tail else min(steps_per_call, plan.steps - 2 - step))
                batch = self._pipeline.one_batch(job, self._map_rows)
            count = job.steps
            self._pipeline.stats.count_batches(count, len(job.draws.records))
            self.history.note_read(plan, step + count - 1)
            parts = [part for name, carrier in carriers.items() for part in carrier.flatten(batch[name])]
            if has_step_axis:
                return [part.reshape(count, options.batch_size, *part.shape[1:]) for part in parts]
            return parts

        def fetch(first_step: tf.Tensor) -> Any:
            dtypes = [dtype for carrier in carriers.values() for dtype in carrier.dtypes]
            flat = iter(call(read, [epoch, signature, first_step], dtypes))
            parts = {name: list(islice(flat, len(carrier.dtypes))) for name, carrier in carriers.items()}
            if self._single:
                return tuple(carriers[name].rows(parts[name]) for name in carriers)
            leading_axes = [None, rows] if has_step_axis else [rows]
            return split_target({name: carriers[name].batch(parts[name], leading_axes) for name in carriers})

        def finish_record(*values: Any) -> Any:
            return split_target(
                {name: carriers[name].record(value) for name, value in zip(carriers, values, strict=True)}
            )

        first_steps = tf.data.Dataset.range(begin, end, steps_per_call)
        if self._map_rows is not map_in_turn and options.prefetch != 0:
            # Two calls at once keep the decoding threads busy between batches.
            elements = first_steps.map(plain(fetch), 2, deterministic=True)
        else:
            elements = first_steps.map(plain(fetch))
        if has_step_axis:
            elements = elements.unbatch()
        prefetch = options.prefetch
        if prefetch is None:
            prefetch = steps_per_call + 1 if has_step_axis else 2
        if prefetch:
            elements = elements.prefetch(prefetch)
        return elements.unbatch().map(plain(finish_record)) if self._single else elements


class _OneCallAhead:
    """tf.data copies each batch out of a call's result, which takes as long as the read. The next is read meanwhile.

    A parallel map would do the same, but it is another operation than the one that checkpoints name.
    """

    def __init__(self, pipeline: StepPipeline, steps_per_call: int) -> None:
        self._pipeline = pipeline
        self._steps_per_call = steps_per_call
        self._thread = Threads(1, "shardfmt-batches")
        weakref.finalize(self, self._thread.shutdown, wait=False)
        self._started = deque[tuple[Job, Future[Batch]]](maxlen=1)

    def read(self, plan: Plan, step: int) -> tuple[Job, Batch]:
        """The steps of one call, from the body of a pass. Iterators may share it: a wrong guess costs only time."""
        try:
            job, future = self._started.pop()
        except IndexError:
            future = None
        if future is None or job.plan is not plan or job.first_step != step:
            job = self._job(plan, step)
            future = self._thread.submit(self._pipeline.one_batch, job)
        if step + job.steps < plan.steps - 2:
            following = self._job(plan, step + job.steps)
            self._started.append((following, self._thread.submit(self._pipeline.one_batch, following)))
        return job, future.result()

    def _job(self, plan: Plan, step: int) -> Job:
        return self._pipeline.job(plan, step, min(self._steps_per_call, plan.steps - 2 - step))


def _digest(state: dict[str, Any]) -> str:
    return xxh3_64_hexdigest(json.dumps(state).encode())


def _integer(function: Callable[..., int], *inputs: tf.Tensor) -> tf.Tensor:
    """A call into Python, with whole numbers."""
    result = call(lambda *numbers: np.int64(function(*map(int, numbers))), inputs, [tf.int64])
    return tf.reshape(result, [])


def _local_variable(value: int) -> tf.Variable:
    """Made on a thread of its own, where no strategy's scope can mirror it: each worker advances its own epoch."""

    def make() -> tf.Variable:
        with tf.device("CPU:0"):
            return tf.Variable(value, dtype=tf.int64, trainable=False)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()
