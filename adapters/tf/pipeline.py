"""The `tf.data` pipeline around the core's batches."""

import functools
from itertools import islice
from typing import Any

import tensorflow as tf

from shardfmt.load.batch import Batcher
from shardfmt.load.options import Options
from shardfmt.load.plan import Plan
from shardfmt.read.dataset import Source

from .tensors import Carrier

_RECORDS_PER_READ = 64  # When single records are delivered.


def dataset(path: Source, *, batch_size: int | None = None, **options: Any) -> tf.data.Dataset:
    """The batches of `shardfmt.Loader`, with the same options, as tensors; without `batch_size`, single records.

    A field whose size varies is batched as a `tf.RaggedTensor`. A complete pass moves the data set on to the next
    epoch. Its cardinality is known, and its iterators can be checkpointed. Its attribute `epoch` is the variable that
    says which epoch a new pass reads: checkpoint it too, for an iterator knows its epoch only in mid-pass.
    """
    single = batch_size is None
    batching = {"batch_size": _RECORDS_PER_READ, "drop_last": False} if single else {"batch_size": batch_size}
    given = Options.given(options | batching)
    batcher = Batcher(path, given)
    size = len(batcher.dataset)
    carriers = {name: Carrier(field) for name, field in batcher.types.items()}
    plan = functools.lru_cache(4)(lambda epoch: Plan(size, given, epoch))
    steps = plan(given.epoch).steps
    count = size if single else steps
    rows = given.batch_size if given.drop_last else None
    with tf.init_scope(), tf.device("CPU:0"):
        next_epoch = tf.Variable(given.epoch, dtype=tf.int64, trainable=False)

    def read(epoch: Any, step: Any) -> list[Any]:
        batch = batcher.read(plan(int(epoch)).records(int(step)))
        return [part for name, carrier in carriers.items() for part in carrier.flatten(batch[name])]

    def fetch(epoch: tf.Tensor, step: tf.Tensor) -> Any:
        dtypes = [dtype for carrier in carriers.values() for dtype in carrier.dtypes]
        flat = iter(tf.numpy_function(read, [epoch, step], dtypes, stateful=False))
        parts = [(carrier, list(islice(flat, len(carrier.dtypes)))) for carrier in carriers.values()]
        return tuple(carrier.rows(p) if single else carrier.batch(p, rows) for carrier, p in parts)

    def one_pass(epoch: tf.Tensor) -> tf.data.Dataset:
        def deliver(number: tf.Tensor, values: Any) -> Any:
            if single:
                values = [carrier.record(value) for carrier, value in zip(carriers.values(), values, strict=True)]
            # Keras makes spare iterators, so only the delivery of the last element shows that an epoch is over.
            next_epoch.assign(epoch + tf.cast(number == count - 1, tf.int64))
            return batcher.arrange(dict(zip(carriers, values, strict=True)))

        elements = tf.data.Dataset.range(steps).map(_plain(lambda step: fetch(epoch, step))).prefetch(2)
        return (elements.unbatch() if single else elements).enumerate().map(_plain(deliver))

    passes = tf.data.Dataset.range(1).map(_plain(lambda _: next_epoch.read_value()))
    elements = passes.flat_map(_plain(one_pass)).apply(tf.data.experimental.assert_cardinality(count))
    settings = tf.data.Options()
    settings.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    settings.experimental_optimization.inject_prefetch = False  # It would end an epoch before its last step.
    elements = elements.with_options(settings)
    elements.epoch = next_epoch
    return elements


_plain = tf.autograph.experimental.do_not_convert
