"""ShardLoader beside its peers, warm and cold, with checksums on. Run `python -m benchmarks.loaders`."""

import argparse
import os
import resource
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

import shardfmt
from adapters.torch import ShardLoader
from benchmarks.floors import Arrays, Entrants, pytorch, report, time_reads
from benchmarks.timing import drain, interleave
from benchmarks.workloads import WORKLOADS, Workload, photographs

SIDE = 224


def array_record(workload: Workload, arrays: Arrays, folder: Path) -> Entrants:
    """As its documentation advises for random access: one record to a group, no read-ahead, batched reads."""
    from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

    writer = ArrayRecordWriter(path := str(folder / "records"), "group_size:1,uncompressed")
    for x, y in zip(arrays["x"], arrays["y"], strict=True):
        writer.write(x.tobytes() + y.tobytes())
    writer.close()
    layout = np.dtype([("x", workload.dtype, workload.shape), ("y", "int64")])

    def epoch(reader: ArrayRecordReader) -> Iterator[dict]:
        order = np.random.default_rng().permutation(len(arrays["y"])).tolist()
        for start in range(0, len(order), workload.batch_size):
            rows = np.frombuffer(b"".join(reader.read(order[start : start + workload.batch_size])), layout)
            yield {name: torch.from_numpy(rows[name].copy()) for name in "xy"}

    settings = {"one thread": "readahead_buffer_size:0,max_parallelism:0", "threads": "readahead_buffer_size:0"}
    return {f"ArrayRecord, {name}": partial(epoch, ArrayRecordReader(path, text)) for name, text in settings.items()}


def warm(args: argparse.Namespace, folder: Path) -> None:
    for workload in WORKLOADS.values():
        arrays = workload.arrays(args.scale)
        shardfmt.pack(arrays, folder / "data", overwrite=True)
        entrants = {"shardfmt": ShardLoader(folder / "data", batch_size=workload.batch_size, shuffle=True).__iter__}
        entrants |= {name: epoch for name, epoch in pytorch(workload, arrays, folder).items() if "memmap" in name}
        entrants |= array_record(workload, arrays, folder)
        report(f"warm {workload.name}", len(arrays["y"]), time_reads(entrants, arrays, args.rounds))


def cold(args: argparse.Namespace, folder: Path) -> None:
    """The first batches of eight times the tokens workload, with its files dropped from the page cache."""
    arrays, steps, size = WORKLOADS["tokens"].arrays(8 * args.scale), 10, 256
    shardfmt.pack(arrays, folder / "data")
    np.save(folder / "x", arrays["x"])
    count, read = len(arrays.pop("x")), {}
    os.sync()

    def evict() -> None:
        for path in [folder / "x.npy", *folder.glob("data/*.shard")]:
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def memmap() -> Iterator[np.ndarray]:
        x = np.load(folder / "x.npy", mmap_mode="r")
        return (x[rows] for rows in np.split(np.random.default_rng(0).permutation(count), range(size, count, size)))

    def run(name: str, batches) -> None:
        before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        drain(islice(batches(), steps))
        read[name] = (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before) * 512 / (steps * size * 4096)

    entrants = {"shardfmt": partial(ShardLoader, folder / "data", batch_size=size, shuffle=True), "np.memmap": memmap}
    report(
        "cold tokens",
        steps * size,
        interleave({n: partial(run, n, e) for n, e in entrants.items()}, args.rounds, evict),
    )
    print("  bytes read for each byte delivered: " + "; ".join(f"{name} {ratio:.1f}" for name, ratio in read.items()))


def image_folder(folder: Path) -> Entrants:
    from torchvision.datasets import ImageFolder
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    crop = [v2.Resize(SIDE, antialias=True), v2.CenterCrop(SIDE)]
    datasets = {
        "Pillow": ImageFolder(folder, v2.Compose([*crop, v2.PILToTensor()])),
        "decode_image": ImageFolder(folder, v2.Compose(crop), loader=decode_image),
    }
    return {
        f"ImageFolder with {name}, {workers} workers": DataLoader(
            dataset, 64, shuffle=True, num_workers=workers, persistent_workers=workers > 0
        ).__iter__
        for name, dataset in datasets.items()
        for workers in (0, 2)
    }


def tf_decoding(files: list[bytes], path: str) -> Entrants:
    import tensorflow as tf

    with tf.io.TFRecordWriter(path) as writer:
        for number, data in enumerate(files):
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(data)
            example.features.feature["label"].int64_list.value.append(number % 2)
            writer.write(example.SerializeToString())
    features = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}

    def decode(record: tf.Tensor) -> tuple:
        parsed = tf.io.parse_single_example(record, features)
        shape = tf.image.extract_jpeg_shape(parsed["image"])
        side = tf.minimum(shape[0], shape[1])
        window = [(shape[0] - side) // 2, (shape[1] - side) // 2, side, side]
        square = tf.io.decode_and_crop_jpeg(parsed["image"], window, channels=3)
        return tf.cast(tf.image.resize(square, (SIDE, SIDE), antialias=True), tf.uint8), parsed["label"]

    records = tf.data.TFRecordDataset(path).shuffle(1000).map(decode, tf.data.AUTOTUNE)
    return {"tf.data": records.batch(64).prefetch(tf.data.AUTOTUNE).__iter__}


def jpeg(args: argparse.Namespace, folder: Path) -> None:
    files = list(photographs(max(2, int(5000 * args.scale))))
    for number, data in enumerate(files):
        (path := folder / "photos" / str(number % 2) / f"{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    shardfmt.pack({"image": files, "label": np.arange(len(files)) % 2}, folder / "data", types={"image": "image"})
    ours = ShardLoader(folder / "data", batch_size=64, shuffle=True, image_size=SIDE, fields="image", target="label")
    entrants = image_folder(folder / "photos")
    for epoch in entrants.values():  # Start the workers now: a fork is unsafe once TensorFlow or a thread is running.
        epoch()
    entrants = {"shardfmt": ours.__iter__} | entrants | tf_decoding(files, str(folder / "photos.tfrecord"))
    means = {}

    def run(name: str) -> None:
        assert sum(len(images) for images, _ in entrants[name]()) == len(files)

    for name, epoch in entrants.items():
        images, labels = map(np.asarray, next(iter(epoch())))
        means[name] = images[labels == 0].mean()
        assert sorted(images.shape[1:]) == [3, SIDE, SIDE]
        assert abs(means[name] / means["shardfmt"] - 1) < 0.1
    report("jpeg", len(files), interleave({name: partial(run, name) for name in entrants}, args.rounds))


def main() -> None:
    parts = {"warm": warm, "cold": cold, "jpeg": jpeg}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="the share of each workload's records to use")
    args = parser.parse_args()
    for part in args.only:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](args, Path(folder))


if __name__ == "__main__":
    main()
