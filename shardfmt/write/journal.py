"""What a writer has finished, noted in its draft so that another writer can resume.

The note `job` says whose work it is, `start` is the index that it began from, `shard0`, `shard1`, ... each add one
shard, and `seal` describes the index that it was about to commit. A note is whole or absent.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgpack
from xxhash import xxh3_128, xxh3_128_digest, xxh3_128_hexdigest

from shardfmt.errors import ConflictError, CorruptError, Error
from shardfmt.format import canonical
from shardfmt.format.index import Entry, Index
from shardfmt.format.layout import Layout
from shardfmt.storage.draft import Draft
from shardfmt.storage.folder import Folder
from shardfmt.write.drafts import abandoned_drafts
from shardfmt.write.field_encoder import Classes

_VERSION = 1
_DIGEST_SIZE = 16


class Journal:
    """A writer's finished shards. Without a job they are listed in memory only."""

    def __init__(self, folder: Folder, job: str | None, options: Mapping[str, Any]) -> None:
        self._folder = folder
        self._job = job
        self._appends = options["mode"] == "append"
        self._terms = {name: _digest(value) for name, value in options.items()} | {"shardfmt": _digest(_VERSION)}
        self.start: bytes | None = None  # What `starting_point` gave the first writer.
        self.entries: list[Entry] = []
        self.layout: Layout | None = None
        self.inferred: Sequence[str] = ()
        self.classes: dict[str, tuple[list[str], bool]] = {}  # The names, and whether bare numbers were written.
        self.committed = False  # The run that is resumed died only after its commit.
        self.may_repeat = False  # The first writer found nothing to resume, so an earlier run may have finished.
        self.mark: list[int] | None = None  # Where the caller was in its input, as of the last shard.
        self._last: bytes | None = None  # The note of the last shard.

    @property
    def resumable(self) -> bool:
        return self._job is not None and self.layout is not None

    def note_shard(
        self, draft: Draft, entry: Entry, layout: Layout, inferred: Sequence[str], labels: Mapping[str, Classes]
    ) -> None:
        """Add a drafted shard. `labels` may know names from later records: these would get the same numbers again."""
        if self._job is not None:
            if self.layout is None:
                draft.anchor()
                if self.start is not None:
                    draft.write_note("start", self.start)
                whose = {"job": _digest(self._job), "terms": self._terms, "may_repeat": self.may_repeat}
                draft.write_note("job", _sealed(whose | {"schema": layout.stored, "inferred": inferred}))
                self.layout = layout
            added = {}
            for name, classes in labels.items():
                if classes.is_fixed:  # The list is one of the terms, so whoever resumes has it.
                    continue
                known = len(self.classes[name][0]) if name in self.classes else 0
                added[name] = [classes.names(known), classes.unnamed]
            noted = entry if entry.record_size else entry[:4]
            self._last = _sealed({"entry": noted, "classes": added, "after": _digest(self._last), "mark": self.mark})
            draft.write_note(f"shard{len(self.entries)}", self._last)
            self._add_classes(added)
        self.entries.append(entry)

    def note_commit(self, draft: Draft, new: Index, data: bytes) -> None:
        """Say what is about to be committed, so that resuming after the commit adds nothing twice."""
        if self.resumable:
            note = {"index": xxh3_128_hexdigest(data), "count": len(new.shards), "shards": _names(new.shards)}
            draft.write_note("seal", _sealed(note))

    def repeats(self, base: Index) -> bool:
        """Whether a finished run has put these same shards into `base`. Their names are hashes of their content."""
        ours, theirs = ("".join(entry.name for entry in entries) for entries in (self.entries, base.shards))
        return self.may_repeat and bool(ours) and ours in theirs

    def take_over(self) -> Draft | None:
        """Find this job's draft and read its notes. Gives `None` if no job has left anything."""
        others: list[str] = []
        for draft in abandoned_drafts(self._folder):
            try:
                note = _opened(draft.read_note("job"))
                if note and not (changed := self._changes(note)):
                    self._load(draft, note)
                    return draft
            except BaseException:
                draft.leave()
                raise
            draft.leave()
            others += changed if note else []
        if others:
            raise ConflictError(
                f"{self._folder.name}: cannot resume, because the unfinished run here differs in "
                f"{', '.join(dict.fromkeys(others))}. Repeat that run exactly, or start again without resume."
            )
        if any((note := _opened(data)) and not self._changes(note) for data in Draft.notes_of_all(self._folder, "job")):
            raise ConflictError(f"{self._folder.name}: cannot resume a job that is still running. Wait, or end it.")
        self.may_repeat = True
        return None

    def _changes(self, note: dict[str, Any]) -> list[str]:
        changed = [name for name, value in self._terms.items() if note["terms"].get(name) != value]
        return changed if note["job"] == _digest(self._job) else ["its input or options", *changed]

    def _load(self, draft: Draft, job: dict[str, Any]) -> None:
        self.layout = Layout.load(job["schema"])
        self.inferred = job["inferred"]
        self.start = draft.read_note("start")
        self.may_repeat, found = job.get("may_repeat", False), self._folder.read_index()
        self.committed = self._is_in(found, _opened(draft.read_note("seal")))
        if not (self.committed or self._appends or found == self.start):
            raise ConflictError(
                f"{self._folder.name}: cannot resume, because another writer has changed the data set since. "
                "Start again without resume."
            )
        while note := _opened(data := draft.read_note(f"shard{len(self.entries)}")):
            if note["after"] != _digest(self._last):  # It follows a note that has since been rewritten.
                break
            entry = Entry(*note["entry"])
            if not (self.committed or draft.files.has(entry.name)):
                try:
                    draft.adopt(self._folder, entry.name)  # A commit that was cut short had moved it.
                except FileNotFoundError:
                    break
            self.entries.append(entry)
            self._add_classes(note["classes"])
            self._last = data
            self.mark = note.get("mark")

    def _is_in(self, found: bytes | None, seal: dict[str, Any] | None) -> bool:
        if found is None or seal is None:
            return False
        if self._appends:  # Others may have appended since.
            with suppress(CorruptError):
                shards = self._folder.parse_index(found).shards
                return bool(_names(shards[: seal["count"]]) == seal["shards"])
        return bool(xxh3_128_hexdigest(found) == seal["index"])

    def _add_classes(self, added: Mapping[str, Any]) -> None:
        for field, (names, unnamed) in added.items():
            known = self.classes[field][0] if field in self.classes else []
            known.extend(names)
            self.classes[field] = known, unnamed


def clear_abandoned(folder: Folder, job: str | None = None, every_job: bool = False) -> None:
    """Free what dead writers left, except for work that a job other than `job` could resume."""
    with suppress(Error, OSError):  # This only saves space.
        for draft in abandoned_drafts(folder):
            note = None if every_job else _opened(draft.read_note("job"))
            if note and note["job"] != _digest(job):
                draft.leave()
            else:
                draft.remove()


def _digest(value: Any) -> str:
    hasher = xxh3_128()
    for piece in canonical.packed_pieces(value, msgpack.Packer(unicode_errors="surrogatepass")):
        hasher.update(piece)
    return hasher.hexdigest()


def _names(entries: Sequence[Entry]) -> str:
    return _digest([entry.name for entry in entries])


def _sealed(note: dict[str, Any]) -> bytes:
    body = canonical.encode(note)
    return xxh3_128_digest(body) + body


def _opened(data: bytes | None) -> dict[str, Any] | None:
    """A damaged note counts as absent: its work is done again."""
    if data is None or xxh3_128_digest(data[_DIGEST_SIZE:]) != data[:_DIGEST_SIZE]:
        return None
    return canonical.decode(data[_DIGEST_SIZE:])
