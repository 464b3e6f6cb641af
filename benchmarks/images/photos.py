"""The images to measure with, as files in class folders and packed in each way."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

import shardfmt
from benchmarks.delivery import need

BATCH_SIZE = 64


class Photos(NamedTuple):
    folder: Path
    paths: list[str]
    labels: list[int]
    work: Path

    def packed(self, name: str, **options: Any) -> Path:
        folder = self.work / f"{self.folder.name} {name} {len(self.paths)}"
        if not folder.exists():
            table = {"image": self.paths, "label": self.labels}
            shardfmt.pack(table, folder, **{"types": {"image": "image", "label": "label"}} | options)
        return folder

    def part(self, step: int) -> "Photos":
        """Every `step`th, in whole batches."""
        count = max(1, len(self.paths) // step // BATCH_SIZE) * BATCH_SIZE
        rows = np.linspace(0, len(self.paths) - 1, count).astype(int)
        return self._replace(paths=[self.paths[row] for row in rows], labels=[self.labels[row] for row in rows])


def make_photos(folder: Path, count: int, side: int | None = None, suffix: str = "jpg") -> None:
    """Near 500 by 375, at the high quality that is usual in ImageNet, cut from scikit-learn's two photographs."""
    originals = [Image.fromarray(array) for array in load_sample_images().images]
    rng = np.random.default_rng(0)
    for number in range(count):
        left, top, wider, taller = rng.integers(0, [110, 40, 40, 20]).tolist()
        box = left, top, left + 480 + wider, top + 365 + taller
        original = originals[number % 2]
        image = original.resize((side, side), Image.Resampling.NEAREST, box) if side else original.crop(box)
        class_folder = folder / f"class{number % 10}"
        class_folder.mkdir(parents=True, exist_ok=True)
        image.save(class_folder / f"{number}.{suffix}", quality=95, subsampling=0)


def photos_in(folder: Path, work: Path, count: int, suffixes: tuple[str, ...] = (".jpg", ".jpeg")) -> Photos:
    """At most `count` of them, evenly spaced."""
    paths = sorted(path for path in folder.glob("*/**/*") if path.suffix.lower() in suffixes)
    need(len(paths) >= BATCH_SIZE, f"{folder} needs at least {BATCH_SIZE} JPEG files, in a folder for each class")
    count = min(max(count, BATCH_SIZE), len(paths)) // BATCH_SIZE * BATCH_SIZE
    paths = [paths[place * len(paths) // count] for place in range(count)]
    _, labels = np.unique([path.relative_to(folder).parts[0] for path in paths], return_inverse=True)
    return Photos(folder, list(map(str, paths)), labels.tolist(), work)
