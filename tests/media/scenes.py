"""Images whose masks and boxes can be checked against their pixels."""

import io

import numpy as np
from PIL import Image

from shardfmt.media.geometry import Framing
from shardfmt.media.pictures import Canvas, Pictures
from shardfmt.media.recipe import Recipe
from tests.support import write

COLOURS = np.array([[0, 0, 0], [250, 0, 0], [0, 250, 0], [0, 0, 250]], np.uint8)  # By id.
SCHEMA = {"image": "image", "mask": "mask", "boxes": "boxes", "label": "label[*]"}


def saved(image, kind="PNG", turn=None, **settings):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    if turn:
        (exif := Image.Exif())[0x0112] = turn
        settings["exif"] = exif
    image.save(file := io.BytesIO(), kind, **settings)
    return file.getvalue()


def palette(ids, kind="PNG"):
    (image := Image.fromarray(ids.astype(np.uint8))).putpalette(np.arange(768, dtype=np.uint8)[::-1].tobytes())
    return saved(image, kind)


def scene(i, scale=1):
    """The ids and boxes of `i % 4` rectangles, each in its own third of the width."""
    rng = np.random.default_rng(i)
    height, third = int(rng.integers(60, 120)), int(rng.integers(20, 50))
    ids, boxes = np.zeros((height * scale + i % 3, 3 * third * scale + i % 5), np.uint8), []
    for n in range(i % 4):
        left, top = n * third + rng.integers(0, 6), rng.integers(0, 20)
        boxes.append(box := np.array([left, top, (n + 1) * third - rng.integers(0, 6), height - 20]) * scale)
        ids[box[1] : box[3], box[0] : box[2]] = n + 1
    return ids, np.array(boxes, np.float32).reshape(-1, 4)


def scene_record(i, scale=1, kind="PNG", **settings):
    ids, boxes = scene(i, scale)
    image = saved(COLOURS[ids], kind, **settings)
    return {"image": image, "mask": palette(ids), "boxes": boxes, "label": ["red", "green", "blue"][: len(boxes)]}


def write_scenes(path, count=12, **settings):
    return write(path, SCHEMA, (scene_record(i, **settings) for i in range(count)))


def rendered(value, framing=Framing(), key=0, channels=3, **options):  # noqa: B008
    """One file or array of pixels, as a loader makes it."""
    pictures, recipe, keys = Pictures.of_values([value]), Recipe(framing, **options), np.array([key], np.uint64)
    draws = recipe.draw(pictures.sizes, keys)
    out = np.empty((*draws.frames[0, 6:8].astype(int), channels), np.uint8)
    pictures.render([Canvas(recipe, draws, out.reshape(-1))], keys, channels, lambda f, count: map(f, range(count)))
    return out


def tone(seconds, rate=16_000, kind="WAV", channels=1, **settings):
    """440 Hz at half of full scale, in the first channel."""
    import soundfile  # The environment that has torchvision lacks it.

    samples = np.zeros((round(seconds * rate), channels))
    samples[:, 0] = np.sin(np.arange(len(samples)) * 2 * np.pi * 440 / rate) / 2
    soundfile.write(file := io.BytesIO(), samples, rate, format=kind, **settings)
    return file.getvalue()
