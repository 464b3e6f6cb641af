import pytest

import shardfmt
from tests.convert.inputs import packed, save

PLAIN = "plain\n" * 200_000  # More than the first block that is looked at.


@pytest.mark.parametrize("start", ["", PLAIN], ids=["at once", "late"])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((text, "cp1252") for text in ("niño", "£3", "Le dîner est servi à la carte, près de la fenêtre.")),
        ("名字\n小猫\n熊猫", "gb18030"),
        ("кошка", "cp1251"),
        ("고양이", "cp949"),
        ("Příliš žluťoučký kůň", "cp1250"),
    ],
)
def test_an_old_encoding_is_read_with_a_warning_that_names_it(caplog, start, text, encoding):
    assert packed(save("t.txt", (start + text).encode(encoding)))["text"][1] == (start + text).splitlines()
    assert f"read as {encoding}" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["one line\nand +AGE- ~{another~}", "first line\ncafé\n小猫"])
def test_unicode_is_read_without_a_warning(caplog, text, encoding):
    assert packed(save("t.txt", text.encode(encoding)))["text"][1] == text.splitlines()
    assert not caplog.text


def test_the_given_encoding_counts_unless_the_file_has_a_mark():
    paths = [save("a.txt", "кошка".encode("koi8-r")), save("b.txt", "café".encode("utf-8-sig"))]
    assert packed(paths, encoding="koi8-r")["text"][1] == ["кошка", "café"]


def test_utf_8_is_read_right_however_late_its_first_accent_comes(caplog):
    assert packed(save("t.txt", "\x1b$B a\0\n" + PLAIN + "é"))["text"][1][-1] == "é"
    assert not caplog.text


def test_a_guess_that_does_not_decode_is_refused():
    with pytest.raises(shardfmt.InputError, match=r"not cp949.* Pass encoding="):
        packed(save("t.txt", ("고양이\n" + PLAIN).encode("cp949") + b"\xff\xff"))


def test_a_file_that_has_newlines_ends_its_lines_only_there():
    assert packed(save("t.txt", "one\rsame\r\ntwo\n"))["text"][1] == ["one\rsame", "two"]
    assert packed(save("t.txt", "one\rtwo\r"))["text"][1] == ["one", "two"]


def test_a_stray_byte_in_utf_8_is_refused_and_shown():
    with pytest.raises(shardfmt.InputError, match=r"not utf-8 near .*th. noir.* Pass encoding="):
        packed(save("t.txt", "café\n".encode() + "thé noir\n".encode("cp1252")))
