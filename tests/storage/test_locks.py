import errno

import filelock
import pytest

import shardfmt
from shardfmt.storage import disk

fcntl = pytest.importorskip("fcntl")


@pytest.fixture
def old_filelock(monkeypatch):
    monkeypatch.setattr(filelock, "__version__", "3.25.0")


def test_an_old_filelock_serves_where_there_is_flock(old_filelock, tmp_path):
    with disk.lock(path := str(tmp_path / "lock"), wait=True), pytest.raises(TimeoutError):
        disk.lock(path, wait=False)


@pytest.mark.filterwarnings("ignore:.*flock")
def test_an_old_filelock_is_refused_where_there_is_none(old_filelock, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(shardfmt.DependencyError, match=r"no flock.*filelock>=4\.1"):
        disk.lock(str(tmp_path / "lock"), wait=True)
