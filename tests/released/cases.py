"""What is asked of the frozen data sets. `freeze.py` saved the answers of release 0.1.0, and the tests compare."""

import io
import itertools

import numpy as np
from PIL import Image
from xxhash import xxh3_64_hexdigest

import shardfmt
from shardfmt.format.field import ELEMENT_SIZES
from tests.support import MIXED, bits, mixed_record

RECORDS = 61
SCALARS = {f"a {dtype}": dtype for dtype in ELEMENT_SIZES}
EVERY_TYPE = MIXED | SCALARS | {"photo": "image?", "tags": "label[*]", "blobs": "bytes[*]?", "grid": "int16[*,2,*]?"}
SHARD_SIZE = 12_000
SIDE = 256  # Of the image that is cropped.

ORDERS = [
    {"shuffle": shuffle, "seed": 7, "epoch": 2, "batch_size": 6} | ranks
    for shuffle in (False, True, "blocks")
    for ranks in ({}, {"rank": 1, "world_size": 2}, {"rank": 2, "world_size": 3, "drop_last": True})
]
FORMS = [
    {},
    {"pad": {"tokens": -1, "boxes": (0, 3), "grid": 9}, "cast": {"tokens": "int64", "pixels": "float32"}},
    {"fill": {"score": 2, "blob": b"?", "grid": np.ones((1, 2, 1), np.int16)}, "target": "kind", "decode": False},
]


def ramps(side):
    """A PNG whose red is each pixel's column and whose green is its row, so that a crop shows where it was taken."""
    rows, columns = np.mgrid[:side, :side].astype(np.uint8)
    Image.fromarray(np.stack([columns, rows, rows * 0], 2)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def record(i, photo):
    scalars = {
        name: np.array(i % 2 if t == "bool" else i).astype(shardfmt.Field(t).numpy_dtype) for name, t in SCALARS.items()
    }
    others = {
        "photo": photo if i % 4 else None,
        "tags": ["a", "b", "c"][i % 3 :],
        "blobs": [bytes(j) for j in range(i % 3)] if i % 5 else None,
        "grid": np.arange(i % 3 * 2 * (i % 4), dtype=np.int16).reshape(i % 3, 2, i % 4) if i % 7 else None,
    }
    return mixed_record(i) | scalars | others


def large_record(i):
    return {"id": i, "big": None if i == 1 else np.arange(i, i + 4100, dtype=np.int32), "text": "la" * 50 * i}


LARGE = {"id": "int16", "big": "int32[4100]?", "text": "str"}


def digest(value):
    return xxh3_64_hexdigest(repr(bits(value)).encode())


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def views(data):
    return {"whole": data, "split": data.split([0.7, 0.3], seed=1)[0], "concat": shardfmt.concat([data[40:], data[:9]])}


def answers(folder):
    """Everything that must come out exactly as it did."""
    data = shardfmt.open(folder / "every-type")
    found = {"records": [digest(row) for row in data]}
    for name in ("every-type", "large", "compressed"):
        each = shardfmt.open(folder / name)
        found[f"take {name}"] = {field: digest(values) for field, values in each.take(range(len(each))[::-1]).items()}
    for stratify in (None, "kind", "blob"):
        parts = data.split([0.6, 0.3, 0.1], seed=5, stratify=stratify)
        found[f"split by {stratify}"] = [part.column("id").tolist() for part in parts]
    for (name, view), options in itertools.product(views(data).items(), ORDERS):
        found[f"order {name} {options}"] = ids(shardfmt.Loader(view, fields=["id"], **options))
    for number, options in enumerate(FORMS):
        found[f"form {number}"] = [digest(b) for b in shardfmt.Loader(data, batch_size=16, shuffle=True, **options)]
    noisy = shardfmt.Loader(data, batch_size=61, fields=["id"], seed=3, transform=lambda _, rng: {"x": rng.random()})
    found["transform"] = next(iter(noisy))["x"].tolist()
    return found


def crops(folder):
    """The first and last column and row of some random crops, as the ramps show them."""
    data = shardfmt.open(folder / "ramps").select([0] * 12)
    loader = shardfmt.Loader(data, batch_size=12, image_size=SIDE, resize="random_crop", seed=9, fields="image")
    return [[int(x[0, 0, 0]), int(x[0, 0, 1]), int(x[-1, -1, 0]), int(x[-1, -1, 1])] for x in next(iter(loader))]


def resumed(view, state):
    """The rest of the epoch, on the second of two ranks and with another batch size."""
    loader = shardfmt.Loader(
        view, batch_size=4, fields=["id"], shuffle=state["shuffle"], seed=state["seed"], rank=1, world_size=2
    )
    loader.load_state_dict(state)
    return ids(loader)
