"""The orders, states and checkpoints of release 0.2.0 go on. Run with commit 343653d, this file made them."""

import itertools
import json
from pathlib import Path

import pytest
import tensorflow as tf

import adapters.tf
import shardfmt

FILES = Path(__file__).with_name("files")
SAVED = FILES / "0.2.0"
TAKEN = 3
WEIGHTS = {"a": 3, "b": 1}
ORDERS = {
    f"{name}-{shuffle}": options | {"shuffle": shuffle, "seed": 5} | ({"lanes": 3} if shuffle == "blocks" else {})
    for shuffle in (False, True, "blocks")
    for name, options in {
        "plain": {},
        "short": {"epoch_size": 50},
        "mixed": {"weights": WEIGHTS},
        "balanced": {"mix_by": "kind", "epoch_size": 70},
        "bucketed": {"bucket_by": "tokens"},
        "all": {"weights": WEIGHTS, "bucket_by": "tokens", "epoch_size": 90},
    }.items()
}
CHECKPOINTS = list(itertools.product(["plain-True", "all-blocks"], [False, True]))


def parts():
    data = shardfmt.open(FILES / "every-type")
    return shardfmt.concat({"a": data[:25], "b": data[25:]})


def loader(name, **options):
    return shardfmt.Loader(parts(), **{"batch_size": 4, "fields": "id"} | ORDERS[name] | options)


def two_epochs(batches):
    return [[batch.tolist() for batch in batches] for _ in range(2)]


def resumed(name, state):
    return two_epochs(loader(name, state=state, batch_size=3, rank=1, world_size=2))


def iterator(name, state):
    return iter(adapters.tf.dataset(parts(), batch_size=4, fields="id", state=state, **ORDERS[name]))


@pytest.fixture(scope="module")
def expected():
    return json.loads((SAVED / "expected.json").read_bytes())


@pytest.mark.parametrize("name", ORDERS)
def test_a_seed_gives_the_same_order_and_a_state_the_same_rest(expected, name):
    assert two_epochs(loader(name)) == expected[name]["order"]
    assert resumed(name, expected[name]["state"]) == expected[name]["rest"]


@pytest.mark.parametrize(("name", "has_state"), CHECKPOINTS)
def test_a_saved_iterator_goes_on_with_the_same_records(expected, name, has_state):
    restored = iterator(name, expected[name]["state"] if has_state else None)
    tf.train.Checkpoint(iterator=restored).read(str(SAVED / f"{name}-{has_state}")).assert_consumed()
    assert [batch.numpy().tolist() for batch in restored] == expected[name]["order"][0][TAKEN * (1 + has_state) :]


if __name__ == "__main__":
    SAVED.mkdir()
    answers = {}
    for name in ORDERS:
        list(itertools.islice(first := loader(name), TAKEN))
        state = first.state_dict()
        answers[name] = {"order": two_epochs(loader(name)), "state": state, "rest": resumed(name, state)}
    (SAVED / "expected.json").write_text(json.dumps(answers) + "\n")
    for name, has_state in CHECKPOINTS:
        running = iterator(name, answers[name]["state"] if has_state else None)
        for _ in range(TAKEN):
            next(running)
        tf.train.Checkpoint(iterator=running).write(str(SAVED / f"{name}-{has_state}"))
