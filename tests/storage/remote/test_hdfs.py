"""fsspec's driver for HDFS, with a local folder behind it in place of Arrow's client."""

import pyarrow.fs
import pytest
from click.testing import CliRunner

import shardfmt
from shardfmt.cli import command
from tests.storage.remote.data import PER_SHARD, ids, write


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.setattr(pyarrow.fs, "HadoopFileSystem", lambda **_: pyarrow.fs.LocalFileSystem())
    return f"hdfs://127.0.0.1:8020{tmp_path}/data"


def test_writing_and_reading(url):
    with pytest.raises(shardfmt.NotFoundError, match=url):
        shardfmt.open(url)
    with pytest.raises(shardfmt.UsageError, match="single_writer=True"):
        write(write(url, 2), 1, mode="append")
    dataset = shardfmt.open(write(url, 1, 2 * PER_SHARD, mode="append", single_writer=True))
    assert dataset[PER_SHARD + 3]["id"] == PER_SHARD + 3
    assert ids(shardfmt.Loader(dataset, batch_size=100)) == list(range(3 * PER_SHARD))


def test_exporting_and_packing(url):
    shardfmt.export(write(url, 1), f"{url}-0.parquet", to="parquet")
    shardfmt.pack(f"{url}-*.parquet", f"{url}-again")
    assert shardfmt.open(f"{url}-again").column("id").tolist() == list(range(PER_SHARD))


@pytest.mark.parametrize("mode", ["create", "append"])
def test_a_crash_between_deleting_the_index_and_renaming_loses_nothing(url, tmp_path, mode):
    write(url, 1)
    (tmp_path / "data/index.msgpack").unlink()
    with pytest.raises(shardfmt.Error, match="shardfmt repair"):
        write(url, 1, 9000, mode=mode)
    assert CliRunner().invoke(command, ["repair", url]).exit_code == 0
    assert ids(shardfmt.Loader(url, batch_size=100)) == list(range(PER_SHARD))


def test_a_missing_hadoop_is_named(monkeypatch):
    def fail(**_):
        raise OSError("Unable to load libjvm\n" + "dlopen(libjvm.so) failed\n" * 100)

    monkeypatch.setattr(pyarrow.fs, "HadoopFileSystem", fail)
    with pytest.raises(shardfmt.DependencyError, match=r"libjvm was not found.*JAVA_HOME"):
        shardfmt.open("hdfs://127.0.0.1:8021/data")
