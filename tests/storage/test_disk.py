import errno
import os
import sys

import pytest

import shardfmt
from shardfmt.storage import disk
from tests.support import write_ids

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has neither modes nor fcntl.")


def test_shards_are_read_only_also_as_copies_and_can_still_be_replaced(tmp_path, monkeypatch):
    def no_link(*_):
        raise OSError(errno.EXDEV, "another device")

    written = write_ids(write_ids(tmp_path / "written", 100), 100, overwrite=True)
    monkeypatch.setattr(os, "link", no_link)
    shardfmt.merge([written], tmp_path / "copied")
    modes = {path.stat().st_mode & 0o622 for path in tmp_path.glob("*/*.shard")}
    assert modes == {0o400}


@pytest.mark.parametrize("failure", [None, errno.ENOTSUP, errno.EIO])
def test_macos_is_asked_to_flush_the_drives_cache(tmp_path, monkeypatch, failure):
    import fcntl

    calls = []

    def full_sync(descriptor, request):
        calls.append(request)
        if failure:
            raise OSError(failure, os.strerror(failure))

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        patch.setattr(fcntl, "fcntl", full_sync)
        patch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
        try:
            disk.sync_path(str(tmp_path))
        except OSError as error:
            calls.append(error.errno)
    assert calls == {None: [51], errno.ENOTSUP: [51, "fsync"], errno.EIO: [51, errno.EIO]}[failure]
