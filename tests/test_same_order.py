"""The central promise: every loader delivers the same records in the same order, each exactly once."""

import itertools
import json
import tempfile

import numpy as np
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
        before = listed(itertools.islice(running := iter(first), min(stop, len(expected))))
        second.load_state_dict(first.state_dict())
        running.close()
        second.set_epoch(options["epoch"])
        assert before + listed(second) == expected
    first, second = (iter(adapters.tf.dataset(view, **reading)) for _ in range(2))
    before = listed(itertools.islice(first, min(stop, len(expected))))
    with tempfile.TemporaryDirectory() as folder:
        tf.train.Checkpoint(iterator=second).restore(tf.train.Checkpoint(iterator=first).save(folder + "/saved"))
    assert before + listed(second) == expected


@st.composite
def mixtures(draw):
    """The sizes of the groups, and options that use any of weights, an epoch size, buckets, a budget and lanes."""
    sizes = draw(st.lists(st.integers(1, 34), min_size=1, max_size=3))
    options = draw(jobs())[1] | {"epoch": 0}
    if draw(st.booleans()):
        options["weights"] = {str(group): draw(st.floats(0.05, 1)) for group in range(len(sizes))}
    if draw(st.booleans()):
        options["epoch_size"] = draw(st.integers(1, 150))
    if draw(st.booleans()):
        options["bucket_by"] = "length"
        if draw(st.booleans()):
            options["budget"] = draw(st.floats(20, 60))
    if options["shuffle"] == "blocks":
        options["lanes"] = draw(st.integers(1, 9))
    size, ranks = options.get("epoch_size", sum(sizes)), options["world_size"]
    options["drop_last"] |= size % ranks > 0 and (options["batch_size"] == 1 or size < ranks)
    return sizes, options


def groups_of(ids, sizes):
    data = shardfmt.open(ids).with_columns({"length": np.arange(103) * 37 % 11})
    return shardfmt.concat({str(group): data[34 * group :][:size] for group, size in enumerate(sizes)})


ALONE = {"world_size": 1, "drop_last": False}


def check_budget(data, loaders, options, plain):
    """Each epoch has the records of the order beneath, in as many steps as `len` says."""
    lengths = dict(zip(data.column("id").tolist(), data.column("length").tolist(), strict=True))
    for _ in range(2):
        order = [i for batch in listed(plain) for i in batch]
        counts = set(map(len, loaders))
        steps = list(zip(*map(listed, loaders), strict=True))
        assert counts == {len(steps)}
        for batch in itertools.chain.from_iterable(steps):
            assert 1 <= len(batch) <= options["batch_size"]
            assert len(batch) * max(map(lengths.get, batch)) <= options["budget"]
        kept = len(order) - len(order) % len(loaders) * options["drop_last"]
        assert sorted(i for step in steps for batch in step for i in batch) == sorted(order[:kept])


@settings(max_examples=250)
@given(mixtures())
def test_in_a_mixture_ranks_take_equal_steps_and_no_record_comes_twice_before_all_have_come_once(ids, job):
    sizes, options = job
    data, ranks, size = groups_of(ids, sizes), options["world_size"], options.get("epoch_size", sum(sizes))
    loaders = [shardfmt.Loader(data, fields="id", rank=rank, **options) for rank in range(ranks)]
    if "budget" in options:
        options = {name: value for name, value in options.items() if name not in ("budget", "bucket_by")}
        check_budget(data, loaders, job[1], shardfmt.Loader(data, fields="id", **options | ALONE))
        return
    whole_steps = {"world_size": 1, "batch_size": options["batch_size"] * ranks, "drop_last": False}
    alone, order = shardfmt.Loader(data, fields="id", **options | whole_steps), []
    for _ in range(2):
        done, order = len(order), order + [i for batch in listed(alone) for i in batch]
        for step in zip(*map(listed, loaders), strict=True):
            together = sorted(i for batch in step for i in batch)
            assert together == sorted(order[done : (done := done + len(together))])
        assert len(order) - done == (size % whole_steps["batch_size"] if options["drop_last"] else 0)
    groups = [range(34 * group, 34 * group + count) for group, count in enumerate(sizes)]
    # Lanes are mixed on their own, so within a run, a group's count differs between them by a few records.
    slack = 6 * options.get("lanes", 0) * ("weights" in options)
    for members in groups if "weights" in options else [[i for group in groups for i in group]]:
        ours = [i for i in order if i in members]
        for end in [len(ours)] if "bucket_by" in options else range(len(ours) + 1):
            counts = [ours[:end].count(i) for i in members]
            assert (end - slack) // len(members) <= min(counts) <= max(counts) <= -(-(end + slack) // len(members))


@settings(max_examples=40)
@given(mixtures(), st.integers(0, 4), st.integers(0, 3), st.integers(0, 12))
def test_every_loader_gives_the_same_mixture_across_a_resume(ids, job, rank, threads, stop):
    sizes, options = job
    data, options = groups_of(ids, sizes), options | {"rank": rank % options["world_size"]}
    reading = options | {"fields": "id", "threads": threads}
    unbroken = shardfmt.Loader(data, **reading)
    expected, following, stop = listed(unbroken), listed(unbroken), min(stop, len(shardfmt.Loader(data, **reading)))
    states, column = [], data.column("id")
    for kind, given_options in ((shardfmt.Loader, reading), (ShardLoader, reading), (ShardSampler, options)):
        first, values = (
            kind(data, **given_options),
            (lambda b, k=kind: [column[i] for i in b] if k is ShardSampler else b),
        )
        before = listed(map(values, itertools.islice(running := iter(first), stop)))
        states.append(json.loads(json.dumps(first.state_dict())))
        running.close()
        second = kind(data, state=states[-1], **given_options)
        second.set_epoch(0)
        assert before + listed(map(values, second)) == expected
        second.set_epoch(1)
        assert listed(map(values, second)) == following
    assert states == [adapters.tf.dataset(data, **reading).state_after(stop)] * 3
    resumed = adapters.tf.dataset(data, state=states[0], **reading)
    assert (listed(resumed), listed(resumed)) == (expected[stop:], following)
