import numpy as np
import pytest
from PIL import Image

import shardfmt
from shardfmt.media.sheet import draw_sheet, sheet_fields
from tests.media.scenes import SCHEMA, write_scenes
from tests.support import cli

FIELDS = {name: shardfmt.Field.parse(kind) for name, kind in (SCHEMA | {"image": "image[*,*,3]"}).items()}


def tile(classes=("cat", "dog"), **record):
    blank = {"image": np.zeros((200, 200, 3), np.uint8), "mask": None, "boxes": None, "label": None}
    return np.asarray(draw_sheet([(0, blank | record)], FIELDS, {"label": classes}, size=100))[6:106, 6:106]


def test_each_id_of_a_mask_gets_a_colour_and_the_background_none():
    ids = np.arange(200)[None].repeat(200, 0) // 70
    colours = tile(mask=shardfmt.media.mask.encode_mask(ids))[50, [10, 50, 90]].tolist()
    assert colours[0] == [0, 0, 0]
    assert len(set(map(tuple, colours))) == 3


def test_a_box_is_drawn_at_the_scale_of_the_tile_with_its_class():
    record = {"boxes": np.array([[20, 40, 180, 160]], np.float32), "label": np.array([1])}
    rows, columns = np.nonzero(tile(**record).any(axis=2))
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (10, 20, 90, 80)
    assert not np.array_equal(tile(**record), tile(("cat", "bird"), **record))
    assert np.array_equal(tile(**record), tile(("bird", "dog"), **record))


def test_only_the_fields_that_are_drawn_are_read():
    assert sheet_fields(FIELDS | {"text": shardfmt.Field("str")}) == ["image", "label", "mask", "boxes"]
    with pytest.raises(shardfmt.UsageError, match="takes an image"):
        sheet_fields({"boxes": FIELDS["boxes"]})


def test_the_command_draws_chosen_records(out, tmp_path):
    def show(records):
        return cli("show", out, "-o", tmp_path / "s.png", "--records", records)

    dataset = shardfmt.open(write_scenes(out))
    assert "3 records of 12" in show("7, 2-3").stdout
    expected = draw_sheet([(n, dataset[n]) for n in (7, 2, 3)], dataset.schema, {"label": dataset.classes("label")})
    assert np.array_equal(Image.open(tmp_path / "s.png"), expected)
    assert "there is no record 12" in show("12").stderr
    assert "as in 3,17,40-45" in show("5-1").stderr
