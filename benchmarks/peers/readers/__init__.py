"""The readers that are compared, and what is true of each.

Every module here drives one library, and only its own process imports it.
A packer is `f(workload, folder, columns)`. A reader is `f(workload, folder, **settings)`, and gives `Epochs`.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from benchmarks.peers.data import LARGE, SPARSE
from benchmarks.workloads import Workload

Epochs = Callable[[], Iterable[Any]]  # Each call gives an epoch of batches: pairs, or dicts of `x` and `y`.

CORES = len(os.sched_getaffinity(0))
ARRAYS = ("small", "tokens", "frames")
ALL = (*ARRAYS, "jpeg")
WORKERS = tuple({"workers": workers} for workers in sorted({0, 2, CORES}))
# With MADV_RANDOM, a page fault reads only its own page. That is slower when the whole file will be needed.
ADVISED_WORKERS = (*WORKERS, *(each | {"MADV_RANDOM": True} for each in WORKERS))


@dataclass(frozen=True)
class Reader:
    name: str
    title: str
    framework: str
    read: str
    pack: str
    how: str
    needs: tuple[str, ...] = ()
    settings: tuple[dict[str, Any], ...] = ({},)
    workloads: tuple[str, ...] = ALL
    checksums: bool = False  # Whether reading a damaged local file raises an error.
    global_shuffle: bool = True
    disk: bool = True

    def installed(self) -> bool:
        return all(
            map(find_spec, (*self.needs, *{"PyTorch": ["torch"], "TensorFlow": ["tensorflow"]}.get(self.framework, ())))
        )

    def packer(self, workload: Workload) -> str:
        return "plain:pack_files" if (self.pack, workload.name) == (NPY, "jpeg") else self.pack


NPY, OURS = "plain:pack_npy", "ours:pack"
# The peers in PyTorch decode JPEGs with torchvision.
_IMAGES = ALL if find_spec("torchvision") else ARRAYS

# fmt: off
_READERS = (
    Reader("limit", "ndarray.take in RAM (the limit)", "NumPy", "plain:take", NPY,
            "a permutation, and one take a field", workloads=(*ARRAYS, LARGE), disk=False),
    Reader("loader", "shardfmt Loader", "NumPy", "ours:loader", OURS, "defaults",
            workloads=(*ALL, LARGE), checksums=True),
    Reader("shardloader", "shardfmt ShardLoader", "PyTorch", "ours_torch:loader", OURS, "defaults",
            workloads=(*ALL, LARGE, SPARSE), checksums=True),
    Reader("no-preload", "shardfmt ShardLoader, preload=False", "PyTorch", "ours_torch:without_preload", OURS,
            "defaults, but never reads a whole shard", workloads=(SPARSE,), checksums=True),
    Reader("sharddataset", "shardfmt ShardDataset", "PyTorch", "ours_torch:dataset", OURS,
            "a stock DataLoader", settings=WORKERS, workloads=(*ALL, LARGE), checksums=True),
    Reader("shardfmt-tf", "shardfmt tf.dataset", "TensorFlow", "ours_tf:dataset", OURS, "defaults", checksums=True),
    Reader("tfrecord", "TFRecord", "TensorFlow", "tf_data:tfrecord", "tf_data:pack",
            "8 files in random order, a shuffle buffer of 1,000, a batched parallel parse, prefetch",
            settings=({"parallel_reads": False}, {"parallel_reads": True}), checksums=True, global_shuffle=False),
    Reader("slices", "from_tensor_slices", "TensorFlow", "tf_data:slices", NPY,
            "all in RAM, a full shuffle buffer, prefetch", disk=False),
    Reader("generator", "from_generator", "TensorFlow", "tf_data:generator", NPY,
            "whole batches from an np.memmap, or JPEG files one by one; prefetch"),
    Reader("memmap", "np.memmap", "PyTorch", "stock_torch:memmap", NPY,
            "a stock DataLoader, sample by sample", settings=WORKERS, workloads=(*ARRAYS, LARGE, SPARSE)),
    Reader("memmap-batched", "np.memmap, batched", "PyTorch", "stock_torch:memmap_batched", NPY,
            "a DataLoader with __getitems__: one take a batch", settings=ADVISED_WORKERS,
            workloads=(*ARRAYS, LARGE, SPARSE)),
    Reader("memmap-threads", "np.memmap, two threads", "NumPy", "plain:memmap_on_threads", NPY,
            "two threads that each take eight batches at once", settings=({}, {"MADV_RANDOM": True}),
            workloads=(*ARRAYS, LARGE, SPARSE)),
    Reader("imagefolder", "ImageFolder, Pillow", "PyTorch", "image_folder:pillow", "plain:pack_files",
            "v2 transforms, cropping before resizing", ("torchvision",), WORKERS, ("jpeg",)),
    Reader("imagefolder-decode", "ImageFolder, decode_image", "PyTorch", "image_folder:native", "plain:pack_files",
            "v2 transforms, cropping before resizing", ("torchvision",), WORKERS, ("jpeg",)),
    Reader("arrayrecord", "ArrayRecord", "PyTorch", "array_records:read", "array_records:pack",
            "group_size:1, uncompressed, no read-ahead, one read a batch", ("array_record",),
            (*WORKERS, {"workers": 0, "threads": True}), _IMAGES, checksums=True),
    Reader("grain", "Grain on ArrayRecord", "NumPy", "grain_records:read", "array_records:pack",
            "a MapDataset, shuffled and batched, parsed a batch at a time, on threads or in worker processes",
            ("grain", "array_record"),
            (*({"threads": threads} for threads in sorted({0, CORES, 16})), {"workers": CORES}), ARRAYS,
            checksums=True),
    Reader("lance", "Lance", "PyTorch", "lance_tables:read", "lance_tables:pack",
            "fixed-size lists, one take a batch", ("lance",), WORKERS, (*_IMAGES, LARGE)),
    Reader("huggingface", "Hugging Face datasets", "PyTorch", "hugging_face:read", "hugging_face:pack",
            "load_from_disk, fixed-size lists, the Arrow format, one query a batch", ("datasets",), WORKERS,
            (*_IMAGES, LARGE)),
    Reader("litdata", "LitData", "PyTorch", "lit_data:read", "lit_data:pack",
            "optimize on every core, 64 MB chunks, TokensLoader for tokens, StreamingDataLoader; shuffles chunks, "
            "and within each", ("litdata",), WORKERS, global_shuffle=False),
    Reader("mosaic", "MosaicML Streaming", "PyTorch", "mosaic:read", "mosaic:pack",
            "local MDS shards of raw bytes; shuffles in blocks; checks hashes only on download",
            ("streaming",), WORKERS, global_shuffle=False),
    Reader("webdataset", "WebDataset", "PyTorch", "web_dataset:read", "web_dataset:pack",
            "8 tars in random order, raw bytes, a shuffle buffer of 1,000, batched in the workers", ("webdataset",),
            WORKERS, _IMAGES, global_shuffle=False),
)
# fmt: on
READERS = {reader.name: reader for reader in _READERS}
