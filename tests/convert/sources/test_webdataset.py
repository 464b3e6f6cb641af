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
    with pytest.raises(shardfmt.InputError, match=r'sample "b" has "e.npy".*"int16\[3\]\?"'):
        packed("t-{08..09}.tar")
    assert packed("t-{08..09}.tar", types={"pkl": "bytes?", "e.npy": "int16[3]?", "json": "json?"}) == {
        "__key__": ("str", ["d/a", "b"]),
        "cls": ("int64", [3, 4]),
        "jpg": ("image", [image_file(), image_file(1)]),
        "pkl": ("bytes?", [b"\x80.", None]),
        "e.npy": ("int16[3]?", [None, [0, 1, 2]]),
        "json": ("json?", [None, {"k": 1}]),
    }
    with pytest.raises(shardfmt.NotFoundError, match=r"t-10\.tar"):
        packed("t-{08..10}.tar")


def test_a_sample_that_lacks_a_file_is_refused_skipped_or_nullable():
    tar("t.tar", [("a.txt", b"A"), ("b.txt", b"B"), ("b.cls", b"1")])
    with pytest.raises(shardfmt.InputError, match=r'sample "a" has no "cls".*"int64\?"'):
        packed("t.tar")
    assert packed("t.tar", on_error="skip")["txt"] == ("str", ["B"])
    assert packed("t.tar", types={"cls": "int64?"})["cls"] == ("int64?", [None, 1])


def test_images_of_several_formats_are_one_field_unless_a_sample_has_both():
    jpeg, png = image_file(), image_file(kind="PNG")
    first, second = tar("0.tar", [("a.jpg", jpeg)]), tar("1.tar", [("b.png", png)])
    assert packed([first, second]) == {"__key__": ("str", ["a", "b"]), "jpg": ("image", [jpeg, png])}
    mixed = tar("t.tar", [("a.jpg", jpeg), ("b.png", png)])
    assert packed(mixed) == {"__key__": ("str", ["a", "b"]), "image": ("image", [jpeg, png])}
    assert list(packed(tar("t.tar", [("a.jpg", jpeg), ("a.png", png)]))) == ["__key__", "jpg", "png"]


def test_an_unsorted_or_cut_tar_is_refused(tmp_path):
    with pytest.raises(shardfmt.InputError, match="--sort=name"):
        packed(tar("t.tar", [("a.txt", b"1"), ("b.txt", b"2"), ("a.cls", b"3")]))
    with pytest.raises(shardfmt.InputError, match="cut short"):
        packed(save("cut.tar", (tmp_path / "t.tar").read_bytes()[:2048]))
