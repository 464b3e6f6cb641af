import numpy as np
import pytest

import adapters.tf
import shardfmt
from adapters.torch import ShardDataset, ShardLoader, ShardSampler
from shardfmt.load import order

BLOCKS = {"batch_size": 64, "shuffle": "blocks"}


def pack(path, labels, shards=20, name="y", kind="label"):
    columns = {"x": np.zeros(len(labels), np.int64), name: labels}
    return shardfmt.pack(columns, path, types={name: kind}, shard_size=24 * len(labels) // shards)


@pytest.mark.parametrize(
    "make",
    [
        shardfmt.Loader,
        ShardLoader,
        adapters.tf.dataset,
        ShardSampler,
        lambda data, **options: ShardSampler(ShardDataset(data), **options),
    ],
)
def test_every_loader_refuses_blocks_over_data_in_class_order(out, make):
    with pytest.raises(shardfmt.UsageError, match=r'classes of "y".*pack OLD --shuffle'):
        make(pack(out, np.arange(4000) // 40), **BLOCKS)


@pytest.mark.parametrize(
    "labels",
    [np.arange(4000) // 400, np.arange(4000) // 4, np.arange(4000) // 2000, np.arange(4000) // 3600],
    ids=["10 classes", "1,000 classes", "2 classes", "one rare class"],
)
def test_class_order_is_refused_and_a_random_order_of_the_same_labels_is_not(tmp_path, labels):
    with pytest.raises(shardfmt.UsageError, match="--shuffle"):
        shardfmt.Loader(pack(tmp_path / "sorted", labels), **BLOCKS)
    shuffled = pack(tmp_path / "random", np.random.default_rng(0).permutation(labels))
    assert len(shardfmt.Loader(shuffled, **BLOCKS)) == 63


def test_random_labels_are_never_taken_for_clustered():
    rng = np.random.default_rng(0)
    for _ in range(1500):
        classes, blocks = rng.choice([2, 3, 10, 100, 5000]), rng.integers(9, 200)
        size = rng.integers(2, 512 // blocks + 2)
        labels = rng.choice(classes, blocks * size, p=rng.dirichlet(np.full(classes, rng.choice([0.05, 1, 20]))))
        assert not order._is_clustered(labels, np.arange(blocks).repeat(size))


def test_plain_numbers_count_as_labels_if_they_are_the_target_or_have_that_name(tmp_path):
    labels = np.arange(4000) // 400
    numbers = pack(tmp_path / "y", labels, kind="int64")
    assert len(shardfmt.Loader(numbers, **BLOCKS)) == 63
    for data, options in ((numbers, {"target": "y"}), (pack(tmp_path / "l", labels, name="label", kind="int64"), {})):
        with pytest.raises(shardfmt.UsageError, match="--shuffle"):
            shardfmt.Loader(data, **BLOCKS, **options)


@pytest.mark.parametrize("options", [{"fields": "x"}, {"mix_by": "y"}, {"lanes": 32}, {"shuffle": True}])
def test_class_order_is_fine_where_batches_do_not_suffer_from_it(out, options):
    assert len(shardfmt.Loader(pack(out, np.arange(4000) // 400), **BLOCKS | options)) == 63


def test_in_a_mixture_each_part_is_judged_alone(tmp_path):
    rng = np.random.default_rng(0)
    parts = {name: pack(tmp_path / name, rng.integers(0, 5, 2000) + 5 * n) for n, name in enumerate("ab")}
    assert len(shardfmt.Loader(shardfmt.concat(parts), weights={"a": 1, "b": 1}, **BLOCKS)) == 63
    parts["b"] = pack(tmp_path / "c", np.arange(2000) // 200)
    with pytest.raises(shardfmt.UsageError, match="--shuffle"):
        shardfmt.Loader(shardfmt.concat(parts), weights={"a": 1, "b": 1}, **BLOCKS)


def test_a_run_that_began_on_such_data_still_resumes(out):
    state = shardfmt.Loader(data := pack(out, np.arange(4000) // 400), fields="x", **BLOCKS).state_dict()
    assert len(list(shardfmt.Loader(data, state=state, **BLOCKS))) == 63
