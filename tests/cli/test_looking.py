import json

import numpy as np
import pytest
from PIL import Image

import shardfmt
from tests.convert.inputs import image_file, save
from tests.support import cli, write


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_pack_lists_what_it_skips_and_export_gives_the_rest_back():
    save("photos/a.jpg", image_file())
    save("t.csv", 'file;breed;"say ""hi"""\na.jpg;pug;"\x1b"\n\x1b.jpg;pug;\n')
    flags = ["--type", "file=image", "--type", "breed=label", "--root", "photos", "--rename", "breed=y"]
    assert cli("pack", "t.csv", *flags, "--dry-run").stdout.split()[-3:] == ["say", '"hi"', "str?"]
    done = cli("pack", "t.csv", *flags, "--fields", "file,y", "--on-error", "skip", "-o", "d")
    assert done.stdout.splitlines()[1:] == ["  file  image", '  y     label  1 class: "pug"']
    assert done.stderr.startswith("skipped t.csv: line 3")
    assert "\x1b" not in done.stderr
    assert cli("export", "d", "-o", "d.parquet").stdout == "d.parquet: 1 record as parquet\n"
    assert shardfmt.pack("d.parquet", "again")[0] == {"file": image_file(), "y": 0}


def test_head_prints_records(mixed):
    assert cli("head", mixed, "-n", 1, "--start", 3, "--fields", "score,tokens,text,kind").stdout.splitlines() == [
        "record 3",
        "  score   (missing)",
        "  tokens  [3, 4, 5]",
        '  text    "né 3\\u0000"',
        '  kind    0 "cat"',
    ]


def test_stats_give_ranges_nulls_lengths_and_classes(mixed):
    stats = {
        name: f["stats"] for name, f in json.loads(cli("info", mixed, "--stats", "--json").stdout)["fields"].items()
    }
    assert stats["score"] == {"missing": 7, "min": 0.25, "max": 4.75}
    assert stats["tokens"] == {"missing": 0, "min": 1, "max": 22, "lengths": {"min": 0, "mean": 2, "max": 4}}
    assert stats["kind"]["class_counts"] == {"cat": 7, "dog": 7, "猫": 6}
    assert stats["when"]["max"] == "1970-01-01T05:16:40"


@pytest.mark.parametrize("command", [["head"], ["info", "--stats"]])
def test_control_characters_never_reach_the_terminal(out, command):
    odd = "\x1b[2J\x9b\u202e\a"
    schema = {odd: "str", "j": "json", "b": "bytes", "l": "label[*]", "s": "str[*]"}
    write(out, schema, [{odd: odd, "j": {odd: odd}, "b": odd.encode(), "l": [odd], "s": [odd]}])
    shown = cli(*command, out).stdout
    assert "[2J" in shown
    assert shown.replace("\n", "").isprintable()


def test_show_draws_each_image_with_its_label():
    colours = np.array([[255, 0, 0], [0, 0, 255]], np.uint8)
    shardfmt.pack({"x": np.tile(colours[:, None, None], (8, 8, 1)), "y": ["red", "blue"]}, "d", types={"y": "label"})
    assert cli("show", "d", "-o", "s.png", "--size", 64).returncode == 0
    sheet = np.asarray(Image.open("s.png"))
    assert sheet[30, [30, 100]].tolist() == colours.tolist()
    first, second = sheet[70:86, 6:70], sheet[70:86, 76:140]
    assert max(first.min(), second.min()) < 128
    assert (first != second).any()
