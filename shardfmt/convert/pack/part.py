"""Packing one part of a job: all of an input, or one of N shares. In order, the shares are the whole input."""

import dataclasses
from functools import partial
from typing import Any

from xxhash import xxh3_128_hexdigest

from shardfmt.convert.pack.all_splits import write_splits
from shardfmt.convert.pack.packer import Packer
from shardfmt.convert.pack.versions import shared_version
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.detect import sources
from shardfmt.convert.sources.source import Source, between
from shardfmt.errors import UsageError
from shardfmt.storage.location import Location
from shardfmt.write.parts.job import Parts
from shardfmt.write.parts.receipt import Receipt
from shardfmt.write.parts.writer import Attempt


def write_parts(
    splits: dict[str, Source], folders: dict[str, Location], part: int, of: int | None, options: PackSettings
) -> dict[str, Receipt]:
    """The same part of each split. `of` is the number of shares, if the input is to be shared."""
    name = options.job or ""
    if of is None and not name:
        raise UsageError("A part with an input of its own needs job, a name that all the parts share.")
    attempts: dict[str, Attempt] = {}

    def attempt(split: str, terms: dict[str, Any], job: str | None = None, **settings: Any) -> Attempt:
        resume_as = job and f"{job} {part}/{of}"
        attempts[split] = Attempt(Parts(folders[split], name), part, terms=terms, resume_as=resume_as, **settings)
        return attempts[split]

    packers = []
    for split, source in splits.items():
        terms = _terms(source, of, options)
        if of is not None:
            Parts(folders[split], name).announce(terms)
            source = _share(source, part, of, options)
        if source.count == 0:
            attempt(split, terms, metadata=options.metadata).close()
        else:
            packers.append(Packer(source, folders[split], options, partial(attempt, split, terms)))
    write_splits(packers, options)
    return {split: attempts[split].receipt for split in splits}


def _share(source: Source, part: int, of: int, options: PackSettings) -> Source:
    """A range of records if their number is known in advance, as for images and arrays. Otherwise a range of files."""
    if source.count is not None:
        start = source.count * part // of
        stop = source.count * (part + 1) // of
        return dataclasses.replace(source, chunks=lambda: between(source.chunks(), start, stop), count=stop - start)
    if source.files is None:
        raise UsageError(
            "This input has no known length, so it cannot be divided. Give each part its own records, with part=K."
        )
    paths = list(source.files())
    if len(paths) < of:
        options.note(f"a part takes whole files, so with {len(paths):,} of them some of the {of:,} parts are empty")
    own = paths[len(paths) * part // of : len(paths) * (part + 1) // of]
    if not own:
        return Source(lambda: iter(()), count=0)
    return sources(own, options)[""]


def _terms(source: Source, of: int | None, options: PackSettings) -> dict[str, Any]:
    """What all parts of a job have in common."""
    if of is None:
        return {}
    described = f"({options.identity}, {source.count}, {list(source.files()) if source.files else None!a})"
    return {"of": of, "input": xxh3_128_hexdigest((described + shared_version(source)).encode())}
