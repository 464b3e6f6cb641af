"""Text files: opening one in the encoding that it was saved in, and reading a record from each line."""

import codecs
import io
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import filterfalse, islice
from typing import IO, Any

import chardet

from shardfmt.arguments import is_in_command, option
from shardfmt.convert.input_files import opened
from shardfmt.convert.limits import MAX_LINE, ShortLines
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.python.python_column import value_columns
from shardfmt.convert.sources.source import Chunk, RowNumbers, Source, in_groups, transposed
from shardfmt.errors import InputError, quote
from shardfmt.storage.location import Location

_BLOCK = 2**20
_NUMBER = re.compile(r" *[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)? *")
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


@contextmanager
def open_text(
    path: Location, options: PackSettings, is_lines: bool = True, keeps_returns: bool = False
) -> Iterator[IO[str]]:
    """The text without its byte-order mark, and with every kind of line end as a newline.

    With `is_lines`, the caller reads whole lines, so their length is limited. With `keeps_returns`, a file that has
    newlines keeps its carriage returns.
    """
    with opened(path) as file:
        stream = io.BufferedReader(ShortLines(file, path), _BLOCK) if is_lines else file
        newline = "\n" if keeps_returns and b"\n" in stream.read(_BLOCK) else None
        stream.seek(0)
        encoding = _encoding(stream, path, options, None if is_lines else MAX_LINE // _BLOCK)
        stream.seek(0)
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        text = io.TextIOWrapper(stream, "utf-8-sig" if is_utf8 else encoding, newline=newline)
        try:
            yield text
        except UnicodeDecodeError as error:
            near = quote(error.object[max(0, error.start - 30) : error.end + 30].decode(error.encoding, "replace"))
            raise InputError(f"{path}: the text is not {encoding} near {near}. Pass {option('encoding')}.") from None
        except UnicodeError as error:
            raise InputError(f"{path}: the text is not all {encoding} ({error}). Pass {option('encoding')}.") from None
        finally:
            text.detach()


def _encoding(stream: IO[bytes], path: Location, options: PackSettings, most_blocks: int | None) -> str:
    """A byte-order mark comes first, then the user's choice, then UTF-8, then chardet's guess."""
    sample = stream.read(4096)
    has_mark = sample.startswith(_BYTE_ORDER_MARKS)
    if options.encoding and not has_mark:
        return str(options.encoding)
    is_wide = sample.count(0) > len(sample) // 8  # UTF-16 or UTF-32.
    if not has_mark and not is_wide:
        stream.seek(0)
        lines = _first_lines_beyond_ascii(stream, most_blocks)
        if not lines or _is_utf8(lines[0]):
            return "utf-8"
        sample = b"\n".join(lines)
    guess = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True)["encoding"]
    encoding = codecs.lookup(guess or "utf-8").name
    if not encoding.startswith("utf"):
        options.note(
            f"{path}: it is not UTF-8, and was read as {encoding}. If that is wrong, pass {option('encoding')}.",
            about=f"read as {encoding}",
        )
    return encoding


def _first_lines_beyond_ascii(stream: IO[bytes], most_blocks: int | None) -> list[bytes]:
    """Only these say anything about the encoding, and they may come late."""
    blocks = islice(iter(lambda: stream.read(_BLOCK), b""), most_blocks)
    block = next(filterfalse(bytes.isascii, blocks), b"")
    return list(filterfalse(bytes.isascii, (block + stream.readline(_BLOCK)).splitlines(keepends=True)))


def _is_utf8(line: bytes) -> bool:
    try:
        codecs.utf_8_decode(line, "strict", len(line) < _BLOCK)  # A longer line may be cut inside a character.
    except UnicodeDecodeError:
        return False
    return True


def read(paths: list[Location], options: PackSettings) -> Source:
    def records(path: Location) -> Iterator[tuple[int, Any, int]]:
        with open_text(path, options, keeps_returns=True) as text:
            if not options.format:
                _refuse_table(path, [line.strip() for line in islice(text, 100) if line.strip()])
                text.seek(0)
            for number, line in lines_of(text, path, options):
                yield number, {"text": line}, len(line)

    return Source(lambda: text_chunks(paths, options, records))


def whole_text(path: Location, options: PackSettings) -> str:
    """A file as one document, with its line breaks."""
    with open_text(path, options, is_lines=False, keeps_returns=True) as text:
        document = read_limited(text, path)
    return document.replace("\r\n", "\n")


def read_limited(text: IO[str], path: Location) -> str:
    pieces = list(islice(iter(lambda: text.read(_BLOCK), ""), MAX_LINE // _BLOCK + 1))
    if sum(map(len, pieces)) > MAX_LINE:
        raise InputError(f"{path}: it is one document, of more than the limit of {MAX_LINE:,} characters. Divide it.")
    return "".join(pieces)


def _refuse_table(path: Location, lines: list[str]) -> None:
    """Every line has as many cells as the first, and tabs separate them or one column has only numbers."""
    for delimiter in ("\t", "::", ",", ";", "|", " "):
        rows = [line.split(None if delimiter == " " else delimiter) for line in lines]
        if len(rows) < 2 or len(set(map(len, rows))) > 1 or len(rows[0]) < 2:
            continue
        numeric = [all(map(_NUMBER.fullmatch, column)) for column in zip(*rows[len(rows) > 2 :], strict=True)]
        if delimiter == "\t" or sum(numeric) > (len(numeric) // 2 if delimiter == " " else 0):
            shown = delimiter
            if is_in_command():
                shown = "tab" if delimiter == "\t" else f"'{delimiter}'"
            raise InputError(
                f"{path}: it looks like a table of {len(numeric):,} columns. Pass {option('delimiter', shown)} to read "
                f"the columns, or {option('format', 'text')} to pack each line as one text."
            )


def lines_of(text: IO[str], path: Location, options: PackSettings) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, with its number."""
    blank = 0
    for number, line in enumerate(text, 1):
        line = line.rstrip("\r\n").removeprefix("\ufeff")  # Joined files have marks in the middle.
        if line.strip(" \t\x1a"):
            yield number, line
        else:
            blank += 1
    if blank:
        options.note(f"{path}: skipped {blank:,} blank lines", logging.INFO)


def text_chunks(
    paths: list[Location], options: PackSettings, records: Callable[[Location], Iterator[tuple[int, Any, int]]]
) -> Iterator[Chunk]:
    """`records` gives each record of a file, after the line where it starts and before its length in characters."""
    for path in paths:
        is_empty = True
        for group in in_groups(((number, record), 4 * size) for number, record, size in records(path)):
            numbers, rows = zip(*group, strict=True)
            is_empty = False
            yield Chunk(value_columns(transposed(rows)), len(rows), RowNumbers(f"{path}: line", numbers), path.parent)
        if is_empty and len(paths) > 1:
            options.note(f"{path}: skipped, because it holds no record")
