import json
import signal
import subprocess
import sys

import pytest

import shardfmt
from shardfmt import Loader
from tests.support import flip, shard_paths, write_ids

OPTIONS = {"batch_size": 10, "shuffle": True, "fields": "id"}


def order(batches):
    return [i for batch in batches for i in batch.tolist()]


def resumed(path, state, **options):
    loader = Loader(path, **OPTIONS | options)
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def after(path, steps, **options):
    batches = iter(loader := Loader(path, **OPTIONS | options))
    return order(next(batches) for _ in range(steps)), loader.state_dict()


def test_a_job_killed_in_mid_epoch_resumes_on_the_next_record(ids):
    code = f"""
import json, os, sys, shardfmt
loader = shardfmt.Loader(sys.argv[1], threads=2, prefetch=5, **{OPTIONS})
for step, batch in enumerate(batch for epoch in range(2) for batch in loader):
    print(json.dumps([batch.tolist(), loader.state_dict()]), flush=True)
    if step == 14:
        os.kill(os.getpid(), 9)
"""
    done = subprocess.run([sys.executable, "-c", code, ids], capture_output=True, text=True, timeout=120)
    batches, states = zip(*map(json.loads, done.stdout.splitlines()), strict=True)
    unbroken, loader = Loader(ids, **OPTIONS), resumed(ids, states[-1])
    assert done.returncode == -signal.SIGKILL
    assert [i for batch in batches for i in batch] + order(loader) + order(loader) == [
        i for _ in range(3) for i in order(unbroken)
    ]


def test_resume_on_more_ranks_neither_repeats_nor_skips(ids):
    before = [after(ids, 2, rank=rank, world_size=2) for rank in range(2)]
    assert before[0][1] == before[1][1]
    rest = [order(resumed(ids, before[0][1], rank=rank, world_size=3, batch_size=7)) for rank in range(3)]
    assert sorted(i for part in [before[0][0], before[1][0], *rest] for i in part) == list(range(103))


def test_a_state_at_the_last_batch_ends_its_pass_and_one_after_it_starts_the_next(ids):
    next_epoch = order(Loader(ids, epoch=1, **OPTIONS))
    loader = resumed(ids, after(ids, 11)[1])
    assert order(loader) == []
    assert order(resumed(ids, loader.state_dict())) == order(loader) == next_epoch


def test_set_epoch_keeps_a_loaded_position_only_for_its_own_epoch(ids):
    for epoch, count in ((0, 73), (1, 103)):
        loader = resumed(ids, after(ids, 3)[1])
        loader.set_epoch(epoch)
        iter(loader)
        assert len(order(loader)) == count


def test_resuming_reads_nothing_that_was_delivered(out):
    _, state = after(write_ids(out, 200), 10, shuffle=False)
    flip(shard_paths(out)[0], 70)
    assert order(resumed(out, state, shuffle=False)) == list(range(100, 200))


@pytest.mark.parametrize(
    ("view", "options", "says"),
    [
        (slice(None), {}, "fingerprint"),
        (slice(50), {}, "records 103, but this loader has 50"),
        (None, {"seed": 1}, "seed 0, but this loader has 1"),
        (None, {"shuffle": "blocks"}, "shuffle True, but this loader has 'blocks'"),
    ],
)
def test_a_mismatch_says_what_was_saved_and_what_was_found(ids, view, options, says):
    with pytest.raises(shardfmt.UsageError, match=says):
        resumed(shardfmt.open(ids)[view] if view else ids, after(ids, 1)[1], **options)


@pytest.mark.parametrize(("count", "batch_size"), [(2, 5), (7, 1)])
def test_where_ranks_cannot_stay_in_step_the_loader_names_drop_last(ids, count, batch_size):
    view = shardfmt.open(ids)[:count]
    with pytest.raises(shardfmt.UsageError, match="drop_last=True"):
        next(iter(Loader(view, batch_size=batch_size, world_size=3)))
    assert len(Loader(view, batch_size=batch_size, world_size=3, drop_last=True)) == count // (3 * batch_size)
