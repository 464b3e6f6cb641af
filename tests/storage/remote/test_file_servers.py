"""FTP and SFTP, whose drivers hold one connection that threads cannot share."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

import shardfmt
from shardfmt.storage.remote import store
from tests.loopback import free_port
from tests.storage.remote.data import PER_SHARD, ids, write
from tests.storage.remote.servers import serving

FTP = """
import sys
from pyftpdlib.__main__ import main
main(["-i", "127.0.0.1", "-p", sys.argv[1], "-d", sys.argv[2], "-w", "-u", "me", "-P", "secret"])
"""
SFTP = """
import asyncio, sys, asyncssh

class Login(asyncssh.SSHServer):
    def password_auth_supported(self): return True
    def validate_password(self, name, password): return password == "secret"

async def serve():
    await asyncssh.listen(
        "127.0.0.1", int(sys.argv[1]), server_factory=Login, reuse_address=True,
        server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
        sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=sys.argv[2]),
    )
    await asyncio.Future()

asyncio.run(serve())
"""


@pytest.fixture(params=["ftp", "sftp"])
def place(request, tmp_path, monkeypatch):
    """A URL, and a block during which it is served."""
    scheme, port = request.param, free_port()
    (root := tmp_path / "served").mkdir()
    monkeypatch.setitem(fsspec.config.conf, "sftp", {"look_for_keys": False, "allow_agent": False})
    command = [sys.executable, "-c", FTP if scheme == "ftp" else SFTP, str(port), root]
    yield f"{scheme}://me:secret@127.0.0.1:{port}/deep/data", lambda: serving(command, port)
    fsspec.get_filesystem_class(scheme).clear_instance_cache()
    gc.collect()


def test_shards_go_up_and_come_down_on_several_threads(place):
    url, served = place
    with served():
        write(write(url, 4), 4, 4 * PER_SHARD, mode="append")
        assert sorted(ids(shardfmt.Loader(url, batch_size=100, shuffle=True))) == list(range(8 * PER_SHARD))


def append_at_once(url, count):
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda number: write(url, 1, number * 4, per_shard=4, mode="append"), range(count)))
    assert sorted(shardfmt.open(url).column("id")) == list(range(count * 4))


def test_appends_at_once_all_land(place):
    url, served = place
    with served():
        append_at_once(url, 8)


def test_appends_at_once_all_land_in_memory(tmp_path):
    append_at_once(f"memory://{tmp_path.name}", 8)


def test_the_lock_of_a_killed_writer_is_named_and_never_taken_over(place, tmp_path, monkeypatch):
    url, served = place
    monkeypatch.setattr(store, "LOCK_PATIENCE", 0.05)
    with served():
        write(url, 1)
        (lock := tmp_path / "served/deep/data/.committing").mkdir()
        with pytest.raises(shardfmt.StorageError, match=r"deep/data/\.committing: .* delete it"):
            write(url, 1, mode="append")
        lock.rmdir()
        assert len(shardfmt.open(write(url, 1, mode="append"))) == 2 * PER_SHARD


def test_a_read_goes_on_after_the_server_has_restarted(place):
    url, served = place
    with served():
        dataset = shardfmt.open(write(url, 2))
        assert dataset[0]["id"] == 0
    with served():
        assert dataset[PER_SHARD]["id"] == PER_SHARD
