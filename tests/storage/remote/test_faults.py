import subprocess
import sys
import traceback

import pytest

import shardfmt
from shardfmt.storage.location import shown
from shardfmt.storage.remote import retry
from tests.storage.remote.data import PER_SHARD, ids, write
from tests.storage.remote.servers import KEY, SECRET

IMPATIENT = {"config_kwargs": {"read_timeout": 1}}


@pytest.mark.parametrize("fault", [(500, "InternalError"), (503, "SlowDown"), (429, "Busy"), "cut", "lose reply"])
def test_a_transient_fault_is_retried(url, proxy, fault):
    proxy.fail(fault if fault != "cut" else "lose reply", "PUT", ".shard", times=2)
    write(url, 1)
    proxy.fail(fault, "GET", ".shard", times=2)
    proxy.requests.clear()
    assert ids(shardfmt.Loader(url, batch_size=64)) == list(range(PER_SHARD))
    assert sum(request.path.endswith(".shard") for request in proxy.requests) == 3


def test_a_time_out_is_retried(url, proxy):
    write(url, 1)
    proxy.fail("stall")
    assert len(shardfmt.open(url, storage_options=IMPATIENT)) == PER_SHARD


def test_a_lasting_fault_is_raised_with_the_url_after_growing_pauses(url, proxy, monkeypatch):
    pauses = []
    monkeypatch.setattr(retry, "pause", pauses.append)
    proxy.fail((500, "InternalError"), times=100)
    with pytest.raises(shardfmt.StorageError, match=f"{url}/index.msgpack: failed 8 times"):
        shardfmt.open(url)
    assert (len(proxy.requests), pauses) == (8, [1, 2, 3, 4, 5, 6, 7])


def test_not_found_and_forbidden_are_told_apart_at_once(url, proxy, monkeypatch):
    monkeypatch.setattr(retry, "pause", pytest.fail)
    for missing in (url, "s3://no-such-bucket/data"):
        with pytest.raises(shardfmt.NotFoundError, match=missing):
            shardfmt.open(missing)
    proxy.fail((403, "AccessDenied"))
    with pytest.raises(shardfmt.ForbiddenError, match=f"{url}.*credentials"):
        shardfmt.open(url)


@pytest.mark.parametrize("place", ["url", "options", "environment"])
def test_no_secret_is_shown(url, proxy, place):
    address = url.replace("://", f"://{KEY}:{SECRET}@") if place == "url" else url
    options = {"key": KEY, "secret": SECRET} if place == "options" else None
    dataset = shardfmt.open(write(address, 1, storage_options=options), storage_options=options)
    loader = shardfmt.Loader(dataset[:10], batch_size=4)
    seen = [repr(dataset), repr(loader), repr(loader.state_dict())]
    proxy.fail((403, "AccessDenied"), times=100)
    for call in (
        lambda: dataset[0],
        lambda: shardfmt.pack(f"{address}/*.csv", "memory://out", storage_options=options),
        lambda: shardfmt.export(dataset, f"{address}.npz", to="npz", storage_options=options),
    ):
        with pytest.raises(shardfmt.ForbiddenError, match=url) as caught:
            call()
        seen += traceback.format_exception(caught.value)
    assert SECRET not in "".join(seen)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("s3://id:a/b+c@bucket/x", "s3://bucket/x"),
        ("sftp://me:p@ss@host/x", "sftp://host/x"),
        ("https://token@host/x?sig=a/b&se=1", "https://host/x"),
        ("http://host:80/train@10", "http://host:80/train@10"),
        ("s3://bucket/part-?/year=2024", "s3://bucket/part-?/year=2024"),
        ("folder/a?b=c", "folder/a?b=c"),
    ],
)
def test_a_url_is_shown_without_its_login_and_query(given, expected):
    assert shown(given) == expected


@pytest.mark.parametrize(
    ("scheme", "module", "extra"),
    [("s3", "s3fs", "s3"), ("gs", "gcsfs", "gcs"), ("hdfs", "fsspec", "hdfs"), ("memory", "fsspec", "remote")],
)
def test_a_missing_driver_names_its_extra(scheme, module, extra):
    script = (
        "import sys, shardfmt; assert 'fsspec' not in sys.modules; "
        f"sys.modules[{module!r}] = None; shardfmt.open('{scheme}://bucket/data')"
    )
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert f"DependencyError: {scheme}://bucket/data: " in errors
    assert f"pip install 'shardfmt[{extra}]'" in errors


def test_an_unknown_scheme_is_named():
    with pytest.raises(shardfmt.UsageError, match='no driver for "s4"'):
        shardfmt.open("s4://bucket/data")
