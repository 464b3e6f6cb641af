"""Object stores: requests, retries, uploads, and the local cache of shards."""
