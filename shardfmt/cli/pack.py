"""`shardfmt pack`."""

import logging
import os
from collections.abc import Mapping
from typing import Any

import click

import shardfmt
from shardfmt.cli.adapter import adapter
from shardfmt.cli.gc import mention_garbage
from shardfmt.cli.terminal import counted, field_names, printable
from shardfmt.convert.formats import FORMATS
from shardfmt.errors import quote
from shardfmt.storage.size import SHARD_SIZE
from shardfmt.storage.url import shown


class _Notes(logging.Handler):
    """Prints each note on a line of its own, and counts the skipped records."""

    skipped = 0

    def emit(self, record: logging.LogRecord) -> None:
        message = printable(record.getMessage())
        is_skip = message.startswith("skipped ")
        self.skipped += is_skip
        click.echo(
            message if is_skip else f"{'warning' if record.levelno > logging.INFO else 'note'}: {message}", err=True
        )


def _pairs(_: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    for value in values:
        if "=" not in value:
            raise click.BadParameter(f"expected {parameter.metavar}, found {quote(value)}.")
    return dict(value.rsplit("=", 1) for value in values)


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("-o", "--out", metavar="FOLDER", help="Where to write the data set.")
@click.option("--type", "types", metavar="NAME=TYPE", multiple=True, callback=_pairs, help="Declare a field's type.")
@click.option("--fields", metavar="A,B", multiple=True, callback=field_names, help="Keep only these fields.")
@click.option("--rename", metavar="OLD=NEW", multiple=True, callback=_pairs, help="Rename a field.")
@click.option("--classes-from", metavar="DATASET", help="Number classes as this data set does.")
@click.option("--format", type=click.Choice(FORMATS), metavar="NAME", help=f"One of {', '.join(FORMATS)}.")
@click.option("--root", metavar="FOLDER", help="Where the files that a table lists are.  [default: beside it]")
@click.option("--resize", type=int, metavar="N", help="Shrink images to a shorter side of N, and encode them again.")
@click.option("--pixels", metavar="HxW", help="Store images as raw uint8[H,W,3] arrays.")
@click.option("--raw", is_flag=True, help="Pack each record of a TFRecord file as bytes.")
@click.option("--blocks", type=int, metavar="N", help="Cut tokens into blocks of N.")
@click.option("--dtype", metavar="TYPE", help="The tokens' type, such as uint16.")
@click.option("--eos", type=int, metavar="TOKEN", help="Put this token after each document.")
@click.option("--encoding", metavar="NAME", help="The encoding of text files, such as gbk or cp1252.")
@click.option("--delimiter", metavar="CHAR", help='What separates cells: a character, or "tab".')
@click.option("--decimal", metavar="MARK", help='The decimal mark: "." or ",".')
@click.option("--header", type=int, metavar="LINE", help="The line that names the columns; 0 if none does.")
@click.option("--no-quotes", "quotes", is_flag=True, flag_value=False, default=True, help="Quotes are plain text.")
@click.option("--missing", metavar="TEXT", multiple=True, help="Read this text as a gap.")
@click.option(
    "--on-error", type=click.Choice(["raise", "skip"]), default="raise", help="Stop at a bad record, or list it."
)
@click.option("--shard-size", metavar="SIZE", default=SHARD_SIZE, show_default=True, help="Size of a shard file.")
@click.option("--compress", is_flag=True, help="Compress str, bytes and json fields with zstd.")
@click.option("--workers", type=int, metavar="N", help="Threads that read and check images.")
@click.option("--append", is_flag=True, help="Add to the data set in FOLDER.")
@click.option("--overwrite", is_flag=True, help="Replace the data set in FOLDER.")
@click.option("--resume", is_flag=True, help="Go on from where the same command was stopped.")
@click.option("--part", metavar="K/N", help='Pack share K of N, counted from 0, for "shardfmt commit".')
@click.option("--job", metavar="NAME", help="Keep these parts apart from those of other jobs in FOLDER.")
@click.option("--ray", is_flag=True, help="Spread the work over a Ray cluster.")
@click.option("--dry-run", is_flag=True, help="Show the schema, and write nothing.")
def pack(sources: tuple[str, ...], out: str | None, ray: bool, **options: Any) -> None:
    """Pack files into a data set.

    A SOURCE is a folder of images, or files of one format: CSV, TSV, JSON Lines, Parquet, Arrow, TFRecord, WebDataset
    tar, text, raw tokens, .npy, .npz or IDX, gzipped or not. It may be a folder of such files, a glob or a brace
    pattern. For arrays, NAME=PATH names the field.

    \b
    Examples:
      shardfmt pack photos/ -o data/photos
      shardfmt pack labels.csv --type file=image --type breed=label --root photos/ -o data/dogs
      shardfmt pack 'train-*.tfrecord' --type 'image=uint8[32,32,3]' -o data/train
      shardfmt pack corpus.bin --dtype uint16 --blocks 1024 -o data/tokens
      shardfmt pack image=images.npy label=labels.npy -o data/train
    """
    from shardfmt.cli.summary import summary
    from shardfmt.convert.options import log

    if out is None and not options["dry_run"]:
        raise click.UsageError("Missing option '-o' / '--out'.", click.get_current_context())
    notes = _Notes()
    log.addHandler(notes)
    log.setLevel(logging.INFO)
    try:
        result = (adapter("ray").pack if ray else shardfmt.pack)(sources, out or ".", progress=True, **options)
    finally:
        log.removeHandler(notes)
    has_splits = isinstance(result, dict) and not any(isinstance(value, shardfmt.Field) for value in result.values())
    for split, made in result.items() if has_splits else [("", result)]:
        folder = os.path.join(out or "", split) if split else out or "schema"
        if options["part"]:
            records = counted(made.records, "record")
            click.echo(f"{shown(folder)}: part {options['part']} waits for its commit, with {records}")
        else:
            click.echo(_schema(shown(folder), made) if options["dry_run"] else summary(folder))
        if options["overwrite"] and not options["dry_run"]:
            mention_garbage(folder)
    if notes.skipped:
        click.echo(f"warning: skipped {notes.skipped:,} in all", err=True)


def _schema(title: str, schema: Mapping[str, "shardfmt.Field"]) -> str:
    names = [printable(name) for name in schema]
    rows = [f"  {name:<{max(map(len, names))}}  {field}" for name, field in zip(names, schema.values(), strict=True)]
    return "\n".join([f"{title}: (a dry run, so nothing was written)", *rows])
