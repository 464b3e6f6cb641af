"""Writing: from values to shards, and from shards to a committed index."""
