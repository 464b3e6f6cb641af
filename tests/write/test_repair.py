import os

import pytest

import shardfmt
from shardfmt.read.verify import faults
from shardfmt.storage.factory import folder_at
from shardfmt.write.repair import copy_intact, recover, repair_index
from tests import forge
from tests.damage import DAMAGE, IDS, rows, write_target
from tests.support import bits, cli, files, flip, mixed_expected, shard_paths, write, write_mixed


def copy(source, out):
    before = files(source)
    lost = copy_intact(recover(folder_at(source)).stored, folder_at(out))
    assert files(source) == before
    assert list(faults(recover(folder_at(out)).stored, deep=True)) == []
    return [number for run in lost for number in run]


@pytest.mark.parametrize("name", ["index.msgpack", "index.backup.msgpack"])
@pytest.mark.parametrize("missing", [False, True])
def test_the_index_and_its_backup_restore_each_other(out, name, missing):
    before = files(write_mixed(out))
    flip(out / name, 40)
    damaged = (out / name).read_bytes()
    if missing:
        (out / name).unlink()
    assert cli("repair", out).stdout.endswith("ok, 20 records\n")
    after = files(out)
    assert [after.pop(kept) for kept in after.keys() - before.keys()] == ([] if missing else [damaged])
    assert after == before


def test_an_older_backup_is_used_with_a_warning(out):
    older = (write(out, None, [{"x": 1}]) / "index.msgpack").read_bytes()
    (write(out, None, [{"x": 2}], mode="append") / "index.msgpack").unlink()
    (out / "index.backup.msgpack").write_bytes(older)
    assert "does not list 1 of the shards" in " ".join(repair_index(folder_at(out)).remarks)
    assert len(list(out.glob("*.shard"))) == 2


def test_without_either_the_shards_are_salvaged_and_the_losses_named(out):
    (other,) = shard_paths(write(out, None, [{"x": 1}]))
    shards = shard_paths(write_mixed(out, mode="overwrite", metadata={"a": 1}))
    for second, path in enumerate([other, *shards]):
        os.utime(path, (second, second))
    (junk := out / ("0" * 32 + ".shard")).write_bytes(b"junk")
    for path in out.glob("index*"):
        path.unlink()
    said = cli("repair", out).stdout
    assert all(phrase in said for phrase in ("metadata", "order", 'names of "kind"', other.name, junk.name))
    ds = shardfmt.open(out)
    assert (bits(list(ds)), ds.classes("kind")) == (bits([mixed_expected(i) for i in range(20)]), [])
    assert (other.exists(), junk.exists()) == (True, True)


@pytest.mark.parametrize(
    ("damage", "lost"),
    [
        ("flipped byte", [39]),
        ("zeroed page", range(37, 46)),
        ("swapped records", [30, 31]),
        ("record of another shard", [30]),
        ("cut shard", range(41, 60)),
        ("missing shard", range(30, 60)),
        ("swapped shards", range(30, 90)),
        ("foreign shard", range(30, 60)),
    ],
)
def test_a_copy_has_every_record_that_is_intact(tmp_path, out, damage, lost):
    DAMAGE[damage](write_target(source := tmp_path / "source"))
    assert copy(source, out) == list(lost)
    ds, kept = shardfmt.open(out), [i for i in IDS if i not in lost]
    assert (ds.column("id").tolist(), ds.column("x").tolist()) == (kept, rows(kept).tolist())


@pytest.mark.parametrize(("offset", "lost"), [(16, [0]), (0, []), (-1, []), (-40, [])])
def test_a_copy_keeps_heap_values_classes_and_metadata_even_without_a_footer(tmp_path, out, offset, lost):
    flip(shard_paths(source := write_mixed(tmp_path / "source", metadata={"a": 1}))[0], offset)
    flip(source / "index.msgpack", 40)
    assert copy(source, out) == lost
    ds = shardfmt.open(out)
    assert bits(list(ds)) == bits([mixed_expected(i) for i in range(20) if i not in lost])
    assert (ds.classes("kind"), ds.metadata) == (["cat", "dog", "猫"], {"a": 1})


def test_a_copy_keeps_a_field_of_unknown_type(tmp_path, out):
    source = write(tmp_path / "source", {"x": "bytes"}, [{"x": b"first"}, {"x": b"second"}])
    forge.edit_schema(source, lambda schema: schema["fields"][0].update(dtype="later"))
    flip(shard_paths(source)[0], 16)
    assert copy(source, out) == [0]
    forge.edit_schema(out, lambda schema: schema["fields"][0].update(dtype="bytes"))
    assert list(shardfmt.open(out)) == [{"x": b"second"}]


def test_the_command_points_to_a_copy_and_never_writes_over_its_input(tmp_path, out):
    DAMAGE["flipped byte"](write_target(out))
    before, done = files(out), cli("repair", out)
    assert (done.returncode, "-o FOLDER" in done.stderr) == (1, True)
    assert "another folder" in cli("repair", out, "-o", out).stderr
    assert "new numbers: 39\n" in cli("repair", out, "-o", tmp_path / "copy").stdout
    assert files(out) == before


def test_there_is_nothing_to_repair_where_there_is_no_data_set(out):
    with pytest.raises(shardfmt.NotFoundError, match="no such folder"):
        repair_index(folder_at(out))
    assert not out.exists()
