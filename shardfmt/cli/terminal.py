"""Parsing, wording and printing that several commands share."""

import click

from shardfmt.errors import printable


def say(*lines: str, err: bool = False) -> None:
    """Print lines with their control characters escaped, because names from any file may be in them."""
    click.echo("\n".join(map(printable, lines)), err=err)


def field_names(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    """The value of `--fields`: names with commas between them, or the flag once for each."""
    return (values[0].split(",") if len(values) == 1 else list(values)) or None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"
