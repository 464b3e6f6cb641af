"""Sizes in bytes, as people write them."""

import re

from shardfmt.errors import UsageError

SHARD_SIZE = "256MiB"

_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.IGNORECASE | re.ASCII)


def parse_size(size: int | str, option: str) -> int:
    """Bytes from a number, or from text such as `256MiB` or `1.5GB`."""
    count = 0
    if match := _SIZE.fullmatch(str(size).strip()):
        number, prefix, binary = match.groups()
        count = int(float(number) * (1024 if binary else 1000) ** " kmgt".index((prefix or " ").lower()))
    if count < 1:
        raise UsageError(f'{option} is a positive number of bytes or a size such as "256MiB", found {size!r}.')
    return count


def format_size(count: int) -> str:
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if count >= 1024**power:
            return f"{count / 1024**power:.1f} {unit}"
    return f"{count} B"
