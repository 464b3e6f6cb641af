"""Tying a data set's epoch to Keras's."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from shardfmt.errors import UsageError


class EpochCallback(tf.keras.callbacks.Callback):  # type: ignore[misc]
    """Has `dataset` read the epoch that `fit` is at, so that `initial_epoch` and `BackupAndRestore` keep the order.

    `dataset` is what `adapters.tf.dataset` gave, or a pipeline built on it.
    """

    def __init__(self, dataset: tf.data.Dataset) -> None:
        super().__init__()
        self._epochs = list(_epochs(dataset))
        if not self._epochs:
            raise UsageError("EpochCallback takes what adapters.tf.dataset gave, or a pipeline built on it.")

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        for variable in self._epochs:
            variable.assign(epoch)


def _epochs(dataset: Any) -> Iterator[tf.Variable]:
    if hasattr(dataset, "epoch"):
        yield dataset.epoch
    elif isinstance(dataset, tf.data.Dataset):
        for source in dataset._inputs():
            yield from _epochs(source)
