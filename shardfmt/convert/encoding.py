"""Opening text in the encoding that it was saved in."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from shardfmt.convert.files import opened
from shardfmt.convert.options import Options
from shardfmt.errors import InputError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_WESTERN = re.compile(r"[\0-\x7fÀ-ÏÑ-ÜßŒœà-ïñ-üÿ€£¥¢©®°±²µ·«»¿¡ºª§½¼×™…•–—‘’‚“”„\xa0]*")


@contextmanager
def open_text(path: str, options: Options) -> Iterator[IO[str]]:
    """The text without its byte-order mark, and with every kind of line end as a newline."""
    with opened(path) as stream:
        encoding = _detect(stream, path, options)
        stream.seek(0)
        text = io.TextIOWrapper(stream, "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding)
        try:
            yield text
        except UnicodeError as error:
            raise InputError(f"{path}: the text is not all {encoding} ({error}). Pass --encoding.") from None
        finally:
            text.detach()


def _detect(stream: IO[bytes], path: str, options: Options) -> str:
    head = stream.read(4096)
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    if options.encoding:
        return options.encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 16 + 4 * min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    stream.seek(0)
    is_unicode = False
    while block := stream.read(2**20) + stream.readline():
        if block.isascii():
            continue
        try:
            block.decode()
            is_unicode = True
        except UnicodeDecodeError as error:
            lines = [line for line in block.splitlines() if not line.isascii()]
            legacy = None if is_unicode else _legacy(b"\n".join(lines))
            # Short runs of GBK pass for UTF-8 by chance. Windows-1252 hardly ever does.
            is_unicode |= legacy != "gb18030" and any(line.decode(errors="ignore").encode() == line for line in lines)
            if legacy and not is_unicode:
                options.note(f"{path}: read as {legacy}, for it is not UTF-8. If that is wrong, pass --encoding.")
                return legacy
            number = _line_at(stream, stream.tell() - len(block) + error.start)
            cause = "though others seem to be. Mend it, or pass --encoding" if is_unicode else "so pass --encoding"
            raise InputError(f"{path}: line {number:,} is not UTF-8, {cause} (gbk, cp1252, shift_jis, ...).") from None
    return "utf-8"


def _line_at(stream: IO[bytes], offset: int) -> int:
    stream.seek(0)
    return 1 + sum(stream.read(min(2**20, offset - start)).count(b"\n") for start in range(0, offset, 2**20))


def _legacy(sample: bytes) -> str | None:
    """GBK or Windows-1252, if the sample reads as everyday text in just one of them."""
    chinese = sample.decode("gb18030", "replace")
    pairs = [c.encode("gb18030") for c in chinese[: 2**16] if not c.isascii()]
    common = [pair[0] for pair in pairs if pair[1] > 0xA0 and (0xB0 <= pair[0] <= 0xD7 or pair[0] in (0xA1, 0xA3))]
    # Korean text reads as common characters too, but only as those of the first rows.
    is_chinese = "\ufffd" not in chinese and len(common) >= 0.8 * len(pairs) and max(common, default=0) > 0xC8
    western = sample.decode("cp1252", "replace")
    is_western = _WESTERN.fullmatch(western) and not re.search(
        r"[^\0-\x7f]{4}|(?<![^\0-@])[À-ÿ]{2,}(?![^\0-@])", western
    )
    return None if is_chinese == bool(is_western) else "gb18030" if is_chinese else "cp1252"
