"""Draw three scenes, augment them with a loader, and save the contact sheet that docs/vision.md shows.

python docs/tools/contact_sheet.py
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

import shardfmt
from shardfmt.augment import Affine, ColorJitter
from shardfmt.media.sheet import draw_sheet

PICTURE = Path(__file__).parents[1] / "pictures/augmented.png"

SIDE = 200
DRAWS = 4
CLASSES = ["house", "tree", "kite"]
COLOURS = ["#d9b38c", "#2f7d32", "#e04a3f"]
OUTLINES = [
    np.array([(-28, -8), (0, -36), (28, -8), (28, 30), (-28, 30)]),
    np.array([(-24, 18), (0, -42), (24, 18), (5, 18), (5, 36), (-5, 36), (-5, 18)]),
    np.array([(-18, -6), (0, -24), (18, -6), (0, 28)]),
]  # The first three corners of each are its keypoints: left, top and right.
SCENES = [
    [(0, 62, 128), (1, 142, 118)],
    [(1, 58, 122), (2, 136, 62)],
    [(2, 56, 60), (0, 128, 130)],
]  # The class and the centre of each object.


def scene(objects: list[tuple[int, int, int]]) -> dict[str, Any]:
    image = Image.new("RGB", (SIDE, SIDE), "#bfe0f5")
    pen = ImageDraw.Draw(image)
    pen.rectangle([0, 135, SIDE, SIDE], "#a9c98a")
    pen.ellipse([165, 10, 190, 35], "#ffd94d")
    record: dict[str, Any] = {"masks": [], "boxes": [], "points": [], "label": []}
    for label, x, y in objects:
        corners = OUTLINES[label] + (x, y)
        mask = Image.new("L", image.size)
        ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), 1)
        pen.polygon(corners.ravel().tolist(), COLOURS[label])
        record["masks"].append(np.asarray(mask))
        record["boxes"].append([*corners.min(0).tolist(), *corners.max(0).tolist()])
        record["points"].append([[*corner, 2] for corner in corners[:3].tolist()])
        record["label"].append(label)
    return record | {"image": np.asarray(image)}


def make_sheet(folder: Path) -> Image.Image:
    """A row for each scene: as it is stored, and then as several epochs deliver it."""
    schema = {"image": "image[*,*,3]", "masks": "mask[*]", "boxes": "boxes", "points": "points", "label": "label[*]"}
    with shardfmt.Writer(folder, schema, classes={"label": CLASSES}, metadata={"flip_pairs": [[0, 2]]}) as writer:
        for objects in SCENES:
            writer.write(scene(objects))
    data = shardfmt.open(folder)
    loader = shardfmt.Loader(
        data,
        batch_size=len(data),
        image_size=SIDE,
        resize="random_crop",
        crop_scale=(0.6, 1),
        flip=True,
        seed=1,
        augment=[Affine(20), ColorJitter(0.1, 0.2, 0.4, 0.08)],
    )
    batches = [next(iter(shardfmt.Loader(data, batch_size=len(data))))]
    for _ in range(DRAWS - 1):
        batches.extend(loader)
    tiles = []
    for number in range(len(data)):
        for batch in batches:
            record = {name: batch[name][number] for name in schema}
            tiles.append(draw_sheet([(number, record)], data.schema, {"label": CLASSES}, size=SIDE))
    return side_by_side(tiles)


def side_by_side(tiles: list[Image.Image]) -> Image.Image:
    """Without the captions under the tiles."""
    step = tiles[0].width
    sheet = Image.new("RGB", (DRAWS * step, len(SCENES) * step), "white")
    for place, tile in enumerate(tiles):
        sheet.paste(tile.crop((0, 0, step, (step + SIDE) // 2)), (place % DRAWS * step, place // DRAWS * step))
    return sheet


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make_sheet(Path(scratch, "scenes")).quantize(256, Image.Quantize.FASTOCTREE).save(PICTURE, optimize=True)
