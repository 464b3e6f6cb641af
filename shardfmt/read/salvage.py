"""What the shards can tell when an index, or their own footer, is lost."""

from collections import Counter

from xxhash import xxh3_64_intdigest

from shardfmt.errors import CorruptError, Error, listing
from shardfmt.format import canonical, index
from shardfmt.format.canonical import Malformed
from shardfmt.format.compact import SPARE_PREFIX, CompactLayout
from shardfmt.format.index import Entry, Index
from shardfmt.format.layout import WORD, Layout, Member, round_up
from shardfmt.format.shard import HEADER, MAX_FOOTER_SIZE, TABLE_ALIGNMENT, Footer, read_footer
from shardfmt.storage.folder import Folder
from shardfmt.storage.local_file import File
from shardfmt.storage.shards import OpenShard

_SAMPLES = 1024  # Records from which the salt is worked out.


def index_from_shards(folder: Folder) -> tuple[Index, list[str]]:
    """An index of the shards that have the newest one's schema, oldest first, and what it cannot be sure of."""
    files = folder.list_shards()
    found: list[tuple[Layout, Entry]] = []
    unreadable = []
    for name in sorted(files, key=lambda name: (files[name].st_mtime_ns, name)):
        try:
            file = folder.open_shard(name, "pread")
            footer, checksum = read_footer(file.read, file.size, found[-1][0] if found else None)
            found.append((footer.layout, footer.entry(name, file.size, checksum)))
        except (Malformed, Error):
            unreadable.append(name)
    if not found:
        raise CorruptError(
            f"{folder.name}: there is no intact {index.NAME}, backup or shard to repair from. Copy the data set again."
        )
    layout = found[-1][0]
    labels = [span.name for span in layout.spans if isinstance(span, Member) and span.field.meaning == "label"]
    doubts = [
        "The metadata is lost.",
        "The order of the shards is a guess from their files' times, so records may have other numbers than before.",
        "A shard that was listed twice is now listed once, and shards that were overwritten but not deleted are back.",
    ]
    if labels:
        doubts.append(f"The class names of {listing(labels)} are lost: the labels are now plain numbers.")
    if others := [entry.name for theirs, entry in found if theirs != layout]:
        doubts.append(f"Left out, because their schema is not that of the newest shard: {listing(others)}.")
    if unreadable:
        doubts.append(f"Left out, because their footers are damaged: {listing(unreadable)}.")
    entries = tuple(entry for theirs, entry in found if theirs == layout)
    return Index(layout, entries, dict.fromkeys(labels, ())), doubts


def without_footer(folder: Folder, entry: Entry, layout: Layout) -> tuple[OpenShard, int] | None:
    """A shard that was truncated or whose frame is damaged, and how many of its records it may still have.

    The table is taken to lie where shardfmt's writer puts it. The records' checksums show whether it does.
    """
    try:
        file = folder.open_shard(entry.name, "pread")
        read_footer(file.read, file.size)
    except Malformed:
        pass
    except Error:
        return None
    else:
        return None  # It is intact, so it must be a different shard.
    compact = _spare_description(file, layout) if entry.record_size else None
    size = (compact or layout).record_size
    head = (compact or layout).head_size
    if size != (entry.record_size or layout.record_size):
        return None
    longest_tail, _ = Footer(layout, entry.records, entry.size, 2**63, "0" * 32, compact).encode()
    table = round_up(entry.size - len(longest_tail) - entry.records * size, TABLE_ALIGNMENT)
    records = min(entry.records, (file.size - table) // size)
    if table < len(HEADER) or records < 1:
        return None
    salts: Counter[int] = Counter()
    for position in range(0, records, -(-records // _SAMPLES)):
        data = file.read(table + position * size, head + WORD)
        hashed = xxh3_64_intdigest(data[:head])
        salt = (int.from_bytes(data[head:], "little") - hashed - position) % 2**64
        salts[salt] += 1 + (salt == hashed)  # The first record's hash is the salt, so that record is proof enough.
    salt, votes = salts.most_common(1)[0]
    return (OpenShard(file, table, salt, compact), records) if votes > 1 else None


def _spare_description(file: File, layout: Layout) -> CompactLayout | None:
    """The copy of the footer's `compact` that shardfmt's writer puts behind the header, if that is intact."""
    start = len(HEADER) + SPARE_PREFIX.size
    if file.size < start:
        return None
    length, checksum = SPARE_PREFIX.unpack(file.read(len(HEADER), SPARE_PREFIX.size))
    if length > min(file.size - start, MAX_FOOTER_SIZE):
        return None
    body = file.read(start, length)
    try:
        return CompactLayout.load(canonical.decode(body), layout) if xxh3_64_intdigest(body) == checksum else None
    except Malformed:
        return None
