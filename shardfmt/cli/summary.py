"""What a data set's index says, for a program and for a person."""

import json
import math
from typing import Any

import numpy as np

import shardfmt
from shardfmt.arrays import evenly_spaced
from shardfmt.cli import stats
from shardfmt.cli.terminal import counted
from shardfmt.errors import listing, quote
from shardfmt.format import index
from shardfmt.format.layout import Member
from shardfmt.media.shrink_video import KEY_DISTANCE
from shardfmt.storage.factory import folder_at
from shardfmt.storage.location import shown
from shardfmt.storage.size import format_size

_VIDEOS_TO_SEE = 16
_LARGE_SIDE = 400


def describe(path: str, with_stats: bool = False) -> dict[str, Any]:
    """What the index says. A field of a type that this release does not know has the type `None`."""
    folder = folder_at(path)
    found = index.Index.decode(folder.require_index(), folder.where(index.NAME))
    fields: dict[str, Any] = {}
    whole = shardfmt.open(path, fields=[s.name for s in found.layout.spans if isinstance(s, Member) and with_stats])
    for span in found.layout.spans:
        field = span.field if isinstance(span, Member) else None
        fields[span.name] = {"type": field and str(field), "placement": span.placement, "codec": field and field.codec}
        if span.name in found.classes:
            fields[span.name]["classes"] = found.classes[span.name]
        if with_stats and field:
            fields[span.name]["stats"] = stats.measure(shardfmt.open(whole, fields=[span.name]))
    return {
        "version": index.VERSION,
        "records": found.records,
        "shards": len(found.shards),
        "bytes": found.size,
        "record_size": found.layout.record_size,
        "fields": fields,
        "metadata": found.metadata,
    }


def summary(path: str, with_stats: bool = False) -> list[str]:
    """The lines that tell a person a data set's size and fields."""
    facts = describe(path, with_stats)
    size = f"{counted(facts['records'], 'record')} in {counted(facts['shards'], 'shard')}"
    lines = [f"{shown(path)}: {size}, {format_size(facts['bytes'])}"]
    names = [quote(name)[1:-1] for name in facts["fields"]]
    width = max(map(len, names), default=0)
    for name, field in zip(names, facts["fields"].values(), strict=True):
        notes = [field["type"] or "a type that needs a newer shardfmt", field["codec"]]
        if classes := field.get("classes"):
            notes.append(f"{counted(len(classes), 'class')}: {listing(classes, 5)}")
        lines.append(f"  {name:<{width}}  " + "  ".join(filter(None, notes)))
        if "stats" in field:
            lines += [f"      {line}" for line in stats.lines(field["stats"])]
    if facts["metadata"]:
        text = json.dumps(facts["metadata"])
        lines.append(f"metadata: {text if len(text) <= 200 else text[:197] + '...'}")
    return lines


def seeking_costs(dataset: "shardfmt.Dataset") -> list[str]:
    """For each video field, what a random clip must decode before its first frame, from a sample of the records."""
    lines = []
    for name in (name for name, field in dataset.schema.items() if field.meaning == "video"):
        videos = shardfmt.open(dataset, fields=name)
        files = (videos[number][name] for number in evenly_spaced(len(videos), _VIDEOS_TO_SEE).tolist())
        scans = [file.frames for file in files if file is not None]
        if not scans:
            continue
        gaps = [np.diff(scan.key_frames, append=len(scan)) for scan in scans]
        lead = np.mean([(each * (each - 1) / 2).sum() / each.sum() for each in gaps])
        height, width = max((scan.size for scan in scans), key=math.prod)
        line = f"  A clip of {quote(name)} first decodes about {lead:,.0f} other frames of up to {width}x{height}."
        if lead > KEY_DISTANCE or min(height, width) > _LARGE_SIDE:
            line += f" With --resize 256, that is about {KEY_DISTANCE // 2} small ones."
        lines.append(line)
    return lines
