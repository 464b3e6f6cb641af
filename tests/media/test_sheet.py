import numpy as np
import pytest
from PIL import Image

import shardfmt
from shardfmt.media.sheet import draw_sheet, sheet_fields
from tests.load.test_vision_targets import write_all
from tests.media.scenes import SCHEMA, saved, write_scenes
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


def test_instances_points_a_map_and_several_images_are_drawn(out):
    data = shardfmt.open(write_all(out), fields=["image", "masks", "points", "depth"])
    record = data[3] | {"image": saved(np.zeros((108, 69), np.uint8))}
    pixels = np.asarray(draw_sheet([(3, record)], data.schema, {}, size=276))[36:252, 6:282]
    centres = ((record["points"][:, 0, :2] + record["points"][:, 1, :2]) / 2 * 2).astype(int)
    assert len({tuple(pixels[y + 10, x]) for x, y in centres} - {(0, 0, 0)}) == 3
    assert [pixels[y, 138 + x, 0] for x, y in centres] == [85, 170, 255]
    x, y = (record["points"][0, 0, :2] * 2).astype(int)
    assert pixels[y, x].tolist() == [255, 38, 38]

    views = {"views": [saved(np.full((4, 4), level, np.uint8)) for level in (0, 50, 100, 150)]}
    grid = np.asarray(draw_sheet([(0, views)], {"views": shardfmt.Field.parse("image[*]")}, {}, size=100))
    assert grid[30:100:50, 30:100:50, 0].tolist() == [[0, 50], [100, 150]]
