"""An iterator that release 0.1.0 saved in mid-pass goes on. Run as a script, this file made the checkpoints."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import adapters.tf
import shardfmt

FILES = Path(__file__).with_name("files")
TAKEN = 3
PIPELINES = {
    "fixed": {"batch_size": 6, "fields": ["id"]},
    "tail": {"batch_size": 16, "fields": ["id"]},
    "ragged": {"batch_size": 6, "fields": ["id", "tokens"]},
    "threads": {"batch_size": 6, "fields": ["id"], "threads": 2},
    "single": {"fields": ["id"]},
}


def iterator(name, epoch):
    return iter(adapters.tf.dataset(FILES / "every-type", shuffle=True, epoch=epoch, **PIPELINES[name]))


@pytest.mark.parametrize("name", PIPELINES)
def test_a_saved_iterator_goes_on_with_the_same_records(name):
    tf.train.Checkpoint(iterator=(restored := iterator(name, 0))).read(
        str(FILES / "iterators" / name)
    ).assert_consumed()
    (order,) = shardfmt.Loader(FILES / "every-type", batch_size=99, shuffle=True, epoch=2, fields="id")
    rest = np.hstack([batch["id"] for batch in restored])
    assert rest.tolist() == order[TAKEN * PIPELINES[name].get("batch_size", 1) :].tolist()


if __name__ == "__main__":
    for name in PIPELINES:
        running = iterator(name, 2)
        for _ in range(TAKEN):
            next(running)
        tf.train.Checkpoint(iterator=running).write(str(FILES / "iterators" / name))
