"""Credentials reach worker processes, and neither a checkpoint nor a message."""

import copy
import os
import pickle

import pytest

import shardfmt
from tests.storage.remote.data import PER_SHARD, write
from tests.storage.remote.servers import KEY, SECRET
from tests.support import python

SAVING = """
import multiprocessing, sys, cloudpickle, torch, shardfmt
from adapters.torch import ShardDataset, ShardSampler

def last_id(pickled):
    return int(cloudpickle.loads(pickled)[-1]["id"])

if __name__ == "__main__":
    url, key, secret, checkpoint = sys.argv[1:]
    url_with_login = url.replace("://", f"://{key}:{secret}@")
    with_login = shardfmt.open(url_with_login)
    with_options = shardfmt.open(url, storage_options={"key": key, "secret": secret})
    torch.save([ShardDataset(with_login), ShardDataset(with_options[1:]), ShardSampler(url_with_login)], checkpoint)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.map(last_id, [cloudpickle.dumps(with_login), cloudpickle.dumps(with_options)]))
"""
LOADING = """
import pickle, sys, shardfmt
try:
    print(pickle.loads(bytes.fromhex(sys.argv[1]))[3]["id"])
except shardfmt.ForbiddenError as error:
    print(error)
"""


@pytest.fixture
def without_credentials():
    return {name: value for name, value in os.environ.items() if value not in (KEY, SECRET)}


def test_a_worker_gets_the_credentials_and_a_checkpoint_does_not(url, tmp_path, without_credentials):
    (script := tmp_path / "saving.py").write_text(SAVING)
    run = "import runpy, sys; sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
    said = python(run, script, write(url, 1), KEY, SECRET, tmp_path / "saved.pt", env=without_credentials)
    assert said.split() == [str(PER_SHARD - 1)] * 2
    checkpoint = (tmp_path / "saved.pt").read_bytes()
    assert url.encode() in checkpoint
    assert SECRET.encode() not in checkpoint
    assert KEY.encode() not in checkpoint


def test_another_program_uses_its_own_credentials_but_never_guesses_the_store(url, server, without_credentials):
    dataset = shardfmt.open(write(url, 1), storage_options={"key": KEY, "secret": SECRET})
    assert copy.deepcopy(dataset)[3]["id"] == 3
    assert python(LOADING, pickle.dumps(dataset).hex()) == "3\n"
    assert "access is forbidden" in python(LOADING, pickle.dumps(dataset).hex(), env=without_credentials)
    elsewhere = shardfmt.open(url, storage_options={"endpoint_url": f"http://127.0.0.1:{server.upstream}"})
    assert "Open it again here, with storage_options" in python(LOADING, pickle.dumps(elsewhere).hex())


@pytest.mark.parametrize("password", ["hunter2", "hunter2" * 20])
def test_a_wrong_argument_is_shown_without_its_password(password, tmp_path):
    urls = [f"ftp://ann:{password}@127.0.0.1:1/data?token={password}"]
    for call in (
        lambda: shardfmt.open(urls),
        lambda: shardfmt.Writer(urls),
        lambda: shardfmt.Loader(urls, batch_size=1),
        lambda: shardfmt.merge([urls], tmp_path),
        lambda: shardfmt.commit(tmp_path, urls),
        lambda: shardfmt.pack({"x": [1]}, urls),
        lambda: shardfmt.pack({"x": [1]}, tmp_path, classes_from=urls),
    ):
        with pytest.raises(shardfmt.UsageError, match=r"ftp://127\.0\.0\.1:1/data") as caught:
            call()
        assert "hunter" not in repr(caught.value)
