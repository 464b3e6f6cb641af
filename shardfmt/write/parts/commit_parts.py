"""`commit`: making the parts of a job one data set, exactly once.

The entry of a job's first shard gets a stamp, so the index that adds the records also says that they were added.
"""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from xxhash import xxh3_128_hexdigest

from shardfmt.errors import (
    ConflictError,
    Error,
    InputError,
    NotFoundError,
    SchemaError,
    UsageError,
    quote,
    storage_errors,
)
from shardfmt.format.field import Field
from shardfmt.format.index import Entry, Index
from shardfmt.format.layout import Layout
from shardfmt.read.dataset import Dataset, open
from shardfmt.read.stored import Stored
from shardfmt.read.verify import runs
from shardfmt.storage.draft import Draft
from shardfmt.storage.folder import Folder
from shardfmt.storage.location import Path, StorageOptions, shown_value
from shardfmt.write.commit import check_mode, settle, starting_point
from shardfmt.write.commit import commit as publish
from shardfmt.write.drafts import make_draft
from shardfmt.write.metadata import check_same_ids, joined_metadata
from shardfmt.write.parts import schemas
from shardfmt.write.parts.job import Parts
from shardfmt.write.parts.receipt import Receipt, index_of, terms_of
from shardfmt.write.renumber import label_fields, renumbered
from shardfmt.write.siblings import classes_beside

_STAMP = "job"


class _Overtaken(Exception):
    """Another commit came first, so this one must start again."""


def commit(
    path: Path,
    receipts: Iterable[Receipt],
    *,
    mode: str = "create",
    single_writer: bool = False,
    storage_options: StorageOptions | None = None,
) -> Dataset:
    """Put the parts of one job into the data set at `path`, in the order of their numbers, and return it.

    Every part from 0 up needs a receipt, and counts once however many it has. `mode` and `single_writer` are as for
    `Writer`. Parts whose types or classes differ are rewritten to agree. Calling this again adds nothing; if it raises,
    the parts still wait. A finished part beyond the last receipt is kept, with a warning.
    """
    check_mode(mode)
    chosen = _in_order(receipts)
    parts = Parts(path, chosen[0].job, storage_options)
    digest = xxh3_128_hexdigest(b"".join(index_of(receipt) for receipt in chosen))
    stamp = [parts.job or digest, digest]  # A job with no name is known by its records.
    with storage_errors(parts.target.name):
        try:
            while mode == "overwrite" or not _is_committed(parts.target, stamp, mode):
                with suppress(_Overtaken):
                    _assemble(parts, chosen, stamp, mode, single_writer)
                    break
        except (Error, OSError):  # The same commit, made earlier or concurrently, may have removed the parts.
            if not _is_committed(parts.target, stamp, mode):
                raise
        with parts.target.lock():
            settle(parts.target)  # An earlier commit may have died before it was durable.
    numbers = range(len(chosen))
    places = [*numbers, *(f"{number}-rewritten" for number in numbers), "terms"]
    others = sorted(int(place) for place in parts.places() if place.isdigit() and int(place) not in numbers)
    if left := {number: receipt for number in others if (receipt := parts.receipt(number))}:
        # If they belong with the others, all stay, so that a commit with every receipt can still follow.
        belong = any(terms_of(receipt) == terms_of(chosen[0]) for receipt in left.values())
        places = places[len(chosen) :] if belong else places
        advice = 'To add them, commit every receipt with mode="overwrite". ' * (belong and mode != "append")
        warnings.warn(
            f"{parts.target.name}: these parts are finished, but were not committed: {_ranges(list(left))}. "
            f'They stay in {parts.name}. {advice}To delete them, run "shardfmt gc --parts".',
            stacklevel=2,
        )
    parts.discard(places)
    return open(path, storage_options=storage_options)


def waiting(path: Path, job: str, mode: str) -> list[Receipt]:
    """The receipts of all that `pack` wrote with `part="K/N"`, or none if the job is known to be committed.

    Raises `NotFoundError`, naming any missing part.
    """
    parts = Parts(path, job)
    where = f"{parts.target.name}, job {quote(job)}" if job else parts.target.name
    terms = parts.terms()
    if terms is None:
        # To append or overwrite, a job with no name cannot be told from an earlier one: its tasks may all have failed.
        stamps = _stamps_for(parts.target, mode) if job or mode == "create" else []
        if any(name == (job or digest) for name, digest in stamps):
            return []
        raise NotFoundError(
            f'{where}: no parts are waiting. They are committed already, or "shardfmt pack --part" wrote none here '
            "with this --job."
        )
    found = {number: receipt for number in range(terms["of"]) if (receipt := parts.receipt(number))}
    missing = [number for number in range(terms["of"]) if number not in found]
    stale = [number for number, receipt in found.items() if terms_of(receipt) != terms]
    if missing or stale:
        problems = [f"missing: {_ranges(missing)}"] if missing else []
        problems += [f"packed from other input or options than the latest: {_ranges(stale)}"] if stale else []
        raise NotFoundError(
            f"{where}: of {terms['of']:,} parts, these are {'; and these were '.join(problems)}. "
            f"Pack each with --part K/{terms['of']}, and commit again."
        )
    return list(found.values())


def _in_order(receipts: Iterable[Receipt]) -> list[Receipt]:
    given = list(receipts) if isinstance(receipts, Iterable) else []
    if not given or not all(isinstance(receipt, Receipt) for receipt in given):
        raise UsageError(f"commit takes a list of one or more receipts, found {shown_value(given or receipts)}.")
    first = given[0]
    terms = terms_of(first) or {}  # How `pack` divided one input, if it did.
    if other := next((r for r in given if r.job != first.job or (terms_of(r) or {}) != terms), None):
        raise UsageError(
            f"Parts {first.part} and {other.part} are of different jobs, or were packed from different input or "
            "options. Commit one job at a time."
        )
    chosen = {receipt.part: receipt for receipt in given}
    numbers = range(terms.get("of") or max(chosen) + 1)
    if missing := [number for number in numbers if number not in chosen]:
        raise UsageError(f"These parts have no receipt: {_ranges(missing)}. Parts count from 0, and may be empty.")
    return [chosen[number] for number in numbers]


def _ranges(numbers: Sequence[int]) -> str:
    """In the notation of job schedulers: 2,5-7."""
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs(numbers))


def _stamps(shards: Iterable[Entry]) -> list[Any]:
    return [entry.stored[_STAMP] for entry in shards if entry.stored and _STAMP in entry.stored]


def _stamps_for(target: Folder, mode: str) -> list[Any]:
    """The stamps of the jobs that a commit in `mode` may have put into the data set."""
    found = target.load_index()
    shards = found.shards if found else ()
    return _stamps(shards if mode == "append" else shards[:1])


def _is_committed(target: Folder, stamp: list[str], mode: str) -> bool:
    stamps = _stamps_for(target, mode)
    if mode == "append" and stamp not in stamps and any(job == stamp[0] for job, _ in stamps):
        raise ConflictError(
            f"{target.name}: job {quote(stamp[0])} is committed already, with other records than these. Nothing was "
            "added. If this is a new job, write its parts under a new name."
        )
    return stamp in stamps


def _assemble(parts: Parts, receipts: Sequence[Receipt], stamp: list[str], mode: str, single_writer: bool) -> None:
    target = parts.target
    start = starting_point(target, mode, single_writer)
    base = target.parse_index(start) if start and mode == "append" else Index(Layout.plan({}))
    every = {receipt.part: Stored(parts.folder(receipt.part), index_of(receipt), "pread") for receipt in receipts}
    for number, part in every.items():
        if not all(part.folder.has(entry.name) for entry in part.index.shards):
            raise NotFoundError(f"{target.name}: the files of part {number} are not there. Write that part again.")
    filled = {number: part for number, part in every.items() if len(part)}
    if not filled and any(part.index.metadata.get("had_input") for part in every.values()):
        raise InputError(
            f"{target.name}: the input had records, but no part kept any. Nothing was committed. "
            "Check the transform, and the records that were skipped."
        )
    noted = {number: part.index.metadata for number, part in every.items()}
    check_same_ids({f"part {number}": noted[number]["metadata"] for number in filled})
    schema = base.layout.schema(target.name) or schemas.common_schema(filled or every)
    layout = base.layout if base.layout.spans else Layout.plan(schema)
    filled = {n: p if p.index.layout == layout else _rewritten(parts, n, p, schema) for n, p in filled.items()}
    settled = {name for note in noted.values() for name in note.get("settled_classes", ())}
    new = schemas.common_classes(filled or every, {}, sort=False)
    new = {name: names for name, names in new.items() if name not in settled}
    beside = classes_beside(target, base.classes, new) if label_fields(Index(layout)) else {}
    first_classes = dict(base.classes) | {name: names for name, names in beside.items() if name not in settled}
    classes = schemas.common_classes(filled or every, first_classes, sort=terms_of(receipts[0]) is not None)
    classes = {name: classes.get(name, ()) for name, field in schema.items() if field.meaning == "label"}
    metadata = joined_metadata([(noted[number]["metadata"], len(part)) for number, part in every.items()])

    def check(_: Draft, new: Index, __: bytes) -> None:
        # Under the lock. The stamp is there twice if the job is in, and is lost if labels had to be renumbered.
        if filled and sum(job == stamp[0] for job, _ in _stamps(new.shards)) != 1:
            raise _Overtaken

    with make_draft(target) as draft:
        shards: list[Entry] = []
        for part in filled.values():
            for shard, entry in enumerate(part.index.shards):
                part.shards.open(shard)  # Compares its size and footer with the index.
                if not draft.files.has(entry.name):
                    draft.adopt(part.folder, entry.name)
            part.close()
            shards += renumbered(draft, part.index, classes).shards
        shards[:1] = [entry._replace(stored={_STAMP: stamp}) for entry in shards[:1]]
        publish(draft, mode, start, Index(layout, tuple(shards), classes, metadata), check, single_writer)


def _rewritten(parts: Parts, number: int, part: Stored, schema: dict[str, Field]) -> Stored:
    place = f"{number}-rewritten"
    folder = parts.folder(place)
    classes = {n: names for n, f in schema.items() if f.meaning == "label" and (names := part.index.classes.get(n))}
    record_size = part.index.layout.record_size  # `shard_size` counts plain records, also for a compact shard.
    size = max(2**20, *(max(entry.size, entry.records * record_size) for entry in part.index.shards))
    try:
        with parts.writer(place, schema, classes=classes, shard_size=size) as writer:
            schemas.copy_part(part, writer)
    except ConflictError:
        raise _Overtaken from None
    except SchemaError as error:
        problem = str(error).removeprefix(f"{folder.name}: ")
        raise SchemaError(f"{parts.target.name}: part {number} does not fit the data set: {problem}") from None
    part.close()
    return Stored(folder, folder.require_index(), "pread")
