"""The `tf.data` pipeline around the core's batches."""

import copy
import functools
import json
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import tensorflow as tf
from typing_extensions import Unpack
from xxhash import xxh3_64_hexdigest

from shardfmt import kernel
from shardfmt.errors import UsageError, whole
from shardfmt.load.batch import Batcher
from shardfmt.load.cursor import Cursor
from shardfmt.load.options import LoaderOptions, LoaderSettings
from shardfmt.load.plan import Plan
from shardfmt.load.prefetch import spread_over, thread_count
from shardfmt.load.probe import batch_types
from shardfmt.load.schedule import fixed_size, steps_in
from shardfmt.load.stages.stage import Spread, in_turn
from shardfmt.load.state import check_identity, identity
from shardfmt.options import documents
from shardfmt.read.dataset import PathOrDataset

from .calls import call, plain
from .tensors import Carrier

_RECORDS_PER_READ = 64  # When single records are delivered.
_BYTES_PER_CALL = 2**23
_LARGE_BATCH = 2**23  # Bytes. Larger batches are read one to a call, and so are never copied.


@documents(LoaderOptions)
def dataset(path: PathOrDataset, *, batch_size: int | None = None, **options: Unpack[LoaderOptions]) -> tf.data.Dataset:
    """The batches of `shardfmt.Loader`, with the same options, as tensors; without `batch_size`, single records.

    A field whose size varies is batched as a `tf.RaggedTensor`. A complete pass moves the data set on to the next
    epoch. Its cardinality is known, and its iterators can be checkpointed. Its attribute `epoch` is the variable that
    says which epoch a new pass reads: checkpoint it too, because an iterator knows its epoch only in mid-pass.

    `state_after(steps)` gives the state for `state=` after that many steps, and `stats()` what has been read. To make
    epochs shorter, pass `epoch_size`: `take(n)` would give the same records in each.
    """
    single = batch_size is None
    for name in ("pad", "batch_transform", "bucket_by"):
        if single and options.get(name):
            raise UsageError(f"{name} is for batches: pass batch_size.")
    given = LoaderSettings(1 if batch_size is None else batch_size, options)
    pipeline = _Pipeline(path, given, single)
    # The signature travels with the epoch, so that a checkpoint of an iterator holds it.
    passes = tf.data.Dataset.range(1).map(plain(lambda _: (pipeline.epoch.read_value(), pipeline.signature)))
    elements = passes.flat_map(plain(lambda epoch, signature: pipeline.one_pass(epoch, signature)))
    settings = tf.data.Options()
    settings.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    settings.experimental_optimization.inject_prefetch = False  # It would end an epoch before its last step.
    if given.world_size > 1:  # Sharding again would lose records.
        settings.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    if pipeline.first.steps == pipeline.steps:
        elements = elements.apply(tf.data.experimental.assert_cardinality(pipeline.steps)).with_options(settings)
    else:  # Keras asks this method. Without an answer, it would cut every epoch to the length of the first.
        elements = elements.with_options(settings)
        elements.cardinality = lambda: tf.constant(pipeline.steps, tf.int64)
    elements.epoch, elements.state_after, elements.stats = pipeline.epoch, pipeline.state_after, pipeline.stats
    return elements


class _Pipeline:
    """Each call into Python, and each function that tf.data maps, costs a hand-over between threads that takes as
    long as reading a small batch. So one call reads several small batches, and nothing is mapped over them.

    A checkpoint of an iterator names every operation of the pipeline. Given options must always build the same ones.
    """

    def __init__(self, path: PathOrDataset, options: LoaderSettings, single: bool) -> None:
        self._batcher = batcher = Batcher(path, options)
        self._single, self._options = single, options
        self._cursor = cursor = Cursor(batcher.records.reader, options)
        self.first = first = Plan(*cursor.begin(options))
        self._plan: Callable[[int], Plan] = functools.lru_cache(4)(
            lambda epoch: first if epoch == first.epoch else Plan(cursor.order(options, epoch))
        )
        types = batch_types(batcher, options, first)
        self._carriers = {name: Carrier(field, name, name in batcher.dense) for name, field in types.items()}
        self.steps = self._plan(first.epoch + 1).steps
        self._stack = _RECORDS_PER_READ if single else 1
        if not single and all(field.placement == "record" for field in types.values()):
            size = fixed_size(types.values()) * options.batch_size
            self._stack = 1 if size > _LARGE_BATCH else max(2, steps_in(_BYTES_PER_CALL, size))
        self._spread: Spread = in_turn
        threads = thread_count(batcher, options)
        if batcher.is_plain and options.threads is None:  # `prefetch` below reads on a thread of TensorFlow's.
            threads = 1 if options.prefetch else 0
        if threads:
            pool = ThreadPoolExecutor(threads, "shardfmt-records")
            weakref.finalize(self, pool.shutdown, wait=False)
            self._spread = spread_over(pool, threads)
        steps = {name: getattr(options, name) for name in ("batch_size", "drop_last", "rank", "world_size")}
        self._identity = identity(batcher.view, options) | steps
        if options.is_extended or options.state is not None:
            self._identity["state"] = xxh3_64_hexdigest(json.dumps(cursor.state_dict() | {"epoch": 0}).encode())
        self.signature = json.dumps(self._identity)
        self.epoch = _local_variable(first.epoch)

    def state_after(self, steps: int) -> dict[str, Any]:
        """What a loader's `state_dict()` would give after this many steps from the start, counted across epochs."""
        plan, cursor = self.first, copy.copy(self._cursor)
        if (steps := whole("steps", steps, 0)) > plan.steps and self.steps:
            epochs, step = divmod(steps - plan.steps - 1, self.steps)
            plan, steps = self._plan(plan.epoch + 1 + epochs), step + 1
        cursor.reach(plan.order, plan.position_after(steps - 1) if steps and plan.steps else plan.start)
        return cursor.state_dict()

    def stats(self) -> dict[str, Any]:
        """As a loader's, for what was read, which can be ahead of the trainer. The time spent waiting is not known."""
        report = self._batcher.records.stats.report()
        facts = {"replaced": len(self._batcher.stand_ins.replaced), "kernel": kernel.NAME}
        groups = {"groups": self._cursor.groups()} if self._options.mix_by else {}
        return {name: value for name, value in report.items() if not name.startswith("wait")} | facts | groups

    def one_pass(self, epoch: tf.Tensor, signature: tf.Tensor) -> tf.data.Dataset:
        steps: Any = self.steps
        tail = max(0, steps - 2)  # Only the last two steps can be short.
        if self.first.steps != steps:
            steps = tf.where(epoch == self.first.epoch, *(tf.constant(n, tf.int64) for n in (self.first.steps, steps)))
            tail = tf.maximum(steps - 2, 0)

        def deliver(step: tf.Tensor, element: Any) -> Any:
            # Keras makes spare iterators, so only the delivery of the last element shows that an epoch is over.
            self.epoch.assign(epoch + tf.cast(step == steps - 1, tf.int64))
            return element

        def skip(_: tf.Tensor) -> Any:
            deliver(steps - 1, None)
            return last.take(0)

        last = self._elements(epoch, signature, tail, steps, True).enumerate(tail).map(plain(deliver))
        elements = self._elements(epoch, signature, 0, tail, False).concatenate(last)
        if self.steps and not self.first.steps:  # A pass that is empty still moves on to the next epoch.
            elements = elements.concatenate(tf.data.Dataset.range(1).flat_map(plain(skip)))
        return elements

    def _elements(self, epoch: tf.Tensor, signature: tf.Tensor, begin: Any, end: Any, is_tail: bool) -> tf.data.Dataset:
        """The elements of the steps from `begin` to `end`."""
        stack = 1 if is_tail else self._stack
        carriers, options, form = self._carriers, self._options, self._batcher.form
        rows, stacked = options.batch_size if options.drop_last else None, stack > 1 and not self._single

        def read(epoch: Any, signature: Any, first: Any) -> list[Any]:
            if signature != self.signature.encode():
                check_identity(json.loads(bytes(signature)), self._identity, repr(self._batcher.view))
            plan, step = self._plan(int(epoch)), int(first)
            count = 1 if is_tail else min(stack, plan.steps - 2 - step)
            batch = self._batcher.whole(job := self._batcher.schedule.job(plan, step, count), self._spread)
            totals, position = self._batcher.records.stats.mine(), plan.position_after(step + count - 1)
            totals["batches"] += count
            totals["records"] += len(job.numbers)
            if not step or plan.epoch != self._cursor.epoch or position > self._cursor.position:
                self._cursor.reach(plan.order, position)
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


def _local_variable(value: int) -> tf.Variable:
    """Made on a thread of its own, where no strategy's scope can mirror it: each worker advances its own epoch."""

    def make() -> tf.Variable:
        with tf.device("CPU:0"):
            return tf.Variable(value, dtype=tf.int64, trainable=False)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()
