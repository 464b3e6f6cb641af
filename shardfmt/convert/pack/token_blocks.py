"""Joining documents into one stream of tokens, for `blocks`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.arguments import option
from shardfmt.arrays import enumerate_runs
from shardfmt.convert.pack.converter import InputBatch
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.python.python_column import value_columns
from shardfmt.convert.sources.source import Chunk, RowNumbers
from shardfmt.errors import InputError, quote
from shardfmt.format.field import Field
from shardfmt.write.heap_column import Flat
from shardfmt.write.numbers import Misfit, check_cast


class BlockCutter:
    """Cuts the stream into blocks of the type `field`, and leaves out the first `done` of them."""

    def __init__(
        self, name: str, field: Field, options: PackSettings, in_pieces: bool, position: int, done: int
    ) -> None:
        assert options.blocks
        self.position = position  # The tokens that came before the next batch.
        self._name = name
        self._field = field
        self._options = options
        self._in_pieces = in_pieces
        self._size = options.blocks
        self._tokens_done = done * options.blocks
        self._leftover = np.empty(0, field.numpy_dtype)

    @property
    def held_back(self) -> int:
        """The tokens that do not fill a block yet."""
        return len(self._leftover)

    def cut(self, batch: InputBatch) -> InputBatch:
        new_tokens = _joined(batch, self._name, self._field, self._options, self._in_pieces)
        first = max(0, self._tokens_done - self.position)
        self.position += len(new_tokens)
        tokens = np.concatenate([self._leftover, new_tokens[first:]])
        count = len(tokens) // self._size
        self._leftover = tokens[count * self._size :]
        blocks = tokens[: count * self._size].reshape(count, self._size)
        return InputBatch({self._name: blocks}, range(count), batch.where)


def chat_blocks(chunks: Iterable[Chunk], options: PackSettings) -> Iterator[Chunk]:
    """Chunks of tokens and masks, joined and cut.

    A chat has end tokens inside it, so none can mark its end. `position_ids` does: it counts from 0 in each chat.
    """
    size = options.blocks
    assert size
    leftovers: dict[str, NDArray[Any]] = {}
    done = 0
    for chunk in chunks:
        flats = {name: column.values(Field("int64", (None,))) for name, column in chunk.columns.items()}
        streams = {name: flat.joined for name, flat in flats.items()}
        lengths = np.diff(next(iter(flats.values())).offsets)
        streams["position_ids"] = enumerate_runs(lengths).index_in_run.astype(np.int32)
        streams = {name: np.concatenate([leftovers.get(name, new[:0]), new]) for name, new in streams.items()}
        count = len(streams["position_ids"]) // size
        leftovers = {name: stream[count * size :] for name, stream in streams.items()}
        blocks = {name: stream[: count * size].reshape(count, size) for name, stream in streams.items()}
        yield Chunk(value_columns(blocks), count, RowNumbers("block", range(done, done + count + 1)))
        done += count
    left_out = len(leftovers.get("position_ids", ()))
    if left_out:
        options.note(f"left out the last {left_out:,} tokens, which do not fill a block of {size:,}")


def _joined(batch: InputBatch, name: str, field: Field, options: PackSettings, in_pieces: bool) -> NDArray[Any]:
    """The tokens of the documents in column `name`, joined, with `eos` after each."""
    dtype = field.numpy_dtype
    values = batch.columns[name]
    end = _narrow(np.array([] if options.eos is None else [options.eos]), dtype, option("eos"))
    if isinstance(values, Flat) and values.present is None:
        with suppress(InputError):  # The loop below names the document.
            tokens = _narrow(values.joined, dtype, "")
            ends = values.offsets[1:] - values.offsets[0]
            if len(end) and options.tokenizer and len(tokens):  # Some tokenizers end each text themselves.
                ends = ends[(np.diff(values.offsets) == 0) | (tokens[ends - 1] != end[0])]
            return np.insert(tokens, ends, end[0]) if len(end) else tokens
    parts = [np.empty(0, dtype)]
    for row, document in zip(batch.rows, values, strict=True):
        if document is not None:
            parts.append(_narrow(np.asarray(document), dtype, f"{batch.where(row)}, field {quote(name)}"))
        is_ended = options.tokenizer and np.array_equal(parts[-1][-1:], end) and len(parts[-1])
        if (document is None) == in_pieces and not is_ended:
            parts.append(end)
    return np.concatenate(parts)


def _narrow(tokens: NDArray[Any], dtype: np.dtype[Any], where: str) -> NDArray[Any]:
    try:
        check_cast(tokens, dtype)
    except Misfit as misfit:
        raise InputError(f"{where}: as {dtype}, {misfit}. Pass a wider {option('dtype')}.") from None
    return tokens.astype(dtype, copy=False)
