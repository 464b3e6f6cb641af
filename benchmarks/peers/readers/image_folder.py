"""torchvision's ImageFolder."""

from pathlib import Path

from torchvision.datasets import ImageFolder
from torchvision.io import decode_image
from torchvision.transforms.v2.functional import pil_to_tensor

from benchmarks.peers.readers import Epochs
from benchmarks.peers.readers.stock_torch import by_sample, square
from benchmarks.workloads import Workload


def pillow(workload: Workload, folder: Path, workers: int) -> Epochs:
    return _numbered(ImageFolder(folder, lambda image: pil_to_tensor(square(image))), workload, workers)


def native(workload: Workload, folder: Path, workers: int) -> Epochs:
    return _numbered(ImageFolder(folder, square, loader=decode_image), workload, workers)


def _numbered(dataset: ImageFolder, workload: Workload, workers: int) -> Epochs:
    """The check needs each record's number as its label."""
    dataset.samples = [(path, int(path[path.rindex("/") + 1 : -4])) for path, _ in dataset.samples]
    return by_sample(dataset, workload, workers)
