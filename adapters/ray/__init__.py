"""Writing and reading data sets with Ray Data, and packing files on a Ray cluster."""

from shardfmt.errors import needs_extra

with needs_extra("ray", "adapters.ray"):
    from .cluster import pack
    from .sink import ShardDatasink
    from .source import ShardDatasource

__all__ = ["ShardDatasink", "ShardDatasource", "pack"]
