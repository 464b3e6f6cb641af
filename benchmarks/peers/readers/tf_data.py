"""TensorFlow's own routes into tf.data."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.peers.data import SIDE, Columns
from benchmarks.peers.readers import Epochs
from benchmarks.peers.readers.plain import image_path, mapped, shuffled
from benchmarks.workloads import Workload

FILES, BUFFER, AUTO = 8, 1000, tf.data.AUTOTUNE
FEATURES = {"x": tf.io.FixedLenFeature([], tf.string), "y": tf.io.FixedLenFeature([], tf.int64)}

# Converting the source of a function takes time, and these have no control flow to convert.
plain = tf.autograph.experimental.do_not_convert


def pack(workload: Workload, folder: Path, columns: Columns) -> None:
    example = tf.train.Example()
    x, y = example.features.feature["x"].bytes_list.value, example.features.feature["y"].int64_list.value
    for number, rows in enumerate(np.array_split(columns["y"], FILES)):
        with tf.io.TFRecordWriter(str(folder / f"{number}.tfrecord")) as writer:
            for row in rows.tolist():
                x[:], y[:] = [bytes(columns["x"][row])], [row]
                writer.write(example.SerializeToString())


def tfrecord(workload: Workload, folder: Path, parallel_reads: bool) -> Epochs:
    paths = tf.data.Dataset.from_tensor_slices([str(path) for path in folder.iterdir()]).shuffle(FILES)
    records = tf.data.TFRecordDataset(paths, num_parallel_reads=AUTO if parallel_reads else None).shuffle(BUFFER)

    def parse_image(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return _image(**tf.io.parse_single_example(record, FEATURES))

    def parse_batch(batch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        parsed = tf.io.parse_example(batch, FEATURES)
        return tf.reshape(tf.io.decode_raw(parsed["x"], workload.dtype), [-1, *workload.shape]), parsed["y"]

    if workload.name == "jpeg":
        return _decoded(records, workload, parse_image)
    return records.batch(workload.batch_size).map(plain(parse_batch), AUTO).prefetch(AUTO).__iter__


def slices(workload: Workload, folder: Path) -> Epochs:
    if workload.name == "jpeg":
        y = np.arange(workload.records)
        files = tf.constant([image_path(folder, number).read_bytes() for number in y])
        return _decoded(tf.data.Dataset.from_tensor_slices((files, y)).shuffle(len(y)), workload, _image)
    records = tf.data.Dataset.from_tensor_slices(tuple(np.load(folder / f"{name}.npy") for name in "xy"))
    return records.shuffle(workload.records).batch(workload.batch_size).prefetch(AUTO).__iter__


def generator(workload: Workload, folder: Path) -> Epochs:
    def files() -> Iterator[tuple[bytes, int]]:
        for number in np.random.default_rng().permutation(workload.records).tolist():
            yield image_path(folder, number).read_bytes(), number

    if workload.name == "jpeg":
        spec = tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int64)
        return _decoded(tf.data.Dataset.from_generator(files, output_signature=spec), workload, _image)
    spec = tf.TensorSpec([None, *workload.shape], workload.dtype), tf.TensorSpec([None], tf.int64)
    batches = partial(shuffled, workload, *mapped(folder))
    return tf.data.Dataset.from_generator(batches, output_signature=spec).prefetch(AUTO).__iter__


def _decoded(records: tf.data.Dataset, workload: Workload, decode: Callable[..., Any]) -> Epochs:
    return records.map(plain(decode), AUTO, deterministic=False).batch(workload.batch_size).prefetch(AUTO).__iter__


def _image(x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    shape = tf.image.extract_jpeg_shape(x)
    side = tf.minimum(shape[0], shape[1])
    square = tf.io.decode_and_crop_jpeg(x, [(shape[0] - side) // 2, (shape[1] - side) // 2, side, side], channels=3)
    return tf.cast(tf.image.resize(square, (SIDE, SIDE), antialias=True) + 0.5, tf.uint8), y
