"""`shardfmt export`."""

from typing import Any

import click

import shardfmt
from shardfmt.cli.terminal import counted, field_names, say
from shardfmt.convert.pack_options import EXPORT_FORMATS
from shardfmt.storage.location import shown
from shardfmt.storage.size import SHARD_SIZE


@click.command()
@click.argument("data")
@click.option("-o", "--out", metavar="PATH", required=True, help="A folder for TFRecord, else a file.")
@click.option("--to", type=click.Choice(EXPORT_FORMATS), help="The format.  [default: from the extension of PATH]")
@click.option("--fields", metavar="A,B", multiple=True, callback=field_names, help="Export only these fields.")
@click.option("--shard-size", metavar="SIZE", default=SHARD_SIZE, show_default=True, help="Size of a TFRecord file.")
@click.option("--compress", is_flag=True, help="Use gzip for TFRecord, zstd for Parquet, deflate for .npz.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier export.")
def export(data: str, out: str, to: str | None, **options: Any) -> None:
    """Write a data set as TFRecord, Parquet or .npz.

    \b
    Examples:
      shardfmt export data/train -o tfrecords/train --to tfrecord --compress
      shardfmt export data/train -o labels.parquet --fields path,label
    """
    to = to or shown(out).rpartition(".")[2]
    if to not in EXPORT_FORMATS:
        raise click.UsageError(f"Pass --to, with one of {', '.join(EXPORT_FORMATS)}.", click.get_current_context())
    dataset = shardfmt.open(data, fields=options.pop("fields"))
    shardfmt.export(dataset, out, to=to, progress=True, **options)
    say(f"{shown(out)}: {counted(len(dataset), 'record')} as {to}")
