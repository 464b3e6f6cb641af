import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import shardfmt
from shardfmt import Loader
from tests.load.images import write_images
from tests.support import bits, python


def assert_threads_end():
    for thread in threading.enumerate():
        if thread.name.startswith("shardfmt") and thread not in BEFORE:
            thread.join(20)
            assert not thread.is_alive()


BEFORE = set()


@pytest.fixture(autouse=True)
def _note_the_threads_of_other_tests():
    BEFORE.update(threading.enumerate())


def test_an_error_on_a_thread_comes_at_its_step_with_file_and_record(out):
    batches = iter(Loader(shardfmt.open(write_images(out, broken=[9]))[2:], batch_size=2, threads=2))
    assert [next(batches)["id"][0] for _ in range(3)] == [2, 4, 6]
    with pytest.raises(shardfmt.CorruptError, match=r'\.shard: record 9, field "image": it is not an image'):
        next(batches)
    assert_threads_end()


def test_a_transforms_error_keeps_its_type_and_names_the_record(ids):
    with pytest.raises(ZeroDivisionError, match=r"\.shard: record 7"):
        list(Loader(ids, batch_size=4, threads=2, transform=lambda record, _: {"y": 1 // int(record["id"] - 7)}))


def test_breaking_out_ends_the_threads(ids):
    for _ in Loader(ids, batch_size=2, threads=3):
        assert any(thread.name.startswith("shardfmt") for thread in set(threading.enumerate()) - BEFORE)
        break
    assert_threads_end()


@pytest.mark.parametrize("threads", [0, 2])
def test_a_batch_that_is_kept_is_never_overwritten(out, threads):
    loader = Loader(write_images(out, 30), batch_size=2, image_size=8, threads=threads)
    kept = [(batch, bits(batch)) for _ in range(2) for batch in loader]
    assert all(bits(batch) == then for batch, then in kept)


def test_ctrl_c_ends_the_program(ids):
    code = """
import os, signal, sys, time, shardfmt
def slow(record, rng):
    if record["id"] == 9:
        os.kill(os.getpid(), signal.SIGINT)
    time.sleep(0.02)
    return record
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    list(shardfmt.Loader(sys.argv[1], batch_size=4, threads=2, transform=slow))
except KeyboardInterrupt:
    print("interrupted")
"""
    assert python(code, ids) == "interrupted\n"


def test_an_iterator_that_is_alive_at_exit_ends_quietly(ids):
    code = """
import os, sys, shardfmt
os.batches = iter(shardfmt.Loader(sys.argv[1], batch_size=2, threads=2))
print(next(os.batches)["id"], next(os.batches)["id"])
"""
    done = subprocess.run([sys.executable, "-c", code, ids], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("[0 1] [2 3]\n", "")


def test_a_thread_that_cannot_start_is_an_error_that_names_the_option(ids, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(shardfmt.UsageError, match="threads=0"):
        list(Loader(ids, batch_size=2, threads=2))
    assert len(list(Loader(ids, batch_size=2, threads=0, preload=True))) == 52


def test_both_sides_of_a_fork_finish_the_pass(out):
    code = """
import os, sys, shardfmt
batches = iter(shardfmt.Loader(sys.argv[1], batch_size=2, threads=2, image_size=4))
next(batches)
if child := os.fork():
    os.waitpid(child, 0)
print([int(batch["id"][0]) for batch in batches])
"""
    assert python(code, write_images(out)) == "[2, 4, 6, 8, 10]\n" * 2


def test_a_thread_goes_on_reading_and_writing_after_the_main_thread_has_ended(ids, tmp_path):
    code = """
import sys, threading, numpy as np, shardfmt
def train():
    batches = iter(loader := shardfmt.Loader(sys.argv[1], batch_size=1, fields="id"))
    seen = [next(batches)]
    started.set()
    threading.main_thread().join()
    seen += [*batches, *loader]
    with shardfmt.Writer(sys.argv[2]) as writer:
        writer.write({"x": bytes(2**23)})
    print(np.concatenate(seen).tolist())
started = threading.Event()
threading.Thread(target=train).start()
started.wait()
"""
    assert python(code, ids, tmp_path / "out") == f"{list(range(len(shardfmt.open(ids)))) * 2}\n"


@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_threads_that_open_the_same_shards_at_once_get_their_own_records(out, io):
    count = 4000
    columns = {"id": np.arange(count), "wide": np.arange(count).repeat(512).reshape(count, 512)}
    shardfmt.pack(columns | {"text": [str(number) for number in range(count)]}, out, shard_size="256KiB")

    def read(data, seed):
        numbers = np.random.default_rng(seed).integers(0, count, 64)
        batch = data.take(numbers)
        assert (batch["wide"] == numbers[:, None]).all()
        assert batch["text"] == [str(number) for number in numbers]
        assert data[numbers[0]]["id"] == numbers[0]

    with ThreadPoolExecutor(8) as pool:
        for _ in range(10):
            list(pool.map(partial(read, shardfmt.open(out, io=io)), range(40)))
