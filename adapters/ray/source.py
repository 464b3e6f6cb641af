"""A Ray Data source: each read task takes a range of records."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from ray.data import Datasource, ReadTask
from ray.data.block import BlockAccessor, BlockMetadata

import shardfmt
from shardfmt.convert.export.parquet import arrow_column
from shardfmt.convert.sources.source import size_of
from shardfmt.read.dataset import PathOrDataset
from shardfmt.storage.location import StorageOptions

_BLOCK_SIZE = 2**25
_SAMPLE = 16


class ShardDatasource(Datasource):
    """For `ray.data.read_datasource`. The arguments are `shardfmt.open`'s, and every node must reach the data set.

    Labels come as numbers, images as their files' bytes, and json as text.
    """

    def __init__(
        self,
        path: PathOrDataset,
        *,
        fields: Sequence[str] | None = None,
        verify: bool = True,
        storage_options: StorageOptions | None = None,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._dataset = dataset = shardfmt.open(path, fields=fields, verify=verify, storage_options=storage_options)
        sizes = [size_of(record) for record in dataset[:: max(1, len(dataset) // _SAMPLE)]]
        self._record_size = max(1, sum(sizes) // max(1, len(sizes)))

    def estimate_inmemory_data_size(self) -> int:
        return len(self._dataset) * self._record_size

    def get_read_tasks(self, parallelism: int, per_task_row_limit: int | None = None, *_: Any, **__: Any) -> list[Any]:
        length = len(self._dataset)
        step = max(1, _BLOCK_SIZE // self._record_size)
        count = max(1, min(parallelism, length))
        tasks = []
        for start, stop in pairwise(length * task // count for task in range(count + 1)):
            records = self._dataset[start:stop][:per_task_row_limit]
            size = len(records) * self._record_size
            facts = BlockMetadata(num_rows=len(records), size_bytes=size, exec_stats=None, input_files=None)
            tasks.append(ReadTask(partial(_blocks, records, step), facts))
        return tasks


def _blocks(records: shardfmt.Dataset, step: int) -> Iterator[Any]:
    for start in range(0, max(1, len(records)), step):
        piece = records[start : start + step]
        yield pa.table({name: _column(piece.column(name), field) for name, field in piece.schema.items()})


def _column(values: Any, field: shardfmt.Field) -> Any:
    if field.placement == "heap" or field.nullable or not len(values) or field.dtype.startswith(("bfloat", "date")):
        if isinstance(values, np.ma.MaskedArray):
            missing = np.atleast_1d(np.ma.getmaskarray(values).any(tuple(range(1, values.ndim))))
            values = [None if is_missing else value for value, is_missing in zip(values.data, missing, strict=True)]
        return arrow_column(list(values), field)
    return BlockAccessor.for_block(BlockAccessor.batch_to_block({"": values})).to_arrow().column(0)
