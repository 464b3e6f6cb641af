import io
import tarfile

import numpy as np
import pytest

import shardfmt
from tests.convert.inputs import image_file, packed, save


def tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members:
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def test_webdataset_tars_by_brace_pattern():
    np.save(array := io.BytesIO(), np.arange(3, dtype=np.int16))
    tar("t-08.tar", [("d/a.jpg", image_file()), ("d/._a.jpg", b"x"), ("d/a.cls", b"3"), ("d/a.pkl", b"\x80.")])
    tar(
        "t-09.tar",
        [("b.jpg", image_file(1)), ("b.cls", b"4\n"), ("b.json", b'{"k": 1}'), ("b.e.npy", array.getvalue())],
    )
    assert packed("t-{08..09}.tar") == {
        "__key__": ("str", ["d/a", "b"]),
        "cls": ("int64", [3, 4]),
        "jpg": ("image", [image_file(), image_file(1)]),
        "pkl": ("bytes?", [b"\x80.", None]),
        "e.npy": ("int16[3]?", [None, [0, 1, 2]]),
        "json": ("json?", [None, {"k": 1}]),
    }
    with pytest.raises(shardfmt.NotFoundError, match=r"t-10\.tar"):
        packed("t-{08..10}.tar")


def test_an_unsorted_or_cut_tar_is_refused(tmp_path):
    with pytest.raises(shardfmt.InputError, match="--sort=name"):
        packed(tar("t.tar", [("a.txt", b"1"), ("b.txt", b"2"), ("a.cls", b"3")]))
    with pytest.raises(shardfmt.InputError, match="cut short"):
        packed(save("cut.tar", (tmp_path / "t.tar").read_bytes()[:2048]))
