"""A damaged input to `pack` gives one of shardfmt's errors, and not one from the library that reads it."""

import io
import json
import struct
import tarfile
import zipfile

import numpy as np
import pytest

import shardfmt
from tests.convert.inputs import image_file, packed, save


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_zip_whose_member_disagrees_with_its_directory():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("train.csv", "a\n1\n")
    with pytest.raises(shardfmt.InputError, match=r"a.zip/train.csv: the archive is damaged"):
        packed(save("a.zip", file.getvalue().replace(b"train", b"trcin", 1)))


def test_a_tar_with_a_nul_in_a_name():
    member = tarfile.TarInfo("é\0/a.jpg")
    member.size = len(image := image_file())
    with tarfile.open("a.tar", "w", format=tarfile.PAX_FORMAT) as archive:
        archive.addfile(member, io.BytesIO(image))
    with pytest.raises(shardfmt.InputError, match="is not a file name"):
        packed("a.tar", format="images")


@pytest.mark.parametrize(
    "facts", [[], {"classes": {}}, {"classes": {}, "metadata": "a"}, {"classes": {"x": 1}, "metadata": {}}]
)
def test_an_npz_with_a_wrong_description(facts):
    np.savez("a.npz", x=[0])
    with zipfile.ZipFile("a.npz", "a") as archive:
        archive.writestr("schema.json", json.dumps(facts))
    with pytest.raises(shardfmt.Error, match="classes"):
        packed("a.npz")


def test_a_lone_surrogate_where_a_number_is_declared():
    with pytest.raises(shardfmt.SchemaError, match='line 2, field "a"'):
        packed(save("a.jsonl", '{"a": "1"}\n{"a": "\\ud800"}'), types={"a": "int64"})


def test_a_megatron_index_that_counts_more_than_a_file_can_hold():
    save("a.bin", b"")
    with pytest.raises(shardfmt.InputError, match=r"a.idx: the file is damaged"):
        packed(save("a.idx", struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, 8, 2**63, 2)))


@pytest.mark.parametrize("signature", [b"HEAP", b"TREE", b"SNOD"])
def test_an_hdf5_file_with_a_broken_structure(signature):
    with pytest.importorskip("h5py").File(file := io.BytesIO(), "w", libver="earliest") as made:
        made["x"] = [1, 2]
    with pytest.raises(shardfmt.InputError, match=r"a.h5: the file is damaged"):
        packed(save("a.h5", file.getvalue().replace(signature, b"oops")))
