"""The `tf.data` pipeline around the core's batches."""

import functools
import math
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import tensorflow as tf

from shardfmt.format.field import Field
from shardfmt.load.batch import Batcher
from shardfmt.load.options import Options
from shardfmt.load.plan import Plan
from shardfmt.read.dataset import Source

from .tensors import Carrier

_RECORDS_PER_READ = 64  # When single records are delivered.
_BYTES_PER_CALL = 2**22
_TENSORS_PER_CALL = 32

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
    long as reading a small batch. So one call reads several steps, and nothing is mapped over the batches."""

    def __init__(self, path: Source, options: Options, single: bool) -> None:
        self._batcher, self._single = Batcher(path, options), single
        size = len(self._batcher.dataset)
        self._plan: Callable[[int], Plan] = functools.lru_cache(4)(lambda epoch: Plan(size, options, epoch))
        self._carriers = {name: Carrier(field) for name, field in self._batcher.types.items()}
        self._rows = options.batch_size if options.drop_last else None
        self._steps = self._plan(options.epoch).steps
        self._steps_per_call = _steps_per_call(self._batcher.types.values(), options.batch_size)
        self.count = size if single else self._steps
        with tf.init_scope(), tf.device("CPU:0"):
            self.epoch = tf.Variable(options.epoch, dtype=tf.int64, trainable=False)

    def one_pass(self, epoch: tf.Tensor) -> tf.data.Dataset:
        last = max(0, self._steps - 1)
        body = self._elements(epoch, 0, last, self._steps_per_call)
        left = len(self._plan(0).records(last)) if self._single and self._steps else 1

        def deliver(number: tf.Tensor, element: Any) -> Any:
            # Keras makes spare iterators, so only the delivery of the last element shows that an epoch is over.
            self.epoch.assign(epoch + tf.cast(number == left - 1, tf.int64))
            return element

        return body.concatenate(self._elements(epoch, last, self._steps, 1).enumerate().map(_plain(deliver)))

    def _elements(self, epoch: tf.Tensor, begin: int, end: int, stride: int) -> tf.data.Dataset:
        """The elements of the steps from `begin` to `end`, read `stride` steps to a call."""
        carriers = self._carriers

        def read(epoch: Any, first: Any) -> list[Any]:
            steps = range(int(first), min(int(first) + stride, end))
            batches = [self._batcher.read(self._plan(int(epoch)).records(step)) for step in steps]
            batches += batches[-1:] * (stride - len(steps))  # Only to fill the outputs: `take` drops them.
            return [part for batch in batches for name in carriers for part in carriers[name].flatten(batch[name])]

        def fetch(first: tf.Tensor) -> Any:
            dtypes = [dtype for carrier in carriers.values() for dtype in carrier.dtypes]
            flat = iter(tf.numpy_function(read, [epoch, first], dtypes * stride, stateful=False))
            return tuple(self._step(flat) for _ in range(stride))

        def spread(*steps: Any) -> tf.data.Dataset:
            return functools.reduce(tf.data.Dataset.concatenate, map(tf.data.Dataset.from_tensors, steps))

        def finish(*rows: Any) -> Any:
            return self._batcher.arrange({n: carriers[n].record(row) for n, row in zip(carriers, rows, strict=True)})

        calls = tf.data.Dataset.range(begin, end, stride).map(_plain(fetch)).prefetch(2)
        steps = calls.flat_map(_plain(spread)).take(end - begin)
        return steps.unbatch().map(_plain(finish)) if self._single else steps

    def _step(self, flat: Iterable[tf.Tensor]) -> Any:
        parts = {name: list(islice(flat, len(carrier.dtypes))) for name, carrier in self._carriers.items()}
        if self._single:
            return tuple(self._carriers[name].rows(part) for name, part in parts.items())
        return self._batcher.arrange({name: self._carriers[name].batch(p, self._rows) for name, p in parts.items()})


def _steps_per_call(types: Iterable[Field], batch_size: int) -> int:
    sizes = [
        f.numpy_dtype.itemsize * math.prod(n or 0 for n in f.shape) if f.placement == "record" else _BYTES_PER_CALL
        for f in types
    ]
    return max(1, min(_BYTES_PER_CALL // max(1, sum(sizes) * batch_size), _TENSORS_PER_CALL // max(1, len(sizes))))
