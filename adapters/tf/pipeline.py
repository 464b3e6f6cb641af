"""The `tf.data` pipeline around the core's batches."""

import json
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import numpy as np
import tensorflow as tf
from typing_extensions import Unpack
from xxhash import xxh3_64_hexdigest

from shardfmt import kernel
from shardfmt.errors import UsageError
from shardfmt.load.batch import Batcher
from shardfmt.load.clustering import refuse_clustered_labels
from shardfmt.load.cursor import Cursor
from shardfmt.load.history import PassHistory
from shardfmt.load.options import LoaderOptions, LoaderSettings, as_list
from shardfmt.load.prefetch import Threads, spread_over, thread_count
from shardfmt.load.probe import batch_types
from shardfmt.load.schedule import fixed_size, steps_in
from shardfmt.load.stages.stage import Spread, in_turn
from shardfmt.load.state import check_identity, identity
from shardfmt.options import documents
from shardfmt.read.dataset import PathOrDataset
from shardfmt.storage.machine import ranks_here

from .calls import call, plain
from .internals import is_sharded_by_keras
from .tensors import Carrier

_RECORDS_PER_READ = 64  # When single records are delivered.
_BYTES_PER_CALL = 2**23
_LARGE_BATCH = 2**23  # Bytes. Larger batches are read one to a call, and so are never copied.
_HAS_HEAD = " "  # Ends a signature, except in a checkpoint from before passes had a head.


@documents(LoaderOptions)
def dataset(path: PathOrDataset, *, batch_size: int | None = None, **options: Unpack[LoaderOptions]) -> tf.data.Dataset:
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
    given = LoaderSettings(1 if batch_size is None else batch_size, options)
    pipeline = _Pipeline(path, given, single)
    # The signature travels with the epoch, so that a checkpoint of an iterator holds it.
    passes = tf.data.Dataset.range(1).map(plain(lambda _: (pipeline.epoch_of_new_pass(), pipeline.signature)))
    elements = passes.flat_map(plain(lambda epoch, signature: pipeline.one_pass(epoch, signature)))
    settings = tf.data.Options()
    settings.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    settings.experimental_optimization.inject_prefetch = False  # It would end an epoch before its last step.
    settings.experimental_warm_start = False  # An iterator that Keras makes and never uses would begin a pass.
    if given.world_size > 1:  # Sharding again would lose records.
        settings.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    if pipeline.first.steps == pipeline.steps:
        elements = elements.apply(tf.data.experimental.assert_cardinality(pipeline.steps)).with_options(settings)
    else:
        elements = _with_nominal_length(elements, pipeline.steps, settings)
    elements.epoch = pipeline.epoch
    elements.pass_history = pipeline.history
    elements.state_after = lambda steps: pipeline.history.state_after(steps)
    elements.stats = pipeline.stats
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


class _Pipeline:
    """Each call into Python, and each function that tf.data maps, costs a hand-over between threads that takes as
    long as reading a small batch. So one call reads several small batches, and nothing is mapped over them.

    A checkpoint of an iterator names every operation of the pipeline. Given options must always build the same ones.
    """

    def __init__(self, path: PathOrDataset, options: LoaderSettings, single: bool) -> None:
        self._batcher = batcher = Batcher(path, options)
        self._single, self._options = single, options
        self._cursor = cursor = Cursor(batcher.records.reader, options)
        refuse_clustered_labels(batcher.records.reader, options, as_list(options.target))
        self.history = PassHistory(cursor, options)
        self.first = first = self.history.first
        self._has_checked_sharding = False
        self._refuse_second_sharding()
        types = batch_types(batcher, options, first)
        self._carriers = {name: Carrier(field, name, name in batcher.dense) for name, field in types.items()}
        self.steps = self.history.steps
        self._stack = _RECORDS_PER_READ if single else 1
        if not single and all(field.placement == "record" for field in types.values()):
            size = fixed_size(types.values()) * options.batch_size
            self._stack = 1 if size > _LARGE_BATCH else max(2, steps_in(_BYTES_PER_CALL, size))
        self._spread: Spread = in_turn
        threads = thread_count(batcher, options, ranks_here())
        if batcher.is_plain and options.threads is None:  # `prefetch` below reads on a thread of TensorFlow's.
            threads = 1 if options.prefetch else 0
        if threads:
            pool = Threads(threads, "shardfmt-records")
            weakref.finalize(self, pool.shutdown, wait=False)
            self._spread = spread_over(pool, threads)
        steps = {name: getattr(options, name) for name in ("batch_size", "drop_last", "rank", "world_size")}
        self._identity = identity(batcher.view, options) | steps
        if options.is_extended or options.state is not None:
            self._identity["state"] = xxh3_64_hexdigest(json.dumps(cursor.state_dict() | {"epoch": 0}).encode())
        self.signature = json.dumps(self._identity) + _HAS_HEAD
        self.epoch = _local_variable(first.epoch)

    def _refuse_second_sharding(self) -> None:
        if self._options.world_size > 1 and not self._has_checked_sharding and is_sharded_by_keras():
            raise UsageError(
                "keras.distribution divides the batches among the processes, and rank and world_size would divide "
                "them again. Leave those out, or pass the distribution auto_shard_dataset=False."
            )

    def _begin_pass(self, next_epoch: int) -> int:
        self._refuse_second_sharding()  # The distribution may be made after the data set.
        self._has_checked_sharding = True
        return self.history.begin(next_epoch)

    def stats(self) -> dict[str, Any]:
        """As a loader's, for what was read, which can be ahead of the trainer. The time spent waiting is not known."""
        report = self._batcher.records.stats.report()
        facts = {"replaced": len(self._batcher.stand_ins.replaced), "kernel": kernel.NAME}
        groups = {"groups": self._cursor.groups()} if self._options.mix_by else {}
        return {name: value for name, value in report.items() if not name.startswith("wait")} | facts | groups

    def epoch_of_new_pass(self) -> tf.Tensor:
        return _integer(self._begin_pass, self.epoch.read_value())

    def one_pass(self, epoch: tf.Tensor, signature: tf.Tensor) -> tf.data.Dataset:
        """A head and a tail of two steps each, whose delivery is noted, around a body that nothing is mapped over.

        The second step shows that the pass is no peek. Only the last two can be short.
        """
        steps = tf.constant(self.steps, tf.int64)
        if self.first.steps != self.steps:
            steps = tf.where(epoch == self.first.epoch, tf.constant(self.first.steps, tf.int64), steps)
        has_head = tf.strings.substr(signature, -1, 1) == _HAS_HEAD
        body_start = tf.minimum(steps, 2 * tf.cast(has_head, tf.int64))
        tail_start = tf.maximum(steps - 2, body_start)

        def deliver(step: tf.Tensor, element: Any) -> Any:
            self.epoch.assign(_integer(self.history.deliver, epoch, step, self.epoch.read_value()))
            return element

        def noted(begin: tf.Tensor, end: tf.Tensor) -> tf.data.Dataset:
            return self._elements(epoch, signature, begin, end, True).enumerate(begin).map(plain(deliver))

        def skip(_: tf.Tensor) -> Any:
            self.epoch.assign(epoch + 1)
            return tail.take(0)

        head = noted(tf.constant(0, tf.int64), body_start)
        tail = noted(tail_start, steps)
        rest = self._elements(epoch, signature, body_start, tail_start, False).concatenate(tail)
        if self.steps and not self.first.steps:  # A pass that is empty still moves on to the next epoch.
            rest = rest.concatenate(tf.data.Dataset.range(1).flat_map(plain(skip)))
        return tf.cond(has_head, lambda: head.concatenate(rest), lambda: rest)

    def _elements(self, epoch: tf.Tensor, signature: tf.Tensor, begin: Any, end: Any, is_edge: bool) -> tf.data.Dataset:
        """The elements of the steps from `begin` to `end`. At the edges of a pass, each is read on its own."""
        stack = 1 if is_edge else self._stack
        carriers, options, form = self._carriers, self._options, self._batcher.form
        rows, stacked = options.batch_size if options.drop_last else None, stack > 1 and not self._single

        def read(epoch: Any, signature: Any, first: Any) -> list[Any]:
            if signature != self.signature.encode():
                check_identity(json.loads(bytes(signature)), self._identity, repr(self._batcher.view))
            plan, step = self.history.plan(int(epoch)), int(first)
            count = 1 if is_edge else min(stack, plan.steps - 2 - step)
            batch = self._batcher.whole(job := self._batcher.schedule.job(plan, step, count), self._spread)
            totals = self._batcher.records.stats.mine()
            totals["batches"] += count
            totals["records"] += len(job.numbers)
            self.history.note_read(plan, step + count - 1)
            parts = [part for name, carrier in carriers.items() for part in carrier.flatten(batch[name])]
            return [part.reshape(count, options.batch_size, *part.shape[1:]) for part in parts] if stacked else parts

        def fetch(first: tf.Tensor) -> Any:
            dtypes = [dtype for carrier in carriers.values() for dtype in carrier.dtypes]
            flat = iter(call(read, [epoch, signature, first], dtypes))
            parts = {name: list(islice(flat, len(carrier.dtypes))) for name, carrier in carriers.items()}
            if self._single:
                return tuple(carriers[name].rows(part) for name, part in parts.items())
            return form(
                {name: carriers[name].batch(p, [None, rows] if stacked else [rows]) for name, p in parts.items()}
            )

        def finish(*rows: Any) -> Any:
            return form({name: carriers[name].record(row) for name, row in zip(carriers, rows, strict=True)})

        # Two calls at once keep the decoding threads busy between batches.
        parallel = 2 if self._spread is not in_turn and options.prefetch != 0 else None
        calls = tf.data.Dataset.range(begin, end, stack).map(plain(fetch), parallel, deterministic=parallel and True)
        if stacked:
            calls = calls.unbatch()
        if ahead := (stack + 1 if stacked else 2) if options.prefetch is None else options.prefetch:
            calls = calls.prefetch(ahead)
        return calls.unbatch().map(plain(finish)) if self._single else calls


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
