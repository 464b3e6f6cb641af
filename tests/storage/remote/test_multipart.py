import os
import re
from collections import Counter

import pytest

import shardfmt
from shardfmt.storage.location import Location
from shardfmt.storage.remote import multipart
from shardfmt.storage.remote.store import Store
from tests.storage.remote.data import write

DATA = os.urandom(11 * 2**20)


@pytest.fixture
def upload(url, tmp_path, monkeypatch):
    monkeypatch.setattr(multipart, "PART", 5 * 2**20)  # The least that S3 takes.
    (tmp_path / "file").write_bytes(DATA)
    return lambda: Store(Location(url)).upload("file", str(tmp_path / "file"))


def unfinished(s3, url):
    return s3.call_s3("list_multipart_uploads", Bucket="bucket", Prefix=url.rpartition("/")[2]).get("Uploads", [])


@pytest.mark.parametrize("fault", [(503, "SlowDown"), "lose reply"])
def test_only_the_part_that_failed_is_sent_again(upload, url, s3, proxy, fault):
    left = [fault]
    proxy.fault = lambda method, path: left.pop() if left and "partNumber=2" in path else None
    upload()
    sent = Counter(re.findall(r"partNumber=(\d+)", " ".join(request.path for request in proxy.requests)))
    assert sent == {"1": 1, "2": 2, "3": 1}
    assert s3.cat_file(f"{url}/file") == DATA


def test_an_upload_whose_last_reply_is_lost_is_done(upload, url, s3, proxy):
    left = [(404, "NoSuchUpload"), "lose reply"]
    proxy.fault = lambda method, path: left.pop() if left and method == "POST" and "uploadId" in path else None
    upload()
    assert s3.cat_file(f"{url}/file") == DATA


def test_an_older_file_of_that_name_is_not_taken_for_the_upload(upload, url, s3, proxy):
    s3.pipe_file(f"{url}/file", DATA[::-1])
    proxy.fault = lambda method, path: (404, "NoSuchUpload") if method == "POST" and "uploadId" in path else None
    with pytest.raises(shardfmt.NotFoundError):
        upload()


@pytest.mark.parametrize("may_abort", [True, False])
def test_a_failed_upload_is_aborted_and_its_cause_is_reported_even_if_that_is_forbidden(
    upload, url, s3, proxy, may_abort
):
    faults = {"PUT": (507, "InsufficientStorage"), "DELETE": None if may_abort else (403, "AccessDenied")}
    proxy.fault = lambda method, path: faults.get(method)
    with pytest.raises(shardfmt.StorageError, match="failed 8 times") as caught:
        upload()
    assert not isinstance(caught.value, shardfmt.ForbiddenError)
    assert ("could not be aborted" in str(caught.value)) == bool(unfinished(s3, url)) == (not may_abort)


def test_a_botocore_that_would_drop_the_condition_of_a_write_is_refused(url, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", {"fsspec": "2025.10.0", "aiobotocore": "2.15.2"}.get)
    with pytest.raises(shardfmt.DependencyError, match=r"aiobotocore>=2\.16"):
        write(url, 1)
