"""The loaders that are compared. Each function gives an `Epoch` for every setting that is worth trying."""

import math
import random
import tarfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch

from adapters.torch import ShardLoader
from benchmarks.images.photos import BATCH_SIZE, Photos
from benchmarks.images.recipes import MEAN, SIDE, STD, Recipe
from shardfmt.storage.machine import cores

Epoch = Callable[[], Iterable[Any]]  # Gives pairs of images and labels.
Settings = dict[str, Callable[[], Epoch]]

WORKERS = sorted({max(1, cores() // 2), cores(), cores() + max(1, cores() // 2), 2 * cores()})


def ours(folder: Path, recipe: Recipe, **others: Any) -> Settings:
    options: Any = {"fields": "image", "target": "label", "batch_size": BATCH_SIZE, **recipe.options, **others}
    return {"default": lambda: ShardLoader(folder, shuffle=True, **options).__iter__}


def image_folder(photos: Photos, recipe: Recipe) -> Settings:
    from torchvision.datasets import ImageFolder
    from torchvision.datasets.folder import pil_loader
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    def epoch(decode: Any, workers: int) -> Epoch:
        dataset = ImageFolder(photos.folder, recipe.transform(v2), loader=decode, allow_empty=True)
        dataset.samples = list(zip(photos.paths, photos.labels, strict=True))
        pool = {"num_workers": workers, "persistent_workers": workers > 0}
        return torch.utils.data.DataLoader(dataset, BATCH_SIZE, shuffle=True, **pool).__iter__

    decoders = {"Pillow": pil_loader, "tensors": partial(decode_image, mode="RGB")}
    return {
        f"{name}, {workers} workers": partial(epoch, decode, workers)
        for name, decode in decoders.items()
        for workers in (0, *WORKERS)
    }


def dali(photos: Photos) -> Settings:
    from nvidia.dali import fn, pipeline_def

    def epoch(threads: int) -> Epoch:
        @pipeline_def(batch_size=BATCH_SIZE, num_threads=threads, device_id=None)
        def steps() -> Any:
            files, numbers = fn.readers.file(files=photos.paths, labels=photos.labels, shuffle_after_epoch=True)
            images = fn.resize(fn.decoders.image_random_crop(files, device="cpu"), size=(SIDE, SIDE), antialias=True)
            return fn.flip(images, horizontal=fn.random.coin_flip()), numbers

        pipeline = steps()

        def batches() -> Iterator[Any]:
            for _ in range(len(photos.paths) // BATCH_SIZE):
                images, numbers = (torch.from_numpy(part.as_array()) for part in pipeline.run())
                yield images.movedim(-1, 1), numbers[:, 0]

        return batches

    return {f"{threads} threads": partial(epoch, threads) for threads in WORKERS}


def turboloader(photos: Photos, stored_side: int | None = None) -> Settings:
    """From a tar of the JPEGs, or from its own file of square pixels. By default it resizes with no antialiasing."""
    import turboloader

    source = photos.work / "photos.tar"
    if not source.exists():
        with tarfile.open(source, "w") as tar:
            for number, path in enumerate(photos.paths):
                tar.add(path, f"{number:08}.jpg")
    if stored_side:
        turboloader.preprocess_to_tbl(str(source), str(source.with_suffix(".tbl")), stored_side)
        source = source.with_suffix(".tbl")
    labels = torch.tensor(photos.labels)

    def epoch(workers: int) -> Epoch:
        options = {"image_size": SIDE, "output_format": "pytorch", "transform": turboloader.ImageNetNormalize()}
        loader = turboloader.DataLoader(str(source), BATCH_SIZE, workers, shuffle=True, train_aug=True, **options)
        epochs = count()

        def batches() -> Iterator[Any]:
            loader.set_epoch(next(epochs))
            for images, facts in loader:
                yield torch.as_tensor(images), labels[np.asarray(facts["indices"], np.int64)]

        return batches

    return {f"{workers} workers": partial(epoch, workers) for workers in WORKERS}


def spdl(photos: Photos) -> Settings:
    """FFmpeg decodes, crops, resizes and flips on SPDL's threads."""
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    factors = 1 / (255 * torch.tensor(STD))
    offsets = -torch.tensor(MEAN) / torch.tensor(STD)

    def decode(number: int) -> Any:
        packets = spdl.io.demux_image(photos.paths[number])
        crop = _random_crop(packets.width, packets.height)
        filters = f"{crop},scale={SIDE}:{SIDE}:flags=bilinear{',hflip' * random.getrandbits(1)},format=rgb24"
        return spdl.io.decode_packets(packets, filter_desc=filters), photos.labels[number]

    def collate(items: list[Any]) -> Any:
        frames, labels = zip(*items, strict=True)
        images = spdl.io.to_torch(spdl.io.convert_frames(list(frames)))
        return images.float().mul_(factors).add_(offsets).movedim(-1, 1), torch.tensor(labels)

    def batches(threads: int) -> Iterator[Any]:
        builder = PipelineBuilder().add_source(random.sample(range(len(photos.paths)), len(photos.paths)))
        builder = builder.pipe(decode, concurrency=threads).aggregate(BATCH_SIZE).pipe(collate).add_sink(3)
        pipeline = builder.build(num_threads=threads + 1)
        with pipeline.auto_stop():
            yield from pipeline

    return {f"{threads} threads": partial(partial, batches, threads) for threads in WORKERS}


def _random_crop(width: int, height: int) -> str:
    for _ in range(10):
        area = width * height * random.uniform(0.08, 1)
        ratio = (4 / 3) ** random.uniform(-1, 1)
        wide, tall = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < wide <= width and 0 < tall <= height:
            return f"crop={wide}:{tall}:{random.randint(0, width - wide)}:{random.randint(0, height - tall)}"
    return f"crop={min(width, height)}:{min(width, height)}"
