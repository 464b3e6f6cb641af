"""Making input files, and reading back what they pack to."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

import shardfmt


def save(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def image_file(seed=0, kind="JPEG", size=(40, 30)):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    Image.fromarray(pixels).save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def contents(dataset):
    """Each field's type, and its values as Python's."""
    records = list(dataset)
    plain = {n: [r[n].tolist() if hasattr(r[n], "tolist") else r[n] for r in records] for n in dataset.schema}
    return {name: (str(field), plain[name]) for name, field in dataset.schema.items()}


def packed(source, **options):
    return contents(shardfmt.pack(source, "out", overwrite=True, **options))


def warned(caplog):
    """The text of all warnings so far."""
    return "\n".join(r.getMessage() for r in caplog.records if r.name == "shardfmt" and r.levelname == "WARNING")
