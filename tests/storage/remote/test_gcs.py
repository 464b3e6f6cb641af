import json
import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, quote, urlsplit

import pytest

import shardfmt
from shardfmt.storage.location import Location
from shardfmt.storage.remote import retry, swap
from shardfmt.storage.remote.store import Store
from tests.loopback import free_port
from tests.storage.remote.data import PER_SHARD, ids, write
from tests.storage.remote.servers import Proxy, serving, unshared
from tests.support import ROOT

ANONYMOUS = {"token": "anon"}


class GcsProxy(Proxy):
    """Adds what the emulator lacks: an upload with `ifGenerationMatch` gets 412 if the object has another."""

    def answer(self, method, path, body, headers):
        with self.writing:
            if wanted := parse_qs(urlsplit(path).query).get("ifGenerationMatch"):
                name = json.loads(next(line for line in body.splitlines() if line.startswith(b"{")))["name"]
                status, _, reply = self.forward("GET", f"/storage/v1/b/bucket/o/{quote(name, safe='')}", b"", {})
                if wanted != [json.loads(reply)["generation"] if status == 200 else "0"]:
                    return 412, [], b""
            return self.forward(method, path, body, headers)


@pytest.fixture(scope="module")
def emulator():
    port = free_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "-M", "--default-bucket", "bucket"]
    with (
        serving([*command, "-H", "127.0.0.1", "--port", str(port)], port, "/"),
        GcsProxy(port) as proxy,
        pytest.MonkeyPatch.context() as patch,
    ):
        # These keep gcsfs on loopback: no search for credentials, no telemetry, and no gRPC whatever class we pick.
        patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{proxy.port}")
        patch.setenv("FSSPEC_GS_TOKEN", "anon")
        patch.setenv("NO_GCE_CHECK", "true")
        patch.setenv("GCSFS_NO_TELEMETRY", "true")
        patch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
        yield proxy


@pytest.fixture
def gcs(emulator):
    emulator.reset()
    return emulator


@pytest.fixture(params=["as installed", "without conditions"])
def url(gcs, request, monkeypatch):
    if request.param == "without conditions":
        monkeypatch.setattr(swap.OnGcs, "takes_condition", staticmethod(lambda fs: False))
    return f"gs://bucket/{uuid.uuid4().hex}"


def add(url, start, mode="append"):
    return write(url, 1, start, mode=mode, storage_options=ANONYMOUS)


def numbers(url):
    return ids(shardfmt.Loader(shardfmt.open(url, storage_options=ANONYMOUS), batch_size=100))


def at_the_commit(gcs, work):
    """`work` runs when the next commit reaches the proxy, and gives its fault."""
    left = [work]
    gcs.fault = lambda method, path: left.pop()() if "ifGenerationMatch" in path and left else None


def test_create_append_and_overwrite(url, gcs):
    assert numbers(add(add(url, 0, "create"), PER_SHARD)) == list(range(2 * PER_SHARD))
    assert numbers(add(url, 5, "overwrite")) == list(range(5, 5 + PER_SHARD))
    assert sum("ifGenerationMatch" in request.path for request in gcs.requests) == 3


def test_forked_workers_read_with_the_default_settings_of_gcsfs(tmp_path):
    isolated = unshared("-n", "ip link set lo up")  # With those settings gcsfs may open a gRPC channel.
    settings = {name: value for name, value in os.environ.items() if not name.startswith("GCSFS_")}
    command = [*isolated, sys.executable, "-m", "tests.storage.remote.gcs_job", tmp_path]
    job = subprocess.run(command, cwd=ROOT, env=settings, capture_output=True, text=True, timeout=300)
    assert job.returncode == 0, job.stderr[-5000:]
    assert json.loads(job.stdout) == list(range(4 * PER_SHARD))


def test_racing_appends_all_land(url):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: add(url, n * PER_SHARD), range(8)))
    assert sorted(numbers(url)) == list(range(8 * PER_SHARD))


@pytest.mark.parametrize(("mode", "error"), [("create", shardfmt.ExistsError), ("overwrite", shardfmt.ConflictError)])
def test_a_writer_that_is_overtaken_replaces_nothing(url, gcs, mode, error):
    if mode == "overwrite":
        add(url, 9000)
    at_the_commit(gcs, lambda: add(url, 0, mode) and None)
    with pytest.raises(error):
        add(url, 1000, mode)
    assert numbers(url) == list(range(PER_SHARD))


def test_a_commit_whose_reply_is_lost_adds_nothing_twice(url, gcs):
    for number, mode in enumerate(["create", "append"]):
        at_the_commit(gcs, lambda: "lose reply")
        add(url, number * PER_SHARD, mode)
    assert numbers(url) == list(range(2 * PER_SHARD))


@pytest.mark.parametrize("fault", [(503, "Busy"), "cut"])
def test_a_transient_fault_is_retried(url, gcs, fault):
    add(url, 0)
    gcs.fail(fault, ending=".shard?alt=media")
    gcs.requests.clear()
    assert numbers(url) == list(range(PER_SHARD))
    assert sum(request.path.endswith(".shard?alt=media") for request in gcs.requests) == 2


@pytest.mark.parametrize("status", [401, 403])
def test_not_found_and_forbidden_are_told_apart_at_once(url, gcs, monkeypatch, status):
    monkeypatch.setattr(retry, "pause", pytest.fail)
    with pytest.raises(shardfmt.NotFoundError, match=url):
        numbers(url)
    gcs.fail((status, "AccessDenied"), times=100)
    with pytest.raises(shardfmt.ForbiddenError, match=f"{url}.*credentials"):
        numbers(url)
    done = subprocess.run([sys.executable, "-m", "shardfmt", "info", url], capture_output=True, text=True)
    assert done.stderr.startswith(f"error: {url}")
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize("end", [b"\r", b"\n", b"\r\n"])
def test_a_file_keeps_the_line_break_that_it_ends_with(url, tmp_path, end):
    """An index or a TFRecord file ends with a checksum, so with any byte."""
    store, data = Store(Location(url, ANONYMOUS)), b"checksum" + end
    (local := tmp_path / "file").write_bytes(data)
    store.write("written", data)
    store.upload("uploaded", str(local))
    assert store.swap("swapped", None, data)
    assert [store.read_all(name) for name in ("written", "uploaded", "swapped")] == [data] * 3
    assert not store.swap("swapped", None, b"other" + end)
