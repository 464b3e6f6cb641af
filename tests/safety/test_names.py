"""Names from an input stay text: they choose no folder outside the output, and send no command to a terminal."""

import json
import os
import sys
import types

import pytest

import shardfmt
from tests.convert.inputs import image_file, save, warned
from tests.support import cli

TITLE = "\x1b]0;owned\x07\x9b\u202e"
ESCAPED = r"\x1b]0;owned\x07\x9b\u202e"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def splits(monkeypatch):
    """A stand-in for Hugging Face's `DatasetDict`, which is a dict that takes any key."""
    kind = type("DatasetDict", (dict,), {})
    monkeypatch.setitem(sys.modules, "datasets", types.SimpleNamespace(DatasetDict=kind))
    return lambda *names: kind({name: {"x": [1]} for name in names})


@pytest.mark.parametrize("options", [{}, {"part": "0/2"}], ids=["whole", "part"])
@pytest.mark.parametrize("name", ["../x", "a/../../x", "..", ".", "", "{here}/x", "..\\x", "C:x", "a\0", "\ud800"])
def test_a_split_cannot_lead_out_of_the_output_folder(splits, name, options):
    with pytest.raises(shardfmt.InputError, match="cannot name a folder inside out"):
        shardfmt.pack(splits("train", name.format(here=os.getcwd())), "out", **options)
    assert not os.listdir()


def test_a_split_may_name_a_folder_deeper_inside(splits):
    assert list(shardfmt.pack(splits("en/train", "a..b"), "out")) == ["en/train", "a..b"]
    assert len(shardfmt.open("out/en/train")) == 1


def test_a_manifest_cannot_name_a_split_outside_its_folder():
    save("in/dataset_dict.json", json.dumps({"splits": ["../x"]}))
    save("x/a.csv", "a\n1\n")
    with pytest.raises(shardfmt.InputError, match="which is not there"):
        shardfmt.pack("in", "deep/out")
    assert not os.path.exists("deep")


def test_errors_and_log_records_escape_file_names(caplog):
    with pytest.raises(shardfmt.InputError) as caught:
        shardfmt.pack(save(f"{TITLE}.jsonl", '{"a": 1}\nbad\n'), "out")
    assert str(caught.value).startswith(f"{ESCAPED}.jsonl: line 2")
    shardfmt.pack(f"{TITLE}.jsonl", "out", on_error="skip")
    assert warned(caplog).startswith(f"skipped {ESCAPED}.jsonl: line 2")


def test_commands_print_no_control_character_from_a_name():
    name = f"{TITLE}\r\nforged"
    save("in/dataset_dict.json", json.dumps({"splits": [name]}))
    save(f"in/{name}/{name}/1.jpg", image_file())
    save(f"in/{name}/{name}/{name}.jpg", b"broken")
    packing = ["pack", "in", "-o", "out", "--rename", f"path={name}"]
    data = f"out/{name}"
    for arguments in (packing, [*packing, "--on-error", "skip"], ["verify", data], ["gc", data], ["head", data]):
        done = cli(*arguments)
        said = done.stdout + done.stderr
        assert "owned" in said
        assert all(line.isprintable() and not line.startswith("forged") for line in said.split("\n"))
        assert done.returncode == (arguments is packing)
