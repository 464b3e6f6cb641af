"""Trains on the backend that KERAS_BACKEND names, and prints the batches that each call saw."""

import json
import sys
import tempfile

import keras
import numpy as np

import adapters.keras
import shardfmt

path, options = sys.argv[1], json.loads(sys.argv[2])
data = shardfmt.open(path)
mixture = shardfmt.concat({"a": data[:30], "b": data[30:]})


class Identity(keras.Model):
    """The loss that Keras logs is the mean of the ids in the epoch so far."""

    def __init__(self):
        super().__init__()
        self.unused = self.add_weight(shape=(), initializer="zeros")

    def call(self, x):
        return x[:, 0] + 0 * self.unused


def fit(dataset, callbacks=(), **arguments):
    model, epochs = Identity(), []
    model.compile("sgd", lambda _, ids: ids, jit_compile=False)

    def note(_, logs):
        epochs[-1].append(round(float(logs["loss"]), 2))

    recorder = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: epochs.append([]), on_train_batch_end=note)
    if callbacks:  # A backup needs a model that is built.
        model(np.zeros((1, 2), np.float32))
    model.fit(dataset, verbose=0, callbacks=[recorder, *callbacks], **arguments)
    return epochs


def mixed(**more):
    return adapters.keras.dataset(mixture, fields="x", target="id", **options, **more)


def resumed(steps):
    state = mixed().state_after(steps)
    return fit(mixed(state=state), initial_epoch=state["epoch"], epochs=3)


def restored():
    def stop(epoch, _):
        if epoch == 2:
            raise KeyboardInterrupt

    with tempfile.TemporaryDirectory() as folder:
        backup = keras.callbacks.BackupAndRestore(f"{folder}/backup")
        try:
            fit(mixed(), [backup, keras.callbacks.LambdaCallback(on_epoch_begin=stop)], epochs=3)
        except KeyboardInterrupt:
            return fit(mixed(), [backup], epochs=3)


class Wrapper(keras.utils.PyDataset):
    """Gives the batches backwards."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[len(self) - 1 - index]

    def on_epoch_end(self):
        self.inner.on_epoch_end()


looked_at = mixed()
looked_at[2], next(iter(looked_at))
test = adapters.keras.dataset(data, batch_size=10, fields="x", target="id")
model = Identity()
model.compile(loss=lambda _, ids: ids, metrics=[keras.metrics.MeanMetricWrapper(lambda _, ids: ids)], jit_compile=False)
reused = mixed()
model.evaluate(reused, verbose=0)
seen = {
    "reused": fit(reused, epochs=3, validation_data=reused),
    "reused state": reused.state_after(7),
    "later start": [fit(mixed(), initial_epoch=2, epochs=3), restored()],
    "wrapped": fit(Wrapper(mixed()), initial_epoch=1, epochs=3, shuffle=False),
    "fit": fit(looked_at, epochs=3, validation_data=test),
    "state": looked_at.state_after(7),
    "resumed": [resumed(steps) for steps in (7, 10)],
    "short epochs": fit(mixed(), epochs=10, steps_per_epoch=1),
    "evaluated": float(model.evaluate(test, verbose=0)[1]),
    "predicted": np.ravel(model.predict(test, verbose=0)).tolist(),
    "has TensorFlow": "tensorflow" in sys.modules and sys.modules["tensorflow"] is not None,
}
print(json.dumps(seen))
