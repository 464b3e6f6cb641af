"""The names of the formats that `pack` reads, and of those that `export` writes."""

FORMATS = ("arrays", "arrow", "csv", "images", "jsonl", "parquet", "text", "tfrecord", "tokens", "webdataset")
TARGETS = ("tfrecord", "parquet", "npz")
