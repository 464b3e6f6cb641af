"""`shardfmt pack`."""

from typing import Any

import click

import shardfmt
from shardfmt.cli.info import summary
from shardfmt.errors import quote
from shardfmt.write.writer import SHARD_SIZE


def _pairs(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    for value in values:
        if "=" not in value:
            raise click.BadParameter(f"expected NAME=TYPE, found {quote(value)}.")
    return dict(value.rsplit("=", 1) for value in values)


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("-o", "--out", metavar="FOLDER", required=True, help="Where to write the data set.")
@click.option("--type", "types", metavar="NAME=TYPE", multiple=True, callback=_pairs, help="Declare a field's type.")
@click.option("--shard-size", metavar="SIZE", default=SHARD_SIZE, show_default=True, help="Size of a shard file.")
@click.option("--compress", is_flag=True, help="Compress str, bytes and json fields with zstd.")
@click.option("--append", is_flag=True, help="Add to the data set in FOLDER.")
@click.option("--overwrite", is_flag=True, help="Replace the data set in FOLDER.")
def pack(sources: tuple[str, ...], out: str, **options: Any) -> None:
    """Pack files into a data set.

    A SOURCE is an .npy, .npz or IDX file, gzipped or not. Each array becomes a field, with a record for each entry
    of its first axis. NAME=PATH names the field; files of one name follow one another.

    \b
    Examples:
      shardfmt pack train.npz -o data/train
      shardfmt pack image=images-idx3-ubyte.gz label=labels-idx1-ubyte.gz -o data/train
      shardfmt pack x=part1.npy x=part2.npy --type 'x=float32[64]' -o data/x
    """
    shardfmt.pack(sources, out, progress=True, **options)
    click.echo(summary(out))
