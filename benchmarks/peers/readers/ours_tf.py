"""shardfmt in TensorFlow."""

from pathlib import Path

import adapters.tf
from benchmarks.peers.readers import Epochs
from benchmarks.peers.readers.ours import options
from benchmarks.workloads import Workload


def dataset(workload: Workload, folder: Path) -> Epochs:
    return adapters.tf.dataset(folder, batch_size=workload.batch_size, shuffle=True, **options(workload)).__iter__
