"""The public function `export`."""

import os
import tempfile
from collections.abc import Callable, Sequence

from shardfmt.arguments import option
from shardfmt.convert.description import description_of_tfrecords
from shardfmt.convert.export import npz, parquet, tfrecord
from shardfmt.convert.input_files import contents, exists, is_folder
from shardfmt.errors import ExistsError, UsageError, listing, storage_errors
from shardfmt.progress import progress_bar
from shardfmt.read.dataset import Dataset, PathOrDataset, open
from shardfmt.storage.location import Location, Path, StorageOptions
from shardfmt.storage.remote.store import Store
from shardfmt.storage.size import SHARD_SIZE, parse_size

_WRITERS: dict[str, Callable[..., None]] = {"tfrecord": tfrecord.write, "parquet": parquet.write, "npz": npz.write}


def export(
    path: PathOrDataset,
    out: Path,
    *,
    to: str,
    fields: Sequence[str] | None = None,
    shard_size: int | str = SHARD_SIZE,
    compress: bool = False,
    overwrite: bool = False,
    progress: bool = False,
    storage_options: StorageOptions | None = None,
) -> None:
    """Write a data set as a folder of TFRecord files, or one Parquet or `.npz` file. No partial file ever appears.

    `shard_size` limits each TFRecord file before compression. `compress` is gzip for TFRecord, zstd for Parquet and
    deflate for `.npz`. `overwrite` replaces a file, or the folder of an earlier export, and nothing else.
    For a URL, the export is made in the folder for temporary files and then uploaded.
    """
    if to not in _WRITERS:
        raise UsageError(f"to is one of {listing(_WRITERS)}, found {to!r}.")
    dataset = open(path if isinstance(path, Dataset) else Location.of(path, storage_options), fields=fields)
    out = Location.of(out, storage_options)
    out = out.with_text(str(out).rstrip("/") if out.is_url else os.path.normpath(out))
    settings = {"shard_size": parse_size(shard_size, "shard_size")} if to == "tfrecord" else {}
    with storage_errors(out):
        old = list(contents(out)) if is_folder(out) else None
        if old and not (to == "tfrecord" and description_of_tfrecords(out, old)):
            raise ExistsError(f"{out}: this folder holds other files. Choose another place.")
        if not overwrite and (exists(out) if old is None else old):
            raise ExistsError(f"{out}: it is already there. Choose another place, or pass {option('overwrite', True)}.")
        parent = tempfile.gettempdir() if out.is_url else os.path.dirname(out) or "."
        os.makedirs(parent, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=parent) as scratch:
            new = os.path.join(scratch, "new")
            with progress_bar(progress, total=len(dataset), unit=" records") as bar:
                _WRITERS[to](dataset, bar.update, new, compress, **settings)
            if out.is_url:
                _upload(new, Store(out), old or [])
                return
            if os.path.exists(out):
                os.rename(out, os.path.join(scratch, "old"))
            os.rename(new, out)


def _upload(made: str, store: Store, old: list[str]) -> None:
    """A store cannot rename a folder. The description of TFRecord files goes last, to mark them as complete."""
    if not os.path.isdir(made):
        store.upload("", made)
        return
    names = sorted(os.listdir(made), key=lambda name: name.endswith(".json"))
    for name in names:
        store.upload(name, os.path.join(made, name))
    for name in set(old).difference(names):
        store.delete(name)
