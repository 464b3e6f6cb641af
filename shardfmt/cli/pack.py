"""`shardfmt pack`."""

import logging
from collections.abc import Mapping
from typing import Any

import click

import shardfmt
from shardfmt.arguments import choices_of, flag_of, options_of
from shardfmt.cli.adapter import adapter
from shardfmt.cli.gc import mention_garbage
from shardfmt.cli.terminal import counted, field_names, say
from shardfmt.convert.pack_options import AllPackOptions
from shardfmt.errors import printable, quote
from shardfmt.storage.location import joined, shown


class _Notes(logging.Handler):
    """Prints each note on a line of its own, and counts the skipped records."""

    skipped = 0

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        is_skip = getattr(record, "is_skip", False)
        self.skipped += is_skip
        say(message if is_skip else f"{'warning' if record.levelno > logging.INFO else 'note'}: {message}", err=True)


def _pairs(_: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    for value in values:
        if "=" not in value:
            raise click.BadParameter(f"expected {parameter.metavar}, found {quote(value)}.")
    return dict(value.rsplit("=", 1) for value in values)


def _with_options(function: Any) -> Any:
    """Add a flag for each option of `shardfmt.pack` that has one."""
    repeated = {"types": _pairs, "rename": _pairs, "fields": field_names, "missing": None, "text": None}
    for name, (default, help, metavar) in reversed(options_of(AllPackOptions).items()):
        if metavar is None:
            continue
        kind: dict[str, Any] = {"default": default, "show_default": True, "type": int if metavar == "N" else str}
        if name in repeated:
            kind = {"multiple": True, "callback": repeated[name]}
        elif name == "exif":  # Its default is neither of the two.
            function = click.option("--exif/--no-exif", default=None, help=help)(function)
            continue
        elif type(default) is bool:
            # Not `flag_value`: click 8.3.1 takes `default=True` to mean that the flag was given.
            kind = {"is_flag": True, "callback": lambda _, __, given, default=default: given != default}
        elif choices := choices_of(AllPackOptions, name):
            kind["type"] = click.Choice(choices)
            help = f"{help} One of {', '.join(choices)}."
        function = click.option(flag_of(name), name, metavar=metavar or None, help=help, **kind)(function)
    return function


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("-o", "--out", metavar="FOLDER", help="Where to write the data set.")
@_with_options
@click.option("--ray", is_flag=True, help="Spread the work over a Ray cluster.")
def pack(sources: tuple[str, ...], out: str | None, ray: bool, **options: Any) -> None:
    """Pack files into a data set.

    A SOURCE is a folder, zip or tar of media files, a data set, or files of one format: CSV, TSV, spreadsheets,
    ARFF, JSON Lines, JSON, COCO, YOLO, Parquet, Arrow, TFRecord, WebDataset tar, text, tokens, .npy, .npz, HDF5 or
    IDX, compressed or not. It may be a folder of such files, a glob or a brace pattern. NAME=PATH names the field of
    an array, or of a folder whose files are paired by name.

    \b
    Examples:
      shardfmt pack photos/ -o data/photos
      shardfmt pack data/photos --shuffle -o data/shuffled
      shardfmt pack labels.csv --type file=image --type breed=label --root photos/ -o data/dogs
      shardfmt pack instances.json --root train2017/ -o data/coco
      shardfmt pack kinetics/ --resize 256 -o data/clips
      shardfmt pack data.yaml -o data/yolo
      shardfmt pack image=photos/ mask=labels/ -o data/scenes
      shardfmt pack 'train-*.tfrecord' --type 'image=uint8[32,32,3]' -o data/train
      shardfmt pack corpus.bin --dtype uint16 --blocks 1024 -o data/tokens
      shardfmt pack 'c4/*.jsonl.zst' --tokenizer gpt2 -o data/c4
      shardfmt pack chats.jsonl --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct -o data/chats
      shardfmt pack image=images.npy label=labels.npy -o data/train
      shardfmt pack 'volumes/*.npy' --per-file -o data/ct
    """
    from shardfmt.cli.summary import seeking_costs, summary
    from shardfmt.convert.settings import log

    if out is None and not options["dry_run"]:
        raise click.UsageError("Missing option '-o' / '--out'.", click.get_current_context())
    notes = _Notes()
    log.addHandler(notes)
    level = log.level
    log.setLevel(logging.INFO)
    try:
        result = (adapter("ray").pack if ray else shardfmt.pack)(sources, out or ".", progress=True, **options)
    finally:
        log.removeHandler(notes)
        log.setLevel(level)
    has_splits = isinstance(result, dict) and not any(isinstance(value, shardfmt.Field) for value in result.values())
    for split, made in result.items() if has_splits else [("", result)]:
        folder = joined(out or "", split) if split else out or "schema"
        if options["part"]:
            records = counted(made.records, "record")
            say(f"{shown(folder)}: part {options['part']} waits for its commit, with {records}")
        else:
            say(*_schema(shown(folder), made) if options["dry_run"] else [*summary(folder), *seeking_costs(made)])
        if options["overwrite"] and not options["dry_run"]:
            mention_garbage(folder)
    if notes.skipped:
        say(f"warning: skipped {notes.skipped:,} in all", err=True)


def _schema(title: str, schema: Mapping[str, "shardfmt.Field"]) -> list[str]:
    names = [printable(name) for name in schema]
    rows = [f"  {name:<{max(map(len, names))}}  {field}" for name, field in zip(names, schema.values(), strict=True)]
    return [f"{title}: (a dry run, so nothing was written)", *rows]
