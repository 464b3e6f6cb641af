"""Splits in array files, HDF5, and files of tokens that have an index or a header."""

import struct
import zipfile

import h5py
import numpy as np
import pytest

import shardfmt
from tests.convert.inputs import contents, packed, save, warned


def test_an_npz_with_train_and_test_arrays_has_splits():
    np.savez("m.npz", x_train=np.arange(3), y_train=np.arange(3), x_test=[7], y_test=[8])
    made = shardfmt.pack("m.npz", "splits")
    assert (len(made["train"]), contents(made["test"])) == (3, {"x": ("int64", [7]), "y": ("int64", [8])})
    assert packed("m.npz", fields=["x_test"]) == {"x_test": ("int64", [7])}


def test_a_file_for_each_sample_is_refused_unless_it_is_a_record_or_its_rows_are():
    for number in range(3):
        np.save(save(f"in/clip{number}.npy", ""), [number])
    with pytest.raises(shardfmt.InputError, match=r"per_file=True.*x=in/\*.npy"):
        packed("in")
    assert packed("x=in/*.npy") == {"x": ("int64", [0, 1, 2])}
    records = {"x": ("int64[1]", [[0], [1], [2]]), "path": ("str", ["clip0.npy", "clip1.npy", "clip2.npy"])}
    assert packed("in", per_file=True) == packed("in/*.npy", per_file=True) == records
    assert packed("x=in/*.npy", per_file=True) == records


def test_arrays_in_class_folders_are_records_of_any_length_with_labels():
    np.savez(save("in/cat/0.npz", ""), wave=[1, 2], rate=8)
    np.savez(save("in/dog/0.npz", ""), wave=[3], rate=16)
    with pytest.raises(shardfmt.InputError, match="per_file=True"):
        packed("in")
    found = packed("in", per_file=True)
    assert (found["wave"], found["rate"]) == (("int64[*]", [[1, 2], [3]]), ("int64", [8, 16]))
    assert (found["label"], shardfmt.open("out").classes("label")) == (("label", [0, 1]), ["cat", "dog"])


@pytest.mark.parametrize("names", [("img/{}", "seg/{}"), ("img_{}", "seg_{}"), ("{}/img", "{}/seg"), ("p{}a", "p{}b")])
@pytest.mark.parametrize("per_file", [False, True])
def test_patterns_of_arrays_are_paired_by_name(names, per_file):
    for name, patients in zip(names, ([1, 2, 3], [1, 3, 4]), strict=True):
        for patient in patients:
            np.save(save(f"in/{name.format(patient)}.npy", ""), [patient])
    given = [f"{field}=in/{name.format('*')}.npy" for field, name in zip("xy", names, strict=True)]
    with pytest.raises(shardfmt.InputError, match=r'2.*no partner, because "y" has no file'):
        packed(given, per_file=per_file)
    found = packed(given, per_file=per_file, on_error="skip")
    assert found["x"][1] == found["y"][1] == ([[1], [3]] if per_file else [1, 3])


def test_partners_with_different_numbers_of_rows_are_refused():
    for name, length in {"x/1": 1, "x/2": 2, "y/1": 2, "y/2": 1}.items():
        np.save(save(f"{name}.npy", ""), [0] * length)
    with pytest.raises(shardfmt.InputError, match=r"has 1 rows, but its partner .* has 2.*per_file"):
        packed(["x=x/*.npy", "y=y/*.npy"])


def test_a_folder_like_mnist_has_two_splits():
    for split, count in {"train": 3, "t10k": 2}.items():
        save(f"in/{split}-images-idx3-ubyte", struct.pack(">4I", 0x803, count, 1, 1) + bytes(count))
        save(f"in/{split}-labels-idx1-ubyte", struct.pack(">2I", 0x801, count) + bytes(range(count)))
    made = shardfmt.pack("in", "out")
    assert len(made["train"]) == 3
    assert contents(made["test"]) == {"images": ("uint8[1,1]", [[[0]], [[0]]]), "labels": ("uint8", [0, 1])}


def test_a_fortran_array_in_an_npz_is_decompressed_once(monkeypatch):
    array = np.asfortranarray(np.arange(20_000).reshape(2000, 10))
    np.savez_compressed("f.npz", x=array)
    sizes, read = [], zipfile.ZipExtFile.read
    monkeypatch.setattr("shardfmt.convert.sources.arrays.array_files.CHUNK_SIZE", 8000)
    monkeypatch.setattr(zipfile.ZipExtFile, "read", lambda *args: sizes.append(len(data := read(*args))) or data)
    assert np.array_equal(shardfmt.pack("f.npz", "out").column("x"), array)
    assert sum(sizes) < 2 * array.nbytes


def test_hdf5_arrays_are_fields(caplog):
    with h5py.File("a.h5", "w") as file:
        file["x"], file["group/text"], file["version"] = np.eye(2, dtype=">f4"), ["é", "b"], 3
        file["row"] = np.array([(1, 0.5), (2, 1.5)], [("n", "i1"), ("f", "f8")])
        file.create_dataset("list", (2,), h5py.vlen_dtype("i2"))[:] = [np.array([1], "i2"), np.array([2, 3], "i2")]
    assert packed("a.h5") == {
        "group.text": ("str", ["é", "b"]),
        "list": ("int16[*]", [[1], [2, 3]]),
        "row.n": ("int8", [1, 2]),
        "row.f": ("float64", [0.5, 1.5]),
        "x": ("float32[2]", [[1, 0], [0, 1]]),
    }
    assert '"version"' in warned(caplog)
    with h5py.File("s.h5", "w") as file:
        file["train/x"], file["test/x"] = [1, 2], [3]
    assert contents(shardfmt.pack("s.h5", "splits")["test"]) == {"x": ("int64", [3])}


def test_megatron_documents_are_records_or_blocks():
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, 3, 3)
    save("c.idx", header + struct.pack("<3i3q3q", 2, 1, 2, 0, 4, 6, 0, 2, 3))
    data = np.arange(1, 6, dtype="<u2").tobytes()
    for source in (save("c.bin", data), "c.idx", "c.*"):
        assert packed(source) == {"tokens": ("uint16[*]", [[1, 2, 3], [4, 5]])}
    assert packed("c.bin", blocks=3, eos=0) == {"tokens": ("uint16[3]", [[1, 2, 3], [0, 4, 5]])}
    with pytest.raises(shardfmt.InputError, match="its index needs 10"):
        packed(save("c.bin", data[:-2]))


@pytest.mark.parametrize(("start", "dtype"), [((20240520, 1), "uint16"), ((20240801, 7), "uint32")])
def test_the_header_of_llm_c_is_not_tokens(start, dtype):
    data = struct.pack("<3i", *start, 4).ljust(1024, b"\0") + np.arange(4, dtype=dtype).tobytes()
    assert packed(save("t.bin", data), blocks=2) == {"tokens": (f"{dtype}[2]", [[0, 1], [2, 3]])}
    with pytest.raises(shardfmt.InputError, match="counts 4 tokens"):
        packed(save("t.bin", data[:-4]), blocks=2)
