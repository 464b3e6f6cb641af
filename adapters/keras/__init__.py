"""shardfmt data sets in Keras 3, on any backend."""

from shardfmt.errors import needs_extra

with needs_extra("keras", "adapters.keras"):
    from .batches import dataset

__all__ = ["dataset"]
