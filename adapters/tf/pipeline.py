"""The `tf.data` pipeline around the core's batches."""

import functools
import json
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import tensorflow as tf
from typing_extensions import Unpack

from shardfmt.errors import UsageError
from shardfmt.load.batch import Batcher
from shardfmt.load.cursor import check_identity, identity
from shardfmt.load.options import LoaderOptions, LoaderSettings
from shardfmt.load.plan import Plan
from shardfmt.load.prefetch import spread_over, thread_count
from shardfmt.load.probe import batch_types
from shardfmt.load.schedule import fixed_size, steps_in
from shardfmt.load.stages.stage import Spread, in_turn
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
    """
    single = batch_size is None
    if single and options.get("pad"):
        raise UsageError("pad is for batches: pass batch_size.")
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
    elements = elements.apply(tf.data.experimental.assert_cardinality(pipeline.steps)).with_options(settings)
    elements.epoch = pipeline.epoch
    return elements


class _Pipeline:
    """Each call into Python, and each function that tf.data maps, costs a hand-over between threads that takes as
    long as reading a small batch. So one call reads several small batches, and nothing is mapped over them.

    A checkpoint of an iterator names every operation of the pipeline. Given options must always build the same ones.
    """

    def __init__(self, path: PathOrDataset, options: LoaderSettings, single: bool) -> None:
        self._batcher = batcher = Batcher(path, options)
        self._single, self._options = single, options
        self._plan: Callable[[int], Plan] = functools.lru_cache(4)(lambda epoch: Plan(batcher.view, options, epoch))
        types = batch_types(batcher, options, self._plan(options.epoch))
        self._carriers = {name: Carrier(field, name, name in batcher.pads) for name, field in types.items()}
        self.steps = self._plan(options.epoch).steps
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
        self.signature = json.dumps(self._identity)
        self.epoch = _local_variable(options.epoch)

    def one_pass(self, epoch: tf.Tensor, signature: tf.Tensor) -> tf.data.Dataset:
        tail = max(0, self.steps - 2)  # Only the last two steps can be short.

        def deliver(step: tf.Tensor, element: Any) -> Any:
            # Keras makes spare iterators, so only the delivery of the last element shows that an epoch is over.
            self.epoch.assign(epoch + tf.cast(step == self.steps - 1, tf.int64))
            return element

        last = self._elements(epoch, signature, tail, self.steps, 1).enumerate(tail).map(plain(deliver))
        return self._elements(epoch, signature, 0, tail, self._stack).concatenate(last)

    def _elements(self, epoch: tf.Tensor, signature: tf.Tensor, begin: int, end: int, stack: int) -> tf.data.Dataset:
        """The elements of the steps from `begin` to `end`, read `stack` steps to a call."""
        carriers, options, form = self._carriers, self._options, self._batcher.form
        rows, stacked = options.batch_size if options.drop_last else None, stack > 1 and not self._single

        def read(epoch: Any, signature: Any, first: Any) -> list[Any]:
            if signature != self.signature.encode():
                check_identity(json.loads(bytes(signature)), self._identity, repr(self._batcher.view))
            count = min(stack, end - int(first))
            batch = self._batcher.whole(
                self._batcher.schedule.job(self._plan(int(epoch)), int(first), count), self._spread
            )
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
