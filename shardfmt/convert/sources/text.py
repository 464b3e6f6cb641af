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

from shardfmt.convert.files import opened
from shardfmt.convert.limits import MAX_LINE, ShortLines
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.python_column import value_columns
from shardfmt.convert.sources.source import Chunk, Source, counting, in_groups, transposed
from shardfmt.errors import InputError, quote
from shardfmt.options import is_in_command, option
from shardfmt.storage.location import Location

_BLOCK = 2**20
_NUMBER = re.compile(r" *[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)? *")
_WITH_MARK = ("utf-8-sig", "utf-16", "utf-32")
# chardet mistakes some Western words, such as "niño" or "£3", for other alphabets. This matches lone accents and signs.
_WESTERN = re.compile(
    r"(?s)(?!.*?([^\0-\x7f]{4}|(?<![^\0-@])[À-ÿ]{2,}(?![^\0-@])))"
    r"[\0-\x7fÀ-ÏÑ-ÜßŒœà-ïñ-üÿ€£¥¢©®°±²µ·«»¿¡ºª§½¼×™…•–—‘’‚“”„\xa0]*"
)


@contextmanager
def open_text(path: Location, options: PackSettings, is_lines: bool = True) -> Iterator[IO[str]]:
    """The text without its byte-order mark, and with every kind of line end as a newline.

    With `is_lines`, the caller reads whole lines, so their length is limited.
    """
    with opened(path) as file:
        stream = io.BufferedReader(ShortLines(file, path), _BLOCK) if is_lines else file
        encoding = _encoding(stream, path, options, None if is_lines else MAX_LINE // _BLOCK)
        stream.seek(0)
        text = io.TextIOWrapper(stream, "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding)
        try:
            yield text
        except UnicodeDecodeError as error:
            near = quote(error.object[max(0, error.start - 30) : error.end + 30].decode(error.encoding, "replace"))
            raise InputError(f"{path}: the text is not {encoding} near {near}. Pass {option('encoding')}.") from None
        except UnicodeError as error:
            raise InputError(f"{path}: the text is not all {encoding} ({error}). Pass {option('encoding')}.") from None
        finally:
            text.detach()


def _encoding(stream: IO[bytes], path: Location, options: PackSettings, blocks: int | None) -> str:
    """A byte-order mark comes first, then the user's choice, then a guess from where the text stops being ASCII.

    That place is looked for in the first `blocks`, or in all.
    """
    sample, lines = stream.read(4096), []
    if sample.count(0) <= len(sample) // 16 and not sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        stream.seek(0)
        block = next(filterfalse(bytes.isascii, islice(iter(lambda: stream.read(_BLOCK), b""), blocks)), b"")
        if len(rest := stream.readline(_BLOCK) if block else b"") == _BLOCK:  # Its last character may be cut in two.
            rest = rest[:-4] + re.sub(rb"[\xc0-\xff][\x80-\xbf]*\Z", b"", rest[-4:])
        lines = list(filterfalse(bytes.isascii, (block + rest).splitlines()))
        sample = b"\n".join(lines)
    found = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True)["encoding"]
    encoding = codecs.lookup(found or "utf-8").name
    if encoding in _WITH_MARK or options.encoding:
        return encoding if encoding in _WITH_MARK else str(options.encoding)
    # A UTF-8 file with a stray byte must fail at that byte. Only GBK is often valid UTF-8 by chance.
    is_utf8 = any if encoding != "gb18030" else all
    if not lines or is_utf8(line.decode(errors="ignore").encode() == line for line in lines):
        return encoding if encoding.startswith(("utf-16", "utf-32")) and not lines else "utf-8"
    encoding = "cp1252" if _WESTERN.fullmatch(sample.decode("cp1252", "replace")) else encoding
    options.note(f"{path}: it is not UTF-8, and was read as {encoding}. If that is wrong, pass {option('encoding')}.")
    return encoding


def read(paths: list[Location], options: PackSettings) -> Source:
    def records(path: Location, text: IO[str]) -> Iterator[tuple[int, Any, int]]:
        if not options.format:
            _note_if_table(path, [line.strip() for line in islice(text, 100) if line.strip()], options)
            text.seek(0)
        return ((number, {"text": line}, len(line)) for number, line in lines_of(text, path, options))

    return Source(lambda: text_chunks(paths, options, records))


def _note_if_table(path: Location, lines: list[str], options: PackSettings) -> None:
    """Every line has as many cells as the first, and tabs separate them or one column has only numbers."""
    for delimiter in ("\t", "::", ",", ";", "|", " "):
        rows = [line.split(None if delimiter == " " else delimiter) for line in lines]
        if len(rows) < 2 or len(set(map(len, rows))) > 1 or len(rows[0]) < 2:
            continue
        numeric = [all(map(_NUMBER.fullmatch, column)) for column in zip(*rows[len(rows) > 2 :], strict=True)]
        if delimiter == "\t" or sum(numeric) > (len(numeric) // 2 if delimiter == " " else 0):
            shown = {"\t": "tab", " ": "' '" if is_in_command() else " "}.get(delimiter, delimiter)
            options.note(
                f"{path}: it looks like a table of {len(numeric):,} columns, but each line is packed as one text. "
                f"Pass {option('delimiter', shown)} to read the columns, or {option('format', 'text')}.",
                about="text as a table",
            )
            return


def lines_of(text: IO[str], path: Location, options: PackSettings) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, with its number."""
    blank = 0
    for number, line in enumerate(text, 1):
        line = line.removesuffix("\n").removeprefix("\ufeff")  # Joined files have marks in the middle.
        if line.strip(" \t\x1a"):
            yield number, line
        else:
            blank += 1
    if blank:
        options.note(f"{path}: skipped {blank:,} blank lines", logging.INFO)


def text_chunks(
    paths: list[Location],
    options: PackSettings,
    parse: Callable[[Location, IO[str]], Iterator[tuple[int, Any, int]]],
    is_lines: Callable[[Location], bool] = lambda _: True,
) -> Iterator[Chunk]:
    """`parse` gives each record of a file, after the line where it starts and before its length in characters."""
    for path in paths:
        with open_text(path, options, is_lines(path)) as text:
            is_empty = True
            for group in in_groups(((number, record), 4 * size) for number, record, size in parse(path, text)):
                numbers, rows = zip(*group, strict=True)
                is_empty = False
                yield Chunk(value_columns(transposed(rows)), len(rows), counting(f"{path}: line", numbers), path.parent)
        if is_empty and len(paths) > 1:
            options.note(f"{path}: the file holds no record")
