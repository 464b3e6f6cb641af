"""shardfmt's own data sets as input."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.convert.description import description
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.python.python_column import record_chunks, value_columns
from shardfmt.convert.sources.source import Chunk, RowNumbers, Source
from shardfmt.read.dataset import Dataset, concat, open, reader_of
from shardfmt.write.copying import with_missing


def read(parts: list[Dataset], options: PackSettings) -> Source:
    """One after another. Labels keep their names: classes that the first lacks are added after its own."""
    if options.fields and all(part.schema.keys() >= set(options.named()) for part in parts):
        parts = [open(part, fields=list(dict.fromkeys(options.named()))) for part in parts]
    lists = [description(part)["classes"] for part in parts]
    are_named = all(names for classes in lists for names in classes.values())
    whole = concat([part[:0] for part in parts] if are_named else parts) if len(parts) > 1 else parts[0]
    classes = {name: list(dict.fromkeys(n for each in lists for n in each[name])) for name in lists[0]}

    def new_numbers(own: Mapping[str, list[str]]) -> dict[str, NDArray[np.int64]]:
        """For each label field whose numbers change in this part, the new number of each old one."""
        tables = {}
        for name, names in own.items():
            if classes[name][: len(names)] != names:
                numbers = {label: number for number, label in enumerate(classes[name])}
                tables[name] = np.array([numbers[label] for label in names], np.int64)
        return tables

    def records() -> Iterator[dict[str, Any]]:
        for part, own in zip(parts, lists, strict=True):
            tables = new_numbers(own)
            for record in part:
                yield record | {name: table[record[name]] for name, table in tables.items() if record[name] is not None}

    def chunks() -> Iterator[Chunk]:
        # A transform's batches must not be as small as the first few that a reader makes.
        if options.transform or any(map(new_numbers, lists)):
            yield from record_chunks(records())
            return
        done = 0
        for part in parts:
            for numbers, columns in reader_of(part).batches():
                values = value_columns({name: with_missing(column) for name, column in columns.items()})
                yield Chunk(values, len(numbers), RowNumbers("record", range(done, done + len(numbers))))
                done += len(numbers)

    source = Source(chunks, whole.schema, classes, whole.metadata, sum(map(len, parts)))
    source.checked = True
    source.datasets = parts
    return source
