"""The `tf.data` pipeline around the core's batches."""

import functools
import math
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import numpy as np
import tensorflow as tf

from shardfmt.format.field import Field
from shardfmt.load.batch import Batcher
from shardfmt.load.options import Options
from shardfmt.load.plan import Plan
from shardfmt.read.dataset import Source

from .tensors import Carrier

_RECORDS_PER_READ = 64  # When single records are delivered.
_BYTES_PER_CALL = 5 * 2**20
_MOST_STEPS_PER_CALL = 32

_plain = tf.autograph.experimental.do_not_convert


def dataset(path: Source, *, batch_size: int | None = None, **options: Any) -> tf.data.Dataset:
    """The batches of `shardfmt.Loader`, with the same options, as tensors; without `batch_size`, single records.

    A field whose size varies is batched as a `tf.RaggedTensor`. A complete pass moves the data set on to the next
    epoch. Its cardinality is known, and its iterators can be checkpointed. Its attribute `epoch` is the variable that
    says which epoch a new pass reads: checkpoint it too, for an iterator knows its epoch only in mid-pass.
    """
    single = batch_size is None
    batching = {"batch_size": _RECORDS_PER_READ, "drop_last": False} if single else {"batch_size": batch_size}
    pipeline = _Pipeline(path, Options.given(options | batching), single)
    passes = tf.data.Dataset.range(1).map(_plain(lambda _: pipeline.epoch.read_value()))
    elements = passes.flat_map(_plain(lambda epoch: pipeline.one_pass(epoch)))
    settings = tf.data.Options()
    settings.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    settings.experimental_optimization.inject_prefetch = False  # It would end an epoch before its last step.
    elements = elements.apply(tf.data.experimental.assert_cardinality(pipeline.count)).with_options(settings)
    elements.epoch = pipeline.epoch
    return elements


class _Pipeline:
    """Each call into Python, and each function that tf.data maps, costs a hand-over between threads that takes as
    long as reading a small batch. So one call reads several small batches, and nothing is mapped over them."""

    def __init__(self, path: Source, options: Options, single: bool) -> None:
        self._batcher, self._single, self._options = Batcher(path, options), single, options
        size = len(self._batcher.dataset)
        self._plan: Callable[[int], Plan] = functools.lru_cache(4)(lambda epoch: Plan(size, options, epoch))
        self._carriers = {name: Carrier(field) for name, field in self._batcher.types.items()}
        self._steps = self._plan(options.epoch).steps
        self.count = size if single else self._steps
        with tf.init_scope(), tf.device("CPU:0"):
            self.epoch = tf.Variable(options.epoch, dtype=tf.int64, trainable=False)

    def one_pass(self, epoch: tf.Tensor) -> tf.data.Dataset:
        tail = max(0, self._steps - 2)  # Only the last two steps can be short.
        plan = self._plan(self._options.epoch)
        left = sum(len(plan.records(step)) if self._single else 1 for step in range(tail, self._steps))

        def deliver(number: tf.Tensor, element: Any) -> Any:
            # Keras makes spare iterators, so only the delivery of the last element shows that an epoch is over.
            self.epoch.assign(epoch + tf.cast(number == left - 1, tf.int64))
            return element

        stack = 1 if self._single else _steps_per_call(self._batcher.types.values(), self._options.batch_size)
        last = self._elements(epoch, tail, self._steps, 1).enumerate().map(_plain(deliver))
        return self._elements(epoch, 0, tail, stack).concatenate(last)

    def _elements(self, epoch: tf.Tensor, begin: int, end: int, stack: int) -> tf.data.Dataset:
        """The elements of the steps from `begin` to `end`, read `stack` steps to a call."""
        carriers, batch_size = self._carriers, self._options.batch_size
        rows = batch_size if self._options.drop_last else None

        def read(epoch: Any, first: Any) -> list[Any]:
            steps = range(int(first), min(int(first) + stack, end))
            batch = self._batcher.read(np.concatenate([self._plan(int(epoch)).records(step) for step in steps]))
            parts = [part for name, carrier in carriers.items() for part in carrier.flatten(batch[name])]
            return parts if stack == 1 else [part.reshape(len(steps), batch_size, *part.shape[1:]) for part in parts]

        def fetch(first: tf.Tensor) -> Any:
            dtypes = [dtype for carrier in carriers.values() for dtype in carrier.dtypes]
            flat = iter(tf.numpy_function(read, [epoch, first], dtypes, stateful=False))
            parts = {name: list(islice(flat, len(carrier.dtypes))) for name, carrier in carriers.items()}
            if self._single:
                return tuple(carriers[name].rows(part) for name, part in parts.items())
            lead = [rows] if stack == 1 else [None, rows]
            return self._batcher.arrange({name: carriers[name].batch(part, lead) for name, part in parts.items()})

        def finish(*rows: Any) -> Any:
            return self._batcher.arrange({n: carriers[n].record(row) for n, row in zip(carriers, rows, strict=True)})

        calls = tf.data.Dataset.range(begin, end, stack).map(_plain(fetch))
        if self._single:
            return calls.prefetch(2).unbatch().map(_plain(finish))
        return (calls if stack == 1 else calls.unbatch()).prefetch(2 * stack)


def _steps_per_call(types: Iterable[Field], batch_size: int) -> int:
    sizes = [
        f.numpy_dtype.itemsize * math.prod(n or 0 for n in f.shape) if f.placement == "record" else _BYTES_PER_CALL
        for f in types
    ]
    return max(1, min(_BYTES_PER_CALL // max(1, sum(sizes) * batch_size), _MOST_STEPS_PER_CALL))
