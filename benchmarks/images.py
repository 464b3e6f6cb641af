"""Images a second in training: a shuffled random crop to 224 and a flip, as batches of uint8 tensors.

The baselines are torchvision's `ImageFolder`, with `decode_image` and the v2 transforms, and DALI on the CPU, each at
its best number of workers. shardfmt runs with its defaults. One that is not installed is left out.

python -m benchmarks.images [--photos FOLDER] [--count 2048] [--rounds 3]

FOLDER has a folder of photographs for each class. Without it, JPEGs of about 110 KB are made.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

import shardfmt
from adapters.torch import ShardLoader
from benchmarks.delivery import need
from benchmarks.timing import drain, interleave
from shardfmt.storage.machine import cores

SIDE, PACKED_SIDE, BATCH_SIZE = 224, 256, 64
TARGETS = {"shardfmt, JPEGs": 1.6, "shardfmt, --resize 256": 4, "shardfmt, --resize 256 --decoded": 10}

Epoch = Callable[[], Iterable[Any]]  # Gives pairs of images and labels.


def make_photos(folder: Path, count: int) -> None:
    """Near 500 by 375, at the high quality that is usual in ImageNet, cut from scikit-learn's two photographs."""
    originals, rng = [Image.fromarray(array) for array in load_sample_images().images], np.random.default_rng(0)
    for number in range(count):
        left, top, wider, taller = rng.integers(0, [110, 40, 40, 20]).tolist()
        (inner := folder / f"class{number % 10}").mkdir(parents=True, exist_ok=True)
        crop = originals[number % 2].crop((left, top, left + 480 + wider, top + 365 + taller))
        crop.save(inner / f"{number}.jpg", quality=95, subsampling=0)


def packed(photos: Path, work: Path, count: int) -> tuple[list[str], list[int], dict[str, Any]]:
    """The paths and labels of `count` evenly spaced photographs, and those records packed in each of three ways."""
    paths = sorted(path for path in photos.glob("*/**/*") if path.suffix.lower() in (".jpg", ".jpeg"))
    need(len(paths) >= BATCH_SIZE, f"{photos} needs at least {BATCH_SIZE} JPEG files, in a folder for each class")
    count = min(count, len(paths)) // BATCH_SIZE * BATCH_SIZE
    paths = [paths[place * len(paths) // count] for place in range(count)]
    table = {"image": [str(path) for path in paths], "label": [path.relative_to(photos).parts[0] for path in paths]}
    ways: list[Any] = [{}, {"resize": PACKED_SIDE}, {"resize": PACKED_SIDE, "decoded": True}]
    datasets = {name: work / f"packed{number}" for number, name in enumerate(TARGETS)}
    for folder, options in zip(datasets.values(), ways, strict=True):
        shardfmt.pack(table, folder, types={"image": "image", "label": "label"}, **options)
    labels = shardfmt.open(folder).column("label").tolist()
    return list(map(str, paths)), labels, datasets


def ours(folder: Path) -> Epoch:
    options: Any = {"image_size": SIDE, "resize": "random_crop", "flip": True, "fields": "image", "target": "label"}
    return ShardLoader(folder, batch_size=BATCH_SIZE, shuffle=True, **options).__iter__


def image_folder(photos: Path, paths: list[str], labels: list[int], workers: int) -> Epoch:
    from torchvision.datasets import ImageFolder
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    steps = v2.Compose([v2.RandomResizedCrop(SIDE, antialias=True), v2.RandomHorizontalFlip()])
    dataset = ImageFolder(photos, steps, loader=partial(decode_image, mode="RGB"), allow_empty=True)
    dataset.samples = list(zip(paths, labels, strict=True))
    pool = {"num_workers": workers, "persistent_workers": workers > 0}
    return torch.utils.data.DataLoader(dataset, BATCH_SIZE, shuffle=True, **pool).__iter__


def dali(paths: list[str], labels: list[int], threads: int) -> Epoch:
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=BATCH_SIZE, num_threads=threads, device_id=None)
    def steps() -> Any:
        files, numbers = fn.readers.file(files=paths, labels=labels, shuffle_after_epoch=True)
        images = fn.resize(fn.decoders.image_random_crop(files, device="cpu"), size=(SIDE, SIDE), antialias=True)
        return fn.flip(images, horizontal=fn.random.coin_flip()), numbers

    pipeline = steps()

    def epoch() -> Iterator[Any]:
        for _ in range(len(paths) // BATCH_SIZE):
            images, numbers = (torch.from_numpy(part.as_array()) for part in pipeline.run())
            yield images.movedim(-1, 1), numbers[:, 0]

    return epoch


def check(name: str, epoch: Epoch, labels: list[int], mean: float | None) -> float:
    """That an epoch has every label, shuffled, and images whose mean level is near `mean`. Gives theirs."""
    found, levels = [], []
    for images, numbers in epoch():
        need((images.dtype, images.shape) == (torch.uint8, (BATCH_SIZE, 3, SIDE, SIDE)), f"{name}: wrong images")
        found += numbers.tolist()
        levels.append(images.float().mean().item())
    need(sorted(found) == sorted(labels), f"{name}: wrong labels")
    need(found != labels or len(set(labels)) == 1, f"{name}: not shuffled")
    need(mean is None or abs(np.mean(levels) - mean) < 15, f"{name}: wrong pixels")
    return float(np.mean(levels))


def settle() -> None:
    """DALI reads two batches past its epoch. That counts in its favour, but must not slow the next reader."""
    while True:
        before = time.process_time()
        time.sleep(0.05)
        if time.process_time() - before < 0.005:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", type=Path, metavar="FOLDER")
    parser.add_argument("--count", type=int, default=2048, help="the most photographs to use")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        if (photos := arguments.photos) is None:
            make_photos(photos := Path(work, "photos"), arguments.count)
        paths, labels, datasets = packed(photos, Path(work), max(arguments.count, BATCH_SIZE))
        epochs = {(name, "default"): ours(folder) for name, folder in datasets.items()}
        counts = sorted({max(1, cores() // 2), cores(), cores() + max(1, cores() // 2), 2 * cores()})
        if find_spec("torchvision"):
            epochs |= {("ImageFolder", n): image_folder(photos, paths, labels, n) for n in (0, *counts)}
        if find_spec("nvidia") and find_spec("nvidia.dali"):
            epochs |= {("DALI on the CPU", n): dali(paths, labels, n) for n in counts}
        mean = None
        for (name, _), epoch in epochs.items():
            mean = check(name, epoch, labels, mean)
        runs = {key: lambda epoch=epoch: drain(epoch()) for key, epoch in epochs.items()}
        seconds = interleave(runs, arguments.rounds, settle)
        size = np.mean([Path(path).stat().st_size for path in paths])
    best = {name: min((key for key in seconds if key[0] == name), key=seconds.__getitem__) for name, _ in seconds}
    print(f"{len(paths):,} photographs of {size / 1000:.0f} KB on average, batches of {BATCH_SIZE}, {cores()} cores\n")
    print("| reader | workers | images/s | against ImageFolder | target |\n|---|---|---|---|---|")
    for name, key in best.items():
        ratio = seconds[best["ImageFolder"]] / seconds[key] if "ImageFolder" in best else None
        verdict = (
            f"{TARGETS[name]}x: {'met' if ratio >= TARGETS[name] else 'missed'}" if ratio and name in TARGETS else ""
        )
        print(
            f"| {name} | {key[1]} | {len(paths) / seconds[key]:,.0f} | {f'{ratio:.2f}x' if ratio else ''} | {verdict} |"
        )


if __name__ == "__main__":
    main()
