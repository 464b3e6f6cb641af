"""A text table with labels is parsed once, and gives what two passes over it give."""

import shutil
from types import SimpleNamespace

import msgpack
import pytest

import shardfmt
from shardfmt.convert.pack.labels import FoundNames, with_unknown
from shardfmt.convert.pack.parsed_chunks import ParsedChunks
from shardfmt.format import canonical
from tests.convert.inputs import save

pytestmark = pytest.mark.usefixtures("small_chunks")

ROWS = 300


@pytest.fixture
def replays(monkeypatch):
    """Has an entry for each time that the kept chunks were used."""
    calls = []
    chunks = ParsedChunks.chunks
    monkeypatch.setattr(ParsedChunks, "chunks", lambda self: calls.append(self) or chunks(self))
    return calls


def table(last_number="7"):
    lines = [f"{row},{'' if row % 11 == 5 else f'n{row % 140}'},text {row}" for row in range(ROWS - 1)]
    return save("t.csv", "\n".join(["x,y,z", *lines, f"{last_number},n0,end"]))


def check(data, last_number):
    names = data.classes("y")
    assert names == [f"n{number}" for number in range(140)]
    expected = [None if row % 11 == 5 else f"n{row % 140}" for row in range(ROWS - 1)]
    assert [None if record["y"] is None else names[record["y"]] for record in data] == [*expected, "n0"]
    assert list(data.column("x")) == [*map(type(last_number), range(ROWS - 1)), last_number]
    assert data.column("z") == [*(f"text {row}" for row in range(ROWS - 1)), "end"]


@pytest.mark.parametrize(("last_number", "is_parsed_once"), [(7, True), (0.5, True), ("seven", False)])
def test_a_column_may_change_its_type_in_the_last_row(replays, last_number, is_parsed_once):
    check(shardfmt.pack(table(last_number), "out", types={"y": "label?"}), last_number)
    assert bool(replays) == is_parsed_once


def test_with_little_room_on_the_disk_the_input_is_read_again(replays, monkeypatch):
    usage = SimpleNamespace(disk_usage=lambda folder: shutil.disk_usage(folder)._replace(free=10_000))
    monkeypatch.setattr("shardfmt.convert.pack.parsed_chunks.shutil", usage)
    check(shardfmt.pack(table(), "out", types={"y": "label?"}), 7)
    assert not replays


def test_a_bad_value_is_refused_with_its_line():
    with pytest.raises(shardfmt.Error, match=f"line {ROWS + 1}"):
        shardfmt.pack(table("70000"), "out", types={"x": "int16", "y": "label?"})


@pytest.mark.parametrize("lengths", [[], [1, 31, 32, 255, 256, 65535, 65536], range(1, 20)])
def test_found_names_are_encoded_as_msgpack_encodes_them(lengths):
    names = ["a" * length for length in lengths] + ["é"] * bool(lengths)
    found = FoundNames()
    found.add(reversed(names))
    classes = with_unknown(found.in_natural_order())
    assert tuple(classes) == (*names, "<unk>")
    assert canonical.encode({"classes": {"y": classes}}) == msgpack.packb({"classes": {"y": [*names, "<unk>"]}})
