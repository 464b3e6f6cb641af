"""What happens to the cache's folder and disk while it is in use."""

import json
import os
import shutil
import stat
import subprocess
import sys

import pytest

import shardfmt
from tests.storage.remote.data import PER_SHARD, cached, ids, write
from tests.storage.remote.servers import unshared

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs modes")

EPOCHS = """
import json, sys, warnings, shardfmt
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always", UserWarning)
    dataset = shardfmt.open(sys.argv[1], cache_size=sys.argv[2] or None)
    loaders = [shardfmt.Loader(dataset, batch_size=256, shuffle=shuffle) for shuffle in (False, True)]
    found = [sorted(i for batch in loader for i in batch["id"].tolist()) for loader in loaders]
print(json.dumps([found, [str(each.message) for each in caught if each.category is UserWarning]]))
"""


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_cache_that_is_deleted_in_mid_epoch_is_made_again_and_stays_private(url, tmp_path):
    dataset = shardfmt.open(write(url, 3))
    dataset.take([0])
    shutil.rmtree(tmp_path / "cache")
    assert ids(shardfmt.Loader(dataset, batch_size=64)) == list(range(3 * PER_SHARD))
    assert mode(cached()[0].parent) == 0o700
    assert shardfmt.open(url).take([700])["id"] == [700]


@pytest.mark.parametrize("is_begun_again", [False, True])
def test_a_cache_that_is_deleted_during_a_download_costs_no_record(url, tmp_path, proxy, is_begun_again):
    dataset = shardfmt.open(write(url, 1), verify=False)

    def delete(method, path):
        proxy.reset()
        (part,) = cached("*.part")
        size = part.stat().st_size
        shutil.rmtree(tmp_path / "cache")
        if is_begun_again:  # By another process.
            part.parent.mkdir(0o700, parents=True)
            part.write_bytes(bytes(size))

    proxy.fault = delete
    assert dataset.take(range(PER_SHARD))["id"].tolist() == list(range(PER_SHARD))


@pytest.mark.parametrize("opened", [0o2770, 0o2750, 0o755, 0o775])
def test_folders_that_were_opened_to_the_users_group_are_closed_again(url, tmp_path, opened):
    shardfmt.open(write(url, 1)).take([0])
    for folder in (folders := list((tmp_path / "cache").iterdir())):
        folder.chmod(opened)
    assert shardfmt.open(write(url, 1, PER_SHARD, mode="append")).take([0, 300])["id"].tolist() == [0, 300]
    assert list(map(mode, folders)) == [0o700, 0o700]


def test_a_folder_that_another_group_can_fill_is_refused(url, monkeypatch):
    shardfmt.open(write(url, 1)).take([0])
    (folder := cached()[0].parent).chmod(0o2770)
    monkeypatch.setattr(os, "getegid", lambda: folder.stat().st_gid + 1)
    monkeypatch.setattr(os, "getgroups", list)
    with pytest.raises(shardfmt.ForbiddenError, match="open to others"):
        shardfmt.open(url).take([0])


@pytest.mark.parametrize(("disk", "size"), [("size=80k", "1GiB"), ("size=4k", "1GiB"), ("nr_inodes=1", "")])
def test_on_a_full_disk_records_come_by_range_with_a_warning(url, tmp_path, disk, size):
    write(url, 6)
    on_small_disk = unshared("-m", f'mount -t tmpfs -o {disk} none "$SHARDFMT_CACHE_DIR"')
    done = subprocess.run([*on_small_disk, sys.executable, "-c", EPOCHS, url, size], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found, warned = json.loads(done.stdout)
    assert found == [list(range(6 * PER_SHARD))] * 2
    assert len(warned) == 1
    assert "the disk of the cache is full" in warned[0]
