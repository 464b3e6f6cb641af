"""Images a second in training, for whole recipes, as shuffled batches of tensors.

The baseline is torchvision's `ImageFolder` with the v2 transforms, on Pillow images or on tensors. DALI on the CPU,
TurboLoader and SPDL run the recipes that they have. Each is tried with several numbers of workers, and its best setting
is measured. shardfmt runs with its defaults. A loader that is not installed is left out.

python -m benchmarks.images [--photos FOLDER] [--count 2048] [--rounds 3] [--only TEXT]

FOLDER has a folder of photographs for each class. Without it, JPEGs of about 110 KB are made.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from benchmarks.delivery import need
from benchmarks.images import readers, recipes
from benchmarks.images.photos import BATCH_SIZE, Photos, make_photos, photos_in
from benchmarks.images.readers import Epoch, Settings
from benchmarks.images.recipes import Recipe
from benchmarks.kernel.waiting import share_waiting
from benchmarks.timing import drain, interleave, take_turns, timed
from shardfmt.storage.machine import cores

PACKED = {
    "JPEGs": {},
    "--resize 256": {"resize": 256},
    "--resize 256 --decoded": {"resize": 256, "decoded": True},
}
BUSY_STEP = 0.15


def check(name: str, epoch: Epoch, recipe: Recipe, labels: list[int], mean: float | None) -> float:
    """That an epoch has every label, shuffled, and images whose mean level is near `mean`. Gives theirs."""
    dtype = torch.float32 if "normalize" in recipe.options else torch.uint8
    found, levels = [], []
    for images, numbers in epoch():
        need((images.dtype, images.shape) == (dtype, (BATCH_SIZE, *recipe.shape)), f"{name}: wrong images")
        found += numbers.tolist()
        levels.append(images[..., ::4, ::4].float().mean().item() * (255 * 0.226 if dtype == torch.float32 else 1))
    need(sorted(found) == sorted(labels), f"{name}: wrong labels")
    need(found != labels or len(set(labels)) == 1, f"{name}: not shuffled")
    need(mean is None or abs(np.mean(levels) - mean) < 15, f"{name}: wrong pixels")
    return float(np.mean(levels))


def settle() -> None:
    """Some loaders read past their epoch. That counts in their favour, but must not slow the next one."""
    while True:
        before = time.process_time()
        time.sleep(0.05)
        if time.process_time() - before < 0.005:
            return


def fastest(settings: Settings) -> str:
    """After a first batch, which starts any workers, each runs one epoch."""
    if len(settings) == 1:
        return next(iter(settings))

    def seconds(setting: str) -> float:
        epoch = settings[setting]()
        next(iter(epoch()))
        settle()
        return timed(lambda: drain(epoch()))

    return min(settings, key=seconds)


def compare(recipe: Recipe, photos: Photos, loaders: dict[str, Settings], rounds: int) -> Iterator[list[str]]:
    if find_spec("torchvision"):
        loaders["ImageFolder"] = readers.image_folder(photos, recipe)
    chosen = {name: fastest(settings) for name, settings in loaders.items()}
    epochs = {name: loaders[name][setting]() for name, setting in chosen.items()}
    mean = None
    for name, epoch in epochs.items():
        mean = check(name, epoch, recipe, photos.labels, mean)
    seconds = interleave({name: lambda epoch=epoch: drain(epoch()) for name, epoch in epochs.items()}, rounds, settle)
    for name, setting in chosen.items():
        ratio = f"{seconds['ImageFolder'] / seconds[name]:.2f}" if "ImageFolder" in seconds else ""
        yield [recipe.name, name, setting, f"{len(photos.paths) / seconds[name]:,.0f}", ratio]


def on_photographs(recipe: Recipe, photos: Photos, rounds: int) -> Iterator[list[str]]:
    if recipe is recipes.TWO_CROPS:  # The baseline is slow here.
        photos = photos.part(2)
    loaders = {f"shardfmt, {way}": readers.ours(photos.packed(way, **PACKED[way]), recipe) for way in PACKED}
    if recipe is recipes.CROP and find_spec("nvidia") and find_spec("nvidia.dali"):
        loaders["DALI on the CPU"] = readers.dali(photos)
    if recipe is recipes.NORMALIZED and find_spec("turboloader"):
        loaders["TurboLoader, JPEGs"] = readers.turboloader(photos)
        loaders["TurboLoader, 256x256 pixels"] = readers.turboloader(photos, 256)
    if recipe is recipes.NORMALIZED and find_spec("spdl"):
        loaders["SPDL"] = readers.spdl(photos)
    return compare(recipe, photos, loaders, rounds)


def on_small_images(photos: Photos, rounds: int) -> Iterator[list[str]]:
    make_photos(photos.work / "small", 4 * len(photos.paths), 32, "png")
    small = photos_in(photos.work / "small", photos.work, 4 * len(photos.paths), (".png",))
    packed = small.packed("pixels", types={"image": "image[32,32,3]", "label": "label"})
    return compare(recipes.SMALL, small, {"shardfmt, pixels": readers.ours(packed, recipes.SMALL)}, rounds)


def cost_of_a_record(photos: Photos, rounds: int) -> str:
    """Tiny files leave only what a loader spends beside the decoding, which is done here by the quickest binding."""
    import simplejpeg

    make_photos(photos.work / "tiny", 4 * len(photos.paths), 8)
    tiny = photos_in(photos.work / "tiny", photos.work, 4 * len(photos.paths))
    files = [Path(path).read_bytes() for path in tiny.paths]
    epoch = readers.ours(tiny.packed("JPEGs"), recipes.CROP, image_size=8, threads=0)["default"]()
    seconds = interleave(
        {"loader": lambda: drain(epoch()), "alone": lambda: drain(map(simplejpeg.decode_jpeg, files))}, rounds
    )
    loader, alone = (1e6 * each / len(files) for each in seconds.values())
    return (
        f"An 8x8 JPEG with a random crop, on one thread: {loader:.1f} µs, or {loader / alone:.2f} times the "
        f"{alone:.1f} µs that simplejpeg takes to decode it."
    )


def busy_step() -> None:
    end = time.perf_counter() + BUSY_STEP
    while time.perf_counter() < end:
        pass


def time_waiting(photos: Photos, rounds: int) -> str:
    loaders = {"shardfmt": readers.ours(photos.packed("JPEGs"), recipes.NORMALIZED)}
    if find_spec("turboloader"):
        loaders["TurboLoader"] = readers.turboloader(photos)
    epochs = {name: settings[fastest(settings)]() for name, settings in loaders.items()}
    steps = len(photos.paths) // BATCH_SIZE
    trials = {name: lambda epoch=epoch: share_waiting(epoch(), busy_step, steps) for name, epoch in epochs.items()}
    shares = ", ".join(f"{name} {share:.3f}" for name, share in take_turns(trials, rounds, settle).items())
    step = f"a step of {1000 * BUSY_STEP:g} ms that is busy in Python"
    return f"The share of an epoch spent waiting, beside {step}: {shares}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", type=Path, metavar="FOLDER")
    parser.add_argument("--count", type=int, default=2048, help="the most photographs to use")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", metavar="TEXT", help="run the recipes whose names end with this")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "This DataLoader will create")  # More workers than cores can be the fastest.
    with tempfile.TemporaryDirectory() as work:
        folder = arguments.photos or Path(work, "photos")
        if arguments.photos is None:
            make_photos(folder, arguments.count)
        photos = photos_in(folder, Path(work), arguments.count)
        size = np.mean([Path(path).stat().st_size for path in photos.paths])
        print(f"{len(photos.paths):,} photographs of {size / 1000:.0f} KB on average", end=", ")
        print(f"batches of {BATCH_SIZE}, {cores()} cores\n")
        print("| recipe | loader | best setting | images/s | against ImageFolder |\n|---|---|---|---|---|")
        for recipe in (recipes.CROP, recipes.NORMALIZED, recipes.AUGMENTED, recipes.TWO_CROPS, recipes.SMALL):
            if recipe.name.endswith(arguments.only):
                measure = on_small_images if recipe is recipes.SMALL else partial(on_photographs, recipe)
                for row in measure(photos, arguments.rounds):
                    print(f"| {' | '.join(row)} |", flush=True)
        if not arguments.only:
            if find_spec("simplejpeg"):
                print(f"\n{cost_of_a_record(photos, arguments.rounds)}")
            print(f"\n{time_waiting(photos, arguments.rounds)}")


if __name__ == "__main__":
    main()
