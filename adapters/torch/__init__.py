"""shardfmt data sets in PyTorch."""

from shardfmt.errors import needs_extra

with needs_extra("torch", "adapters.torch"):
    from .dataset import ShardDataset
    from .loader import ShardLoader
    from .packed import collate_packed
    from .sampler import ShardSampler

__all__ = ["ShardDataset", "ShardLoader", "ShardSampler", "collate_packed"]
