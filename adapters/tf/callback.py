"""Tying a data set's epoch to Keras's."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from shardfmt.errors import UsageError


class EpochCallback(tf.keras.callbacks.Callback):  # type: ignore[misc]
    """Makes `dataset` read the epoch that `fit` is at, so that `initial_epoch` and `BackupAndRestore` keep the order.

    `dataset` is what `adapters.tf.dataset` gave, or a pipeline built on it.
    """

    def __init__(self, dataset: tf.data.Dataset) -> None:
        super().__init__()
        self._sources = [each for each in _chain(dataset) if hasattr(each, "epoch")]
        if not self._sources:
            raise UsageError("EpochCallback takes what adapters.tf.dataset gave, or a pipeline built on it.")
        endless = dataset.cardinality() == tf.data.INFINITE_CARDINALITY
        self._steps = int((self._sources[0] if endless else dataset).cardinality())

    def on_train_begin(self, logs: Any = None) -> None:
        if self._steps >= 0 and (steps := self.params.get("steps")) not in (None, self._steps):
            raise UsageError(
                f"EpochCallback needs each of Keras's epochs to be one pass of {self._steps:,} steps, found "
                f"{steps:,}. Leave out steps_per_epoch, and give the data set an epoch_size."
            )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        for source in self._sources:
            source.epoch.assign(epoch)
            source.pass_history.choose(epoch)


def _chain(dataset: Any) -> Iterator[Any]:
    """The data set, and those it is built on, down to ours."""
    if isinstance(dataset, tf.data.Dataset):
        yield dataset
        if not (hasattr(dataset, "epoch")):
            for source in dataset._inputs():
                yield from _chain(source)
