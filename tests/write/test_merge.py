import errno
import os
import shutil

import pytest

import shardfmt
from shardfmt.write.merge import merge
from tests.support import bits, cli, flip, mixed_expected, shard_paths, write, write_mixed


@pytest.fixture
def no_links(monkeypatch):
    def link(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", link)


def test_a_merge_links_shards_and_outlives_its_sources(tmp_path, out):
    a, b = write_mixed(tmp_path / "a", 20, metadata={"a": 1, "b": 1}), write_mixed(tmp_path / "b", 2, metadata={"b": 2})
    assert "42 records" in cli("merge", a, b, write(tmp_path / "empty", None, []), a, "-o", out).stdout
    assert all(map(os.path.samefile, shard_paths(out), shard_paths(a) + shard_paths(b) + shard_paths(a)))
    shutil.rmtree(a)
    ds = shardfmt.open(out)
    assert bits(list(ds)) == bits([mixed_expected(i) for i in [*range(20), 0, 1, *range(20)]])
    assert (ds.classes("kind"), ds.metadata) == (["cat", "dog", "猫"], {"a": 1, "b": 1})


def test_a_merge_appends_and_overwrites_only_when_asked(tmp_path, out):
    a = write(tmp_path / "a", None, [{"x": 1}])
    assert "already there" in cli("merge", a, "-o", write(out, None, [{"x": 0}])).stderr
    merge([a, out], out, mode="append")
    assert shardfmt.open(out).column("x").tolist() == [0, 1, 0]
    assert f'"shardfmt gc {out}" would free' in cli("merge", a, "-o", out, "--overwrite").stdout
    assert shardfmt.open(out).column("x").tolist() == [1]


@pytest.mark.usefixtures("no_links")
def test_across_devices_shards_are_copied_and_checked(tmp_path, out):
    a = write_mixed(tmp_path / "a")
    assert merge([a], out) == sum(path.stat().st_size for path in shard_paths(a))
    assert bits(list(shardfmt.open(out))) == bits(list(shardfmt.open(a)))
    flip(shard_paths(a)[1], 20)
    with pytest.raises(shardfmt.CorruptError, match="hash of its copy"):
        merge([a], tmp_path / "second")
    assert not (tmp_path / "second").exists()


@pytest.mark.parametrize("mode", ["create", "append"])
@pytest.mark.parametrize(
    ("schema", "label", "options", "says"),
    [
        ({"x": "bytes?", "y": "label"}, "cat", {}, r'"x" is str\? in .*a, but bytes\? in .*b'),
        ({"y": "label"}, "cat", {}, r'"x" is str\? in .*a, but absent in .*b'),
        ({"y": "label", "x": "str?"}, "cat", {}, 'field 0 is "x" in .*a, but "y" in .*b'),
        ({"x": "str?", "y": "label"}, "cat", {"compress": True}, r"but str\? with zstd in"),
        ({"x": "str?", "y": "label"}, "dog", {}, 'class 0 is "cat" in .*a, but "dog" in .*b'),
        ({"x": "str?", "y": "label"}, 0, {}, "named classes in .*a, but bare numbers in .*b"),
    ],
)
def test_a_conflict_is_refused_and_explained(tmp_path, out, mode, schema, label, options, says):
    a = write(tmp_path / "a", {"x": "str?", "y": "label"}, [{"y": "cat"}])
    b = write(tmp_path / "b", schema, [{"y": label}], **options)
    with pytest.raises(shardfmt.SchemaError, match=says):
        merge(*([a, b], out) if mode == "create" else ([b], a), mode=mode)
    assert (out.exists(), len(shardfmt.open(a))) == (False, 1)


def write_tokens(path, metadata, mode="create"):
    with shardfmt.Writer(path, {"tokens": "int32[*]"}, metadata=metadata, mode=mode) as writer:
        writer.write({"tokens": [1, 2]})
    return path


def joined(way, folder, first, second):
    """Two records, with that metadata for each."""
    path = write_tokens(folder / "first", first)
    if way == "append":
        return shardfmt.open(write_tokens(path, second, "append"))
    paths = [path, write_tokens(folder / "second", second)]
    return shardfmt.merge(paths, folder / "both") if way == "merge" else shardfmt.concat(paths)


@pytest.mark.parametrize("way", ["append", "merge", "concat"])
@pytest.mark.parametrize("first", [{"tokenizer": "gpt2"}, {"tokenizer": "gpt2", "tokenizer_hash": "aa"}])
def test_tokenizers_are_compared_by_name_where_a_hash_is_lacking(tmp_path, way, first):
    with pytest.raises(shardfmt.SchemaError, match=r'"gpt2".*"t5".*the same "tokenizer"'):
        joined(way, tmp_path / "other", first, {"tokenizer": "t5"})
    assert len(shardfmt.open(tmp_path / "other/first")) == 1
    assert len(joined(way, tmp_path / "same", first, {"tokenizer": "gpt2"})) == 2
    assert len(joined(way, tmp_path / "unnamed", first, {})) == 2
