"""A Ray Data sink: each write task packs a part, and the driver commits them."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from ray.data import Datasink
from ray.data.block import Block, BlockAccessor
from ray.data.datasource import WriteResult

import shardfmt
from shardfmt.convert.export.parquet import arrow_column
from shardfmt.convert.settings import log
from shardfmt.storage.factory import folder_at
from shardfmt.storage.location import Path, StorageOptions
from shardfmt.storage.size import SHARD_SIZE
from shardfmt.write.commit import check_mode, starting_point
from shardfmt.write.parts.job import Parts
from shardfmt.write.writer import Types, parse_types


class ShardDatasink(Datasink[shardfmt.Receipt]):
    """For `dataset.write_datasink`. The records appear all at once, and those of a retried task only once.

    `mode` is as for `shardfmt.Writer`, and the options after it as for `shardfmt.pack`. Every node must reach `path`.
    A shard holds records of one task: `min_rows_per_write` gives each task more.
    """

    def __init__(
        self,
        path: Path,
        *,
        mode: str = "create",
        types: Types | None = None,
        classes: Mapping[str, Sequence[str]] | None = None,
        metadata: Mapping[str, Any] | None = None,
        shard_size: int | str = SHARD_SIZE,
        compress: bool = False,
        min_rows_per_write: int | None = None,
        single_writer: bool = False,
        storage_options: StorageOptions | None = None,
    ) -> None:
        check_mode(mode)
        self._target = folder_at(path, storage_options)
        self._mode = mode
        self._min_rows = min_rows_per_write
        self._path = path if self._target.is_remote else self._target.root
        self._storage_options = storage_options
        self._single_writer = single_writer
        starting_point(self._target, mode, single_writer)  # Refuse now, and not after all the work.
        self._job = uuid.uuid4().hex
        self._options: dict[str, Any] = {
            "types": parse_types(types or {}),
            "classes": classes,
            "metadata": metadata,
            "shard_size": shard_size,
            "compress": compress,
            "storage_options": storage_options,
            "single_writer": single_writer,
            "append": mode == "append",
        }

    @property
    def min_rows_per_write(self) -> int | None:
        return self._min_rows

    def write(self, blocks: Iterable[Block], ctx: Any) -> shardfmt.Receipt:
        accessors = [accessor for accessor in map(BlockAccessor.for_block, blocks) if accessor.num_rows()]
        if not accessors:
            return self._pack([], ctx.task_idx)
        table = pa.concat_tables(map(_table, accessors), promote_options="permissive")
        return self._pack(table, ctx.task_idx)

    def on_write_complete(self, write_result: WriteResult[shardfmt.Receipt]) -> None:
        receipts = write_result.write_returns or [self._pack([], 0)]
        shardfmt.commit(
            self._path,
            receipts,
            mode=self._mode,
            single_writer=self._single_writer,
            storage_options=self._storage_options,
        )
        self._job = uuid.uuid4().hex  # Another write through this sink is another job.

    def on_write_failed(self, error: Exception) -> None:
        folder = self._target.where(Parts(self._path, self._job).name)
        log.warning("Nothing was committed. The finished parts are in %s, which may be deleted.", folder)

    def _pack(self, source: Any, part: int) -> shardfmt.Receipt:
        receipt: shardfmt.Receipt = shardfmt.pack(source, self._path, job=self._job, part=part, **self._options)
        return receipt


def _table(block: BlockAccessor) -> Any:
    """The block with Ray's own tensor types as Arrow's nested lists, which keep their shapes."""
    table = block.to_arrow()
    for place, column in enumerate(table.schema):
        if getattr(column.type, "extension_name", "").startswith("ray.data.arrow_"):
            values: list[Any] = list(block.to_numpy(column.name))
            if not all(isinstance(value, np.ndarray) for value in values):
                raise shardfmt.SchemaError(
                    f'Column "{column.name}" holds pickled Python objects. Map it to numbers, arrays, text or bytes.'
                )
            field = shardfmt.Field(values[0].dtype.name, (None,) * values[0].ndim)
            table = table.set_column(place, column.name, arrow_column(values, field))
    return table
