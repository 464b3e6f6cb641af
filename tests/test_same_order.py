"""The central promise: every loader delivers the same records in the same order, each exactly once."""

import itertools
import tempfile

import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import adapters.tf
import shardfmt
from adapters.torch import ShardLoader, ShardSampler


@st.composite
def jobs(draw):
    batch_size, ranks, drop_last = draw(st.integers(1, 9)), draw(st.integers(1, 5)), draw(st.booleans())
    size = draw(st.integers(0, 103))
    drop_last |= size % ranks > 0 and (batch_size == 1 or size < ranks)
    order = {"shuffle": draw(st.sampled_from([False, True, "blocks"])), "seed": draw(st.integers(0, 2**64 - 1))}
    return size, {
        "batch_size": batch_size,
        "world_size": ranks,
        "drop_last": drop_last,
        "epoch": draw(st.integers(0, 3)),
    } | order


def listed(batches):
    return [list(map(int, batch)) for batch in batches]


@settings(max_examples=300)
@given(jobs())
def test_ranks_take_equal_steps_that_together_are_the_one_order(ids, job):
    size, options = job
    view, ranks = shardfmt.open(ids)[:size], options["world_size"]
    alone = shardfmt.Loader(view, fields="id", **options | {"world_size": 1, "drop_last": False})
    order = [i for batch in listed(alone) for i in batch]
    loaders = [shardfmt.Loader(view, fields="id", rank=rank, **options) for rank in range(ranks)]
    done, count = 0, len(loaders[0])
    assert sorted(order) == list(range(size))
    for number, step in enumerate(zip(*map(listed, loaders), strict=True), 1):
        assert all(1 <= len(batch) <= options["batch_size"] for batch in step)
        assert number <= count
        together = sorted(i for batch in step for i in batch)
        assert together == sorted(order[done : (done := done + len(together))])
    assert done == size - (size % (options["batch_size"] * ranks) if options["drop_last"] else 0)


@settings(max_examples=40)
@given(jobs(), st.integers(0, 4), st.integers(0, 3), st.integers(0, 12))
def test_every_loader_gives_the_same_batches_across_a_resume(ids, job, rank, threads, stop):
    size, options = job
    view, options = shardfmt.open(ids)[:size], options | {"rank": rank % options["world_size"]}
    expected = listed(shardfmt.Loader(view, fields="id", **options))
    reading = options | {"fields": "id", "threads": threads}
    for kind, given_options in ((shardfmt.Loader, reading), (ShardLoader, reading), (ShardSampler, options)):
        first, second = kind(view, **given_options), kind(view, **given_options)
        before = listed(itertools.islice(first, min(stop, len(expected))))
        second.load_state_dict(first.state_dict())
        second.set_epoch(options["epoch"])
        assert before + listed(second) == expected
    first, second = (iter(adapters.tf.dataset(view, **reading)) for _ in range(2))
    before = listed(itertools.islice(first, min(stop, len(expected))))
    with tempfile.TemporaryDirectory() as folder:
        tf.train.Checkpoint(iterator=second).restore(tf.train.Checkpoint(iterator=first).save(folder + "/saved"))
    assert before + listed(second) == expected
