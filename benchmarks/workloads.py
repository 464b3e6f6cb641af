"""The workloads that every benchmark uses."""

import gzip
import io
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


@dataclass(frozen=True)
class Workload:
    name: str
    dtype: str
    shape: tuple[int, ...]
    records: int
    batch_size: int

    @property
    def types(self) -> dict[str, str]:
        """What a writer is told, because it is not the type of the first record."""
        return {"x": "int32[*]"} if self.name == "ragged" else {}

    def scaled(self, scale: float) -> "Workload":
        """With more or fewer records, but enough for several batches."""
        records = max(100, int(self.records * scale))
        return replace(self, records=records, batch_size=min(self.batch_size, records // 5))

    def arrays(self, scale: float = 1) -> dict[str, Any]:
        """The columns, and `y`, which numbers the records so that a benchmark can check what it was given.

        A column whose values vary in size is a list.
        """
        count = max(1, int(self.records * scale))
        numbers = {"y": np.arange(count, dtype=np.int64)}
        if self.name == "clicks":
            return clicks(count) | numbers
        if self.name == "ragged":
            return {"x": documents(count)} | numbers
        images = FASHION_MNIST / "train-images-idx3-ubyte.gz"
        if self.name == "small" and images.exists():
            x = np.resize(
                np.frombuffer(gzip.decompress(images.read_bytes()), np.uint8, offset=16), (count, *self.shape)
            )
        else:
            most = 256 if self.dtype == "uint8" else 50_257
            x = np.random.default_rng(0).integers(0, most, (count, *self.shape), self.dtype)
        return {"x": x} | numbers


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("small", "uint8", (28, 28), 240_000, 256),
        Workload("tokens", "int32", (1024,), 60_000, 256),
        Workload("frames", "uint8", (224, 224, 3), 3_000, 64),
    )
}
RAGGED = Workload("ragged", "int32", (), 200_000, 256)
CLICKS = Workload("clicks", "float32", (), 200_000, 4096)
ALL_WORKLOADS = WORKLOADS | {"ragged": RAGGED, "clicks": CLICKS}


def documents(count: int) -> list[np.ndarray]:
    """Arrays of tokens, whose lengths are log-normal with a mean of 200."""
    rng, sigma = np.random.default_rng(0), 0.8
    ends = rng.lognormal(np.log(200) - sigma**2 / 2, sigma, count).round().astype(np.int64).cumsum()
    return np.split(rng.integers(0, 50_257, ends[-1], np.int32), ends[:-1])


def clicks(count: int) -> dict[str, Any]:
    """A table shaped like Criteo's click logs: 13 numbers, and 26 texts of 8 characters with 10 to a million values."""
    rng = np.random.default_rng(0)
    columns: dict[str, Any] = {f"I{n}": rng.lognormal(2, 2, count).round().astype(np.float32) for n in range(13)}
    for n, distinct in enumerate(np.geomspace(10, 10**6, 26).astype(int)):
        ids = rng.integers(0, 2**32, distinct)[rng.integers(0, distinct, count)]
        columns[f"C{n}"] = [f"{each:08x}" for each in ids.tolist()]
    return columns


def photographs(count: int) -> Iterator[bytes]:
    """JPEG files near 500x375, cut at random from scikit-learn's two photographs."""
    from PIL import Image
    from sklearn.datasets import load_sample_images

    originals, rng = [Image.fromarray(array) for array in load_sample_images().images], np.random.default_rng(0)
    for number in range(count):
        left, top, more_wide, more_tall = rng.integers(0, [110, 40, 40, 20]).tolist()
        crop = originals[number % 2].crop((left, top, left + 480 + more_wide, top + 365 + more_tall))
        crop.save(file := io.BytesIO(), "JPEG", quality=90)
        yield file.getvalue()
