"""A small data set of images."""

import io

import numpy as np
from PIL import Image

from tests.support import write


def pixels_of(i):
    return np.random.default_rng(i).integers(0, 256, (10 + i % 3, 16, 3), np.uint8)


def png(i):
    Image.fromarray(pixels_of(i)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_images(path, count=12, broken=()):
    return write(
        path,
        {"image": "image", "id": "int64"},
        ({"image": b"junk" if i in broken else png(i), "id": i} for i in range(count)),
    )
