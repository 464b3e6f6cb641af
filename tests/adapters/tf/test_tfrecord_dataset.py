import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import adapters.tf
import shardfmt
from tests.support import bits, write

# The worker is another process, so any Python in the pipeline would fail there.
WORKER = """
import sys, tensorflow as tf
service = tf.data.experimental.service
worker = service.WorkerServer(service.WorkerConfig(sys.argv[1], worker_address="localhost:%port%"))
worker.join()
"""


@pytest.fixture(scope="module")
def exported(ids, tmp_path_factory):
    shardfmt.export(ids, out := tmp_path_factory.mktemp("exported"), to="tfrecord", shard_size=999, compress=True)
    return out


def plain(elements):
    def one(tensor):
        is_ragged = isinstance(tensor, tf.RaggedTensor)
        return tensor.dtype.name, tensor.to_list() if is_ragged else repr(np.asarray(tensor.numpy()).tolist())

    return [bits({name: one(tensor) for name, tensor in element.items()}) for element in elements]


def test_tensorflows_own_parser_reads_an_export(exported):
    records = tf.data.TFRecordDataset(sorted(map(str, exported.glob("*.gz"))), "GZIP")
    specs = {"id": tf.io.FixedLenFeature([], tf.int64), "x": tf.io.FixedLenFeature([2], tf.float32)}
    parsed = tf.io.parse_example(next(iter(records.batch(200))), specs)
    assert len(list(exported.glob("*.gz"))) > 3
    assert parsed["x"].numpy().tolist() == [[n, -n] for n in range(103)]


@pytest.mark.parametrize("batch_size", [None, 5])
def test_elements_are_those_of_the_data_set_itself(mixed, tmp_path, batch_size):
    schema = {"big": "uint64", "exact": "float64?", "raw": "uint8[*,*]?", "flag": "bool[2]", "some": "float64[*]?"}
    full = {"big": 2**64 - 1, "exact": 0.1, "raw": np.ones((2, 3), np.uint8), "flag": [True, False], "some": [0.1]}
    rare = write(tmp_path / "rare", schema, [full, {"big": 0, "flag": [False, True]}, full | {"some": []}])
    for data in (mixed, rare):
        shardfmt.export(data, tmp_path / "out", to="tfrecord", shard_size=1500, overwrite=True)
        native = adapters.tf.tfrecord_dataset(tmp_path / "out", batch_size=batch_size)
        ours = adapters.tf.dataset(data, batch_size=batch_size)
        assert len(native) == len(ours)
        assert plain(native) == plain(ours)


def test_each_shuffled_pass_has_every_record_in_a_new_order(exported):
    batches = adapters.tf.tfrecord_dataset(exported, batch_size=10, shuffle=True, fields="x", target="id")
    first, second = (np.concatenate([y for _, y in batches]).tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(103))
    assert first != second
    assert len(adapters.tf.tfrecord_dataset(exported, batch_size=10, drop_last=True)) == 10


def test_a_service_worker_in_another_process_runs_it(exported):
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    with subprocess.Popen([sys.executable, "-c", WORKER, dispatcher.target.partition("://")[2]]) as worker:
        try:
            for policy, known in [(service.ShardingPolicy.OFF, True), (service.ShardingPolicy.DYNAMIC, False)]:
                batches = adapters.tf.tfrecord_dataset(exported, batch_size=8, shuffle=True, known_length=known)
                served = batches.apply(service.distribute(policy, dispatcher.target))
                assert sorted(np.concatenate([batch["id"] for batch in served])) == list(range(103))
        finally:
            worker.kill()
            dispatcher.stop()


def test_a_nullable_targets_flag_goes_with_the_target(mixed, tmp_path):
    shardfmt.export(mixed, tmp_path / "records", to="tfrecord")
    options = {"batch_size": 2, "fields": ["id"], "target": ["score"]}
    ours, theirs = adapters.tf.tfrecord_dataset(tmp_path / "records", **options), adapters.tf.dataset(mixed, **options)
    assert ours.element_spec == theirs.element_spec
    assert set(ours.element_spec[1]) == {"score", "score__present"}
