"""The column `__source__` of a `concat` with named parts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from shardfmt.read.columns import Column, Columns
from shardfmt.read.views.derived import Derived
from shardfmt.read.views.view import View
from shardfmt.storage.shards import Numbers

SOURCE = "__source__"


class SourceColumn(Derived):
    """Each record's label is the number of its part. Nothing is stored for a record."""

    def __init__(self, named: Mapping[str, View]) -> None:
        self.named, self.bounds = named, np.cumsum([0, *map(len, named.values())], dtype=np.int64)
        self.fingerprint = xxh3_64_hexdigest(ascii([list(named), self.bounds.tolist()]).encode())
        super().__init__((), int(self.bounds[-1]))

    def __repr__(self) -> str:
        return f"names {list(self.named)}"

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        return {name: Column(self.bounds[1:].searchsorted(numbers, "right"), None) for name in names}

    def record(self, number: int, names: Sequence[str], verify: bool) -> dict[str, Any]:
        return dict.fromkeys(names, int(self.bounds[1:].searchsorted(number, "right")))
