"""`shardfmt info`."""

import json
from typing import Any

import click

import shardfmt
from shardfmt.cli import stats
from shardfmt.errors import listing, quote
from shardfmt.format import index
from shardfmt.format.layout import Member
from shardfmt.storage.folder import Folder
from shardfmt.storage.size import format_size
from shardfmt.storage.url import shown


def describe(path: str, with_stats: bool = False) -> dict[str, Any]:
    """What the index says. A field of a type that this release does not know has the type `None`."""
    folder = Folder(path)
    found = index.Index.decode(folder.require_index(), folder.where(index.NAME))
    fields: dict[str, Any] = {}
    for span in found.layout.spans:
        field = span.field if isinstance(span, Member) else None
        fields[span.name] = {"type": field and str(field), "placement": span.placement, "codec": field and field.codec}
        if span.name in found.classes:
            fields[span.name]["classes"] = found.classes[span.name]
        if with_stats and field:
            fields[span.name]["stats"] = stats.measure(shardfmt.open(path, fields=[span.name]))
    return {
        "version": index.VERSION,
        "records": found.records,
        "shards": len(found.shards),
        "bytes": found.size,
        "record_size": found.layout.record_size,
        "fields": fields,
        "metadata": found.metadata,
    }


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def summary(path: str, with_stats: bool = False) -> str:
    """A data set's size and fields, for a person."""
    facts = describe(path, with_stats)
    size = f"{counted(facts['records'], 'record')} in {counted(facts['shards'], 'shard')}"
    lines = [f"{shown(path)}: {size}, {format_size(facts['bytes'])}"]
    names = [quote(name)[1:-1] for name in facts["fields"]]
    for name, field in zip(names, facts["fields"].values(), strict=True):
        notes = [field["type"] or "a type that needs a newer shardfmt", field["codec"]]
        if classes := field.get("classes"):
            notes.append(f"{counted(len(classes), 'class')}: {listing(classes, 5)}")
        lines.append(f"  {name:<{max(map(len, names))}}  " + "  ".join(filter(None, notes)))
        if "stats" in field:
            lines += [f"      {line}" for line in stats.lines(field["stats"])]
    if facts["metadata"]:
        text = json.dumps(facts["metadata"])
        lines.append(f"metadata: {text if len(text) <= 200 else text[:197] + '...'}")
    return "\n".join(lines)


@click.command()
@click.argument("data")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--stats", "with_stats", is_flag=True, help="Read every record, for ranges, gaps, lengths and classes.")
def info(data: str, as_json: bool, with_stats: bool) -> None:
    """Show a data set's size and fields.

    \b
    Examples:
      shardfmt info data/train
      shardfmt info data/train --stats --json
    """
    click.echo(json.dumps(describe(data, with_stats), indent=2) if as_json else summary(data, with_stats))
