"""The workloads that every benchmark uses."""

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shardfmt.convert.arrays import find_arrays

FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


@dataclass(frozen=True)
class Workload:
    name: str
    dtype: str
    shape: tuple[int, ...]
    records: int
    batch_size: int

    def arrays(self, scale: float = 1) -> dict[str, np.ndarray]:
        """`x`, and `y`, which numbers the records so that a benchmark can check what it was given."""
        count = max(1, int(self.records * scale))
        images = FASHION_MNIST / "train-images-idx3-ubyte.gz"
        if self.name == "small" and images.exists():
            x = np.resize(np.concatenate(list(find_arrays(str(images))[0].pieces(60_000))), (count, *self.shape))
        else:
            most = 256 if self.dtype == "uint8" else 50_257
            x = np.random.default_rng(0).integers(0, most, (count, *self.shape), self.dtype)
        return {"x": x, "y": np.arange(count, dtype=np.int64)}


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("small", "uint8", (28, 28), 240_000, 256),
        Workload("tokens", "int32", (1024,), 60_000, 256),
        Workload("frames", "uint8", (224, 224, 3), 3_000, 64),
    )
}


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
