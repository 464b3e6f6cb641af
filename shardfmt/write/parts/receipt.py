"""The proof that a part is finished."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from shardfmt.format.index import Index


@dataclass(frozen=True)
class Receipt:
    """Identifies one finished part. Pickle it, and hand it to `shardfmt.commit`."""

    job: str
    part: int
    _data: bytes = field(repr=False)

    @property
    def records(self) -> int:
        return self._index.records

    @cached_property
    def _index(self) -> Index:
        return Index.decode(self._data, f"the receipt for part {self.part}")


def index_of(receipt: Receipt) -> bytes:
    return receipt._data


def terms_of(receipt: Receipt) -> dict[str, Any] | None:
    """What `pack` was asked to do, if it wrote the part."""
    terms: dict[str, Any] | None = receipt._index.metadata["terms"]
    return terms
