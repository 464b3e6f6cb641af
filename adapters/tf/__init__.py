"""shardfmt data sets in TensorFlow and Keras."""

from shardfmt.errors import needs_extra

with needs_extra("tf", "adapters.tf"):
    from .callback import EpochCallback
    from .pipeline import dataset
    from .tfrecord import tfrecord_dataset

__all__ = ["EpochCallback", "dataset", "tfrecord_dataset"]
