"""Writing and reading data sets with Ray Data, and packing files on a Ray cluster."""

from shardfmt.errors import needs_extra

with needs_extra("ray", "adapters.ray"):
    from .cluster import pack
    from .credentials import send_credentials_to_workers
    from .sink import ShardDatasink
    from .source import ShardDatasource

send_credentials_to_workers()

__all__ = ["ShardDatasink", "ShardDatasource", "pack"]
