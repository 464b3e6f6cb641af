import gc
import pickle

import numpy as np
import pytest

import shardfmt
from tests.support import bits, flip, mixed_expected, python, shard_paths, write, write_ids


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("verify", [True, False])
def test_records_come_back_as_written(mixed, io, verify):
    ds = shardfmt.open(mixed, io=io, verify=verify)
    assert bits(list(ds)) == bits([mixed_expected(i) for i in range(20)])
    assert bits(ds[-1]) == bits(ds[np.int8(19)]) == bits(mixed_expected(19))
    assert ds.classes("kind") == ["cat", "dog", "猫"]


@pytest.mark.parametrize("name", ["pixels", "tokens"])
def test_arrays_are_read_only_views_that_outlive_the_data_set(mixed, name):
    with shardfmt.open(mixed) as ds:
        view = ds[3][name]
        assert np.shares_memory(view, ds[3][name])
    del ds
    gc.collect()
    assert bits(view) == bits(mixed_expected(3)[name])
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.flags.writeable = True


@pytest.mark.parametrize("verify", [True, False])
def test_take_gives_fresh_writable_stacks_and_marks_missing_values(mixed, verify):
    ds = shardfmt.open(mixed, fields=["pixels", "tokens", "score", "blob"], verify=verify)
    batch = ds.take([9, 2, -1, 2])
    assert bits(batch["pixels"]) == bits(np.stack([mixed_expected(i)["pixels"] for i in (9, 2, 19, 2)]))
    assert batch["score__present"].tolist() == [False, True, True, True]
    np.testing.assert_equal(batch["score"], [np.nan, 0.5, 4.75, 0.5])
    assert batch["blob"] == [b"\t\0", b"", b"\x13\0", b""]
    batch["pixels"][:] = batch["tokens"][1][:] = 77
    assert batch["tokens"][3].tolist() == ds[2]["tokens"].tolist() == [2, 3]


def test_taking_nothing_gives_empty_stacks(mixed):
    batch = shardfmt.open(mixed).take([])
    assert (batch["pixels"].shape, batch["text"]) == ((0, 2, 3), [])


def test_a_column_shows_its_missing_values(mixed):
    ds = shardfmt.open(mixed)
    assert ds.column("id").tolist() == list(range(20))
    assert ds.column("score")[:3].tolist() == [None, 0.25, 0.5]
    assert ds.column("blob")[:2] == [None, b"\1\0"]


@pytest.mark.parametrize("width", [3, 3000, 20_000])
@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_a_batch_of_many_pieces_is_right(out, width, io):
    x = np.random.default_rng(0).integers(0, 256, (2**21 // (width + 50), width), np.uint8)
    wide = {f"x{i}": x for i in range(4 if width == 3000 else 1)}
    order = np.random.default_rng(1).permutation(len(x))
    shardfmt.pack(wide, out, shard_size="300kB")
    assert bits(shardfmt.open(out, io=io).take(order)) == bits(dict.fromkeys(wide, x[order]))


def test_reading_labels_does_not_touch_images(out):
    write(out, {"image": "uint8[20000]", "y": "int8"}, [{"image": np.ones(20000, np.uint8), "y": 5}])
    flip(shard_paths(out)[0], 5000)
    assert shardfmt.open(out).column("y").tolist() == [shardfmt.open(out, fields="y")[0]["y"]] == [5]
    with pytest.raises(shardfmt.CorruptError, match=r'record 0, field "image": checksum is \w{16}, expected \w{16}'):
        shardfmt.open(out).column("image")


def test_a_record_is_checked_on_every_read_unless_that_is_turned_off(out):
    ds = shardfmt.open(write(out, {"x": "uint8"}, [{"x": 1}, {"x": 2}]))
    assert ds.take([1])["x"] == ds[1]["x"] == 2
    flip(shard_paths(out)[0], 64 + 16)
    for read in (lambda: ds[1], lambda: ds.take([0, 1]), lambda: ds.column("x")):
        with pytest.raises(shardfmt.CorruptError, match="record 1: checksum"):
            read()
    assert shardfmt.open(out, verify=False)[1]["x"] == 18


def test_a_shard_overwritten_under_a_reader_is_noticed(out):
    first, second, *_ = shard_paths(write_ids(out, 100))
    ds = shardfmt.open(out)
    assert ds[1]["id"] == 1
    with first.open("r+b") as file:
        file.write(second.read_bytes())
    with pytest.raises(shardfmt.CorruptError):
        ds[1]


def test_an_open_or_pickled_data_set_stays_on_its_index_and_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ds = shardfmt.open(write_ids("data", 50_000, shard_size="1MiB"))
    pickled = pickle.dumps(ds)
    write_ids("data", 3, overwrite=True)
    monkeypatch.chdir("/")
    assert len(pickled) < 2000
    assert pickle.loads(pickled)[49_999]["id"] == ds[49_999]["id"] == 49_999
    assert repr(pickle.loads(pickled)) == repr(ds)


@pytest.mark.parametrize(
    ("call", "builtin", "says"),
    [
        (lambda ds: ds[103], IndexError, "no record 103; the data set has 103"),
        (lambda ds: ds[-104], IndexError, "no record -104"),
        (lambda ds: ds.take([0, 2**63 - 1]), IndexError, "no record 9,223"),
        (lambda ds: ds.take([0.5]), ValueError, "integers"),
        (lambda ds: ds.take([True]), ValueError, "flatnonzero"),
        (lambda ds: ds["id"], ValueError, r"column\('id'\)"),
        (lambda ds: ds.column("nope"), KeyError, 'no field "nope". The fields are "id", "x"'),
        (lambda ds: ds.classes("id"), ValueError, "not a label"),
        (lambda ds: shardfmt.open(ds, fields=["y"]), KeyError, 'no field "y"'),
        (lambda ds: shardfmt.open("no/such"), FileNotFoundError, "no such folder"),
        (lambda ds: shardfmt.open(__file__), FileNotFoundError, "this is a file"),
        (lambda ds: shardfmt.open(".", io="dma"), ValueError, "io is"),
    ],
)
def test_a_mistake_gets_our_error_and_the_built_in(ids, call, builtin, says):
    with pytest.raises(shardfmt.Error, match=says) as caught:
        call(shardfmt.open(ids))
    assert isinstance(caught.value, builtin)
    assert str(type(caught.value)(str(caught.value))) == str(caught.value)


def test_importing_shardfmt_loads_no_framework():
    loaded = python("from shardfmt import *; import sys; print(*sys.modules)").split()
    assert not {"torch", "tensorflow", "keras", "jax", "ray", "pyarrow", "pandas", "fsspec", "PIL", "cv2"} & set(loaded)


def test_reading_a_local_data_set_imports_nothing_for_stores_or_packing(ids):
    code = "import shardfmt, sys; list(shardfmt.Loader(sys.argv[1], batch_size=8, shuffle=True)); print(*sys.modules)"
    loaded = python(code, ids).split()
    assert "shardfmt.load.loader" in loaded
    unwanted = ("shardfmt.storage.remote", "shardfmt.write", "shardfmt.convert", "fsspec", "pyarrow", "filelock")
    assert not [name for name in loaded if name.startswith(unwanted)]
