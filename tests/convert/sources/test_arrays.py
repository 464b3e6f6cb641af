import gzip
import struct

import numpy as np
import pytest

import shardfmt
from tests.support import bits, files

X = np.arange(60, dtype=np.int16).reshape(5, 3, 4)
HEADER = {"descr": "<f4", "fortran_order": False, "shape": (2,)}


def npy(header):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(str(header))) + str(header).encode()


def idx(array, code):
    return struct.pack(f">2xBB{array.ndim}I", code, array.ndim, *array.shape) + array.tobytes()


@pytest.fixture(autouse=True)
def _small_pieces_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("shardfmt.convert.sources.arrays.array_files.CHUNK_SIZE", 50)


@pytest.mark.parametrize("array", [X, X.astype(">i2"), np.asfortranarray(X)], ids=["plain", "big-endian", "fortran"])
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_an_array_file_is_detected_by_its_content(array, save):
    with open("saved", "wb") as file:
        save(file, array)
    assert bits(shardfmt.pack("x=saved", "out").column("x")) == bits(X)


@pytest.mark.parametrize("squeeze", [bytes, gzip.compress])
def test_idx_files_pack_side_by_side(tmp_path, squeeze):
    (tmp_path / "a").write_bytes(squeeze(idx(X.astype(">i2"), 0x0B)))
    (tmp_path / "b").write_bytes(squeeze(idx(np.arange(5, dtype=np.uint8), 0x08)))
    ds = shardfmt.pack(["image=a", "label=b"], "out")
    assert bits(ds.take(range(5))) == bits({"image": X, "label": np.arange(5, dtype=np.uint8)})


def test_fields_are_named_after_files_and_members():
    np.save("lr=0.1.npy", X)
    np.savez("more.npz", y=np.arange(5), text=np.array(list("abcdé")))
    ds = shardfmt.pack(["lr=0.1.npy", "more.npz"], "out")
    assert {name: str(field) for name, field in ds.schema.items()} == {
        "lr=0.1": "int16[3,4]",
        "y": "int64",
        "text": "str",
    }
    assert ds[4]["text"] == "é"


def test_files_of_one_name_follow_one_another_and_give_the_same_files_as_arrays():
    for name, array in {"a": X[:3], "b": X[3:], "y": np.arange(5)}.items():
        np.save(name, array)
    shardfmt.pack(["x=a.npy", "x=b.npy", "y.npy"], "from-files")
    shardfmt.pack({"x": X, "y": np.arange(5)}, "from-arrays")
    shardfmt.pack(({"x": x, "y": y} for y, x in enumerate(X)), "from-records")
    assert files("from-files") == files("from-arrays") == files("from-records")


def test_an_array_with_no_rows_keeps_its_type():
    np.save("x", X[:0])
    assert bits(shardfmt.pack("x.npy", "out").column("x")) == bits(X[:0])


def test_a_data_set_packs_to_itself(mixed):
    shardfmt.pack(shardfmt.open(mixed), "out", shard_size=2000)
    assert files("out") == files(mixed)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (idx(X, 0x0B)[:-1], "ends before its 5 records"),
        (idx(X, 0x0B) + b"\0", "more data than its header says"),
        (gzip.compress(idx(X, 0x0B))[:-4], "damaged or cut short"),
        (b"\x93NUMPY\1\0\4\0oops", "damaged or cut short"),
        (npy("{'a': ("), "damaged or cut short"),
        (npy("  a\n b\n"), "damaged or cut short"),
        (npy("{[]: 1}"), "damaged or cut short"),
        (npy(HEADER | {"descr": ()}), "damaged or cut short"),
        (npy(HEADER | {"shape": (2, -3)}), "damaged: its header"),
        (npy(HEADER | {"shape": (2, 2**55)}), "more than the limit of 4.0 GiB"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "damaged: its header"),
        (b"PK\3\4 and no more", "damaged or cut short"),
        (np.int64(1), "no first axis"),
        (np.array([{}]), "unpickling"),
        (np.zeros(2, np.complex64), "complex64"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, says):
    if isinstance(content, bytes):
        (tmp_path / "x.npy").write_bytes(content)
    else:
        np.save("x", content)
    with pytest.raises(shardfmt.Error, match=says):
        shardfmt.pack("x.npy", "out")
    assert not (tmp_path / "out").exists()
