"""`pack`: from what a user has to a data set, in one call."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from shardfmt.convert.options import Options, parse_mode, parse_part, parse_pixels
from shardfmt.errors import UsageError
from shardfmt.read.dataset import Source, open
from shardfmt.storage.folder import Path
from shardfmt.storage.size import SHARD_SIZE
from shardfmt.storage.url import StorageOptions, hide, takes_storage_options
from shardfmt.write.writer import Types, parse_classes, parse_types


@takes_storage_options
def pack(
    source: Any,
    out: Path,
    *,
    types: Types | None = None,
    fields: Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    classes: Mapping[str, Sequence[str]] | None = None,
    classes_from: Source | None = None,
    metadata: Mapping[str, Any] | None = None,
    format: str | None = None,
    root: Path | None = None,
    resize: int | None = None,
    pixels: str | Sequence[int] | None = None,
    raw: bool = False,
    blocks: int | None = None,
    dtype: str | None = None,
    eos: int | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    quotes: bool = True,
    missing: Sequence[str] = (),
    on_error: str = "raise",
    shard_size: int | str = SHARD_SIZE,
    compress: bool = False,
    workers: int | None = None,
    append: bool = False,
    overwrite: bool = False,
    resume: bool = False,
    part: int | str | tuple[int, int] | None = None,
    job: str | None = None,
    dry_run: bool = False,
    progress: bool = False,
    storage_options: StorageOptions | None = None,
) -> Any:
    """Write `source` to the folder `out`, and return the data set. If this raises, `out` reads as it did before.

    `source` is one or more paths or patterns, a dict of arrays or lists, an iterable of records, a pandas frame, an
    Arrow table, or a shardfmt, PyTorch, tf.data or Hugging Face data set. One that has splits is written to a folder
    for each under `out`, and gives a dict of data sets. `dry_run` writes nothing, and gives schemas for data sets.

    With `part`, this writes one part of `job`, and gives receipts for `shardfmt.commit` in place of data sets. `"K/N"`
    or `(K, N)` takes the K-th of N shares of `source`, and a bare K all of it. See docs/many-writers.md.

    Each option is a flag of `shardfmt pack`, whose help and docs/packing.md describe it. What was skipped, passed over
    or assumed goes to the logger "shardfmt". `progress` shows a bar if standard error is a terminal.
    `source` and `out` may be URLs, and `storage_options` goes to the drivers of both.
    """
    from shardfmt.convert.inputs import sources  # The readers are slow to import.
    from shardfmt.convert.job import Job
    from shardfmt.convert.share import write_part

    out, mode = hide(out) if isinstance(out, str) else out, parse_mode(append, overwrite)
    if part is None and job is not None:
        raise UsageError("job names a set of parts, and goes with part.")
    if part is not None and (overwrite or dry_run):
        raise UsageError("part goes with neither overwrite nor dry_run. To overwrite, say so when you commit.")
    if workers is not None and workers < 1:
        raise UsageError(f"workers is a whole number from 1 up, found {workers!r}.")
    old = {new: name for name, new in (rename or {}).items()}  # A renamed field may go by either name.
    options = Options(
        types={old.get(name, name): field for name, field in parse_types(types or {}).items()},
        classes={old.get(name, name): names for name, names in parse_classes(classes).items()},
        fields=None if fields is None else [old.get(name, name) for name in _listed(fields)],
        rename=rename or {},
        format=format,
        root=None if root is None else hide(os.path.expanduser(root)),
        resize=resize,
        pixels=parse_pixels(pixels),
        raw=raw,
        blocks=blocks,
        dtype=dtype,
        eos=eos,
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
        header=header,
        quotes=quotes,
        missing=_listed(missing),
        on_error=on_error,
    )
    if classes_from is not None:
        options.classes_from = {old.get(name, name): names for name, names in _classes_of(classes_from).items()}
    writing: dict[str, Any] = {
        "mode": "overwrite" if not append and (dry_run or part is not None) else mode,
        "shard_size": shard_size,
        "compress": compress,
        "metadata": metadata or {},
        "resume": resume,
    }
    found = sources(source, options)
    folders = {split: os.path.join(out, split) if split else os.fspath(out) for split in found}
    results: dict[str, Any]
    if part is not None:
        place = (job or "", *parse_part(part))
        results = {s: write_part(found[s], folders[s], place, options, writing, workers, progress) for s in found}
        return results.get("", results)
    jobs = {split: Job(found[split], folders[split], options, writing) for split in found}
    if dry_run:
        results = {split: each.schema() for split, each in jobs.items()}
    else:
        with ExitStack() as writers:  # No split is committed until all are written.
            for each in jobs.values():
                writers.enter_context(each.write(workers, progress))
        results = {split: open(folder) for split, folder in folders.items()}
    return results.get("", results)


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _classes_of(path: Source) -> dict[str, Sequence[str]]:
    dataset = open(path)
    labels = [name for name, field in dataset.schema.items() if field.meaning == "label" and dataset.classes(name)]
    if not labels:
        raise UsageError(f"{dataset._source!r}: this data set has no class names for --classes-from to take.")
    return {name: dataset.classes(name) for name in labels}
