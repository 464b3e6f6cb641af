"""`export`: from a data set to a format that other tools read."""

import importlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from shardfmt.convert.progress import progress_bar
from shardfmt.errors import ExistsError, UsageError, listing, storage_errors
from shardfmt.read.dataset import Source, open
from shardfmt.storage.folder import Path
from shardfmt.storage.size import parse_size
from shardfmt.write.writer import SHARD_SIZE

TARGETS = ("tfrecord", "parquet", "npz")


def export(
    path: Source,
    out: Path,
    *,
    to: str,
    fields: Sequence[str] | None = None,
    shard_size: int | str = SHARD_SIZE,
    compress: bool = False,
    overwrite: bool = False,
    progress: bool = False,
) -> None:
    """Write a data set as a folder of TFRecord files, or as one Parquet or `.npz` file. `out` appears only when whole.

    `shard_size` bounds each TFRecord file before compression. `compress` is gzip for TFRecord, zstd for Parquet and
    deflate for `.npz`. `overwrite` replaces a file, or the folder of an earlier export, and nothing else.
    """
    if to not in TARGETS:
        raise UsageError(f"to is one of {listing(TARGETS)}, found {to!r}.")
    dataset, out = open(path, fields=fields), os.path.normpath(out)
    settings = {"shard_size": parse_size(shard_size, "shard_size")} if to == "tfrecord" else {}
    writer = importlib.import_module(f"shardfmt.convert.to_{to}")
    with storage_errors(out):
        if os.path.isdir(out) and os.listdir(out) and not (to == "tfrecord" and writer.is_export(out)):
            raise ExistsError(f"{out}: this folder holds other files. Choose another place.")
        if not overwrite and (os.listdir(out) if os.path.isdir(out) else os.path.exists(out)):
            raise ExistsError(f"{out}: it is already there. Choose another place, or ask to overwrite.")
        os.makedirs(parent := os.path.dirname(out) or ".", exist_ok=True)
        scratch = tempfile.mkdtemp(prefix=".export-", dir=parent)
        try:
            with progress_bar(progress, unit=" records", total=len(dataset)) as bar:

                def records() -> Iterator[dict[str, Any]]:
                    for record in dataset:
                        yield record
                        bar.update()

                writer.write(dataset, records(), os.path.join(scratch, "new"), compress, **settings)
            if os.path.exists(out):
                os.rename(out, os.path.join(scratch, "old"))
            os.rename(os.path.join(scratch, "new"), out)
        finally:
            shutil.rmtree(scratch)
