import errno

import pytest

from shardfmt.storage import disk

fcntl = pytest.importorskip("fcntl")


def test_a_lock_excludes_others(tmp_path):
    path = str(tmp_path / "lock")
    with disk.lock(path, wait=True), pytest.raises(TimeoutError):
        disk.lock(path, wait=False)


@pytest.mark.filterwarnings("ignore:.*flock")
def test_a_lock_excludes_others_where_there_is_no_flock(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    test_a_lock_excludes_others(tmp_path)
