import os
import threading

import pytest

import shardfmt
from shardfmt.storage import machine

V1 = "5:memory:/job\n4:cpuset:/\n3:cpu,cpuacct:/job/task\n0::/\n"
V2 = "0::/job/task\n"


def quota_v1(folder, quota):
    return {f"cpu/{folder}/cpu.cfs_quota_us": f"{quota}\n", f"cpu/{folder}/cpu.cfs_period_us": "50000\n"}


@pytest.fixture
def contain(tmp_path, monkeypatch):
    """Puts this process in made-up control groups, on a machine of 12 cores."""

    def contain(membership, files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        if membership:
            (tmp_path / "membership").write_text(membership)

    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(12)), raising=False)
    monkeypatch.delenv("LOCAL_WORLD_SIZE", raising=False)
    return contain


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        pytest.param(None, {}, 12, id="no control groups"),
        pytest.param(V2, {"job/task/cpu.max": "max 100000\n"}, 12, id="v2, no quota"),
        pytest.param(V2, {"job/task/cpu.max": "250000 100000\n"}, 3, id="v2, rounded up"),
        pytest.param(V2, {"job/task/cpu.max": "1000 100000\n"}, 1, id="v2, part of a core"),
        pytest.param(V2, {"job/task/cpu.max": "9900000 100000\n"}, 12, id="v2, more than the machine has"),
        pytest.param(V2, {"job/task/cpu.max": "8 1\n", "job/cpu.max": "2 1\n"}, 2, id="v2, a parent's is lower"),
        pytest.param(V2, {"cpu.max": "400000 100000\n"}, 4, id="v2, only the top is visible"),
        pytest.param(V2, {"job/other/cpu.max": "1 1\n", "job/task/cpu.max": ""}, 12, id="v2, another group's"),
        pytest.param(V1, quota_v1("job/task", -1), 12, id="v1, no quota"),
        pytest.param(V1, quota_v1("job/task", 125_000), 3, id="v1, rounded up"),
        pytest.param(V1, quota_v1("job/task", -1) | quota_v1("job", 100_000), 2, id="v1, a parent's"),
        pytest.param(V1, quota_v1(".", 200_000), 4, id="v1, only the top is visible"),
    ],
)
def test_the_cores_are_at_most_the_cpu_quota(contain, membership, files, cores):
    contain(membership, files)
    assert machine.cores() == cores


@pytest.mark.parametrize(
    ("membership", "files", "threads"), [(V1, quota_v1("job", 50_000), 1), (V2, {"job/cpu.max": "3 1\n"}, 3)]
)
def test_a_loader_starts_as_many_threads_as_the_cpu_quota_allows(contain, ids, membership, files, threads):
    contain(membership, files)
    all_at_once, seen = threading.Barrier(threads), set()

    def note(record, _):
        if threading.current_thread() not in seen:
            seen.add(threading.current_thread())
            all_at_once.wait(60)
        return record

    assert sum(len(batch["id"]) for batch in shardfmt.Loader(ids, batch_size=50, transform=note)) == 103
    assert len(seen) == threads


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (V1, {"memory/job/memory.limit_in_bytes": "5000\n", "memory/job/memory.stat": "cache 9\ntotal_rss 2000\n"}),
        (V2, {"job/memory.max": "5000\n", "job/memory.high": "max\n", "job/memory.stat": "anon 2000\nfile 9\n"}),
        (V2, {"job/memory.max": "9000\n", "job/memory.high": "5000\n", "job/memory.stat": "anon 2000\nfile 9\n"}),
    ],
)
def test_free_memory_is_what_the_limit_leaves_and_includes_the_page_cache(contain, membership, files):
    contain(membership, files)
    assert machine.free_memory() == 3000
