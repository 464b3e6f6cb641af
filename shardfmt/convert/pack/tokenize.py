"""A source whose texts or chats are replaced by their tokens."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from shardfmt.ahead import made_ahead
from shardfmt.arguments import option
from shardfmt.convert.pack.chat_tokenizer import ChatTokenizer
from shardfmt.convert.pack.text_fields import (
    INPUT_IDS,
    TextFields,
    input_values,
    is_input,
    text_fields,
    with_chat_names,
)
from shardfmt.convert.pack.token_blocks import chat_blocks
from shardfmt.convert.pack.tokenizer import Encoded, Tokenizer, flat_of
from shardfmt.convert.pack.workers import running
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.media.media_tables import SomeRows
from shardfmt.convert.sources.python.python_column import FlatColumn
from shardfmt.convert.sources.source import Chunk, Source
from shardfmt.errors import Error, UsageError, listing
from shardfmt.format.field import Field
from shardfmt.read.views.sequence_recipe import CHAT_TEMPLATE_HASH, LABELS
from shardfmt.write.heap_column import Flat

_FACTS = ("tokenizer", "tokenizer_hash", "eos", "vocab_size", CHAT_TEMPLATE_HASH)


@dataclasses.dataclass
class _Encoder:
    """What a worker runs. It gets the values of each of `chosen` in one chunk."""

    chosen: Sequence[TextFields]
    tokenizer: Tokenizer
    chat_tokenizer: ChatTokenizer | None

    def __call__(self, inputs: Sequence[list[Any]]) -> list[Encoded]:
        return [self._encode(fields, values) for fields, values in zip(self.chosen, inputs, strict=True)]

    def _encode(self, fields: TextFields, values: list[Any]) -> Encoded:
        if fields.layout and self.chat_tokenizer:
            return self.chat_tokenizer(fields.layout, values)
        return self.tokenizer.pairs(values) if len(fields.inputs) == 2 else self.tokenizer(values)


@contextmanager
def tokenized(source: Source, options: PackSettings) -> Iterator[tuple[Source, PackSettings]]:
    """The source, and the options that are left for it."""
    tokenizer = Tokenizer(str(options.tokenizer))
    eos = tokenizer.end_token() if options.eos is None else options.eos
    rest = source.chunks()
    first = next(rest, None)
    unused = [chain([first] if first else [], rest)]
    for_chats = with_chat_names(first, options)
    chosen = text_fields(source, first, for_chats)
    options = for_chats if chosen[0].layout else options
    chat_tokenizer = None
    facts = tokenizer.facts(eos)
    if first and any(fields.layout for fields in chosen):
        chat_tokenizer = ChatTokenizer(tokenizer, options, first.where(0))
        facts |= {"vocab_size": chat_tokenizer.size, CHAT_TEMPLATE_HASH: chat_tokenizer.template_hash}
    if options.blocks:
        _check_blocks(chosen, eos, options)

    def inputs(start: int) -> Iterator[tuple[Chunk, list[list[Any]]]]:
        if source.from_step and start:
            chunks: Iterable[Chunk] = source.from_step(start)
        else:
            chunks = unused.pop() if unused else source.chunks()
        for number, chunk in enumerate(chunks):
            if source.from_step or number >= start:
                values = [input_values(chunk, fields, options) for fields in chosen]
                yield chunk if source.from_step else chunk._replace(step=number), values

    def chunks(start: int = 0) -> Iterator[Chunk]:
        for chunk, results in run(inputs(start)):
            yield _with_tokens(chunk, chosen, results, options)

    kept = [] if options.blocks else _replaced(source.types, chosen, options)
    outputs = [name for fields in chosen for name in fields.outputs]
    after = _options_after(chosen, eos, options)
    with running(_Encoder(chosen, tokenizer, chat_tokenizer), options.workers) as run, ThreadPoolExecutor(1) as pool:
        made = dataclasses.replace(
            source,
            chunks=lambda: made_ahead(chunks(), pool),
            from_step=lambda start: made_ahead(chunks(start), pool),
            types={name: source.types[name] for name in kept if name not in outputs},
            names=kept if source.datasets else [],
            datasets=(),
            metadata=_without_facts(source.metadata) | facts,
        )
        if options.blocks and chat_tokenizer:
            # A block may begin in an earlier chunk, so a resumed run tokenizes from the start.
            made.chunks = lambda: made_ahead(chat_blocks(chunks(), options), pool)
            made.from_step = None
            made.count = None
            shaped = {name: dataclasses.replace(field, shape=(options.blocks,)) for name, field in after.types.items()}
            types = {name: shaped[name] for name in outputs if name in shaped}
            after = dataclasses.replace(after, blocks=None, fields=None, types=types, patterns=[])
        yield made, after


def _check_blocks(chosen: Sequence[TextFields], eos: int | None, options: PackSettings) -> None:
    outputs = [name for fields in chosen for name in fields.outputs]
    if chosen[0].layout and outputs == [INPUT_IDS, "loss_mask"]:
        if options.eos is not None:
            raise UsageError(f"A chat ends as its template says. Leave out {option('eos')}.")
    elif len(outputs) > 1:
        raise UsageError(
            f"{option('blocks')} joins the records into one stream, which would mix up {listing(outputs)}. "
            "Leave it out, and pad or pack the records when you load them."
        )
    elif eos is None:
        raise UsageError(
            f"{options.tokenizer}: its end token is unknown, and {option('blocks')} needs one between texts. "
            f"Pass its id with {option('eos')}."
        )


def _replaced(names: Iterable[str], chosen: Sequence[TextFields], options: PackSettings) -> list[str]:
    """`names`, with the tokens in the place of what they are made of."""
    replaced: list[str] = []
    for name in names:
        made = [output for fields in chosen if is_input(name, fields, options) for output in fields.outputs]
        replaced += made or [name]
    return list(dict.fromkeys(replaced))


def _options_after(chosen: Sequence[TextFields], eos: int | None, options: PackSettings) -> PackSettings:
    outputs = [name for fields in chosen for name in fields.outputs]

    def is_left(name: str) -> bool:
        return name in outputs or not any(is_input(name, fields, options) for fields in chosen)

    types = {name: field for name, field in options.types.items() if is_left(name)}
    if options.dtype:
        for fields in chosen:
            for name in fields.outputs[::2]:  # A mask or the type ids follow each field of tokens.
                types.setdefault(name, dataclasses.replace(Field.parse(options.dtype), shape=(None,)))
    rename = {old: new for old, new in options.rename.items() if is_left(old)}
    kept = options.fields and list(dict.fromkeys([*_replaced(options.fields, chosen, options), *outputs]))
    return dataclasses.replace(options, types=types, rename=rename, fields=kept, eos=eos)


def _with_tokens(
    chunk: Chunk, chosen: Sequence[TextFields], results: Sequence[Encoded], options: PackSettings
) -> Chunk:
    """The chunk with its tokens, and without the records that are to be skipped."""
    flats: dict[str, Flat] = {}
    problems: dict[int, str] = {}
    for fields, (columns, faults) in zip(chosen, results, strict=True):
        flats |= zip(fields.outputs, columns, strict=True)
        named = fields.layout.main_fields if fields.layout else fields.inputs
        for row, fault in faults.items():
            advice = f" Pass another template with {option('chat_template')}." if fault.is_of_template else ""
            problem = f"field{'s' * (len(named) > 1)} {listing(named)}: {fault.reason.rstrip('.')}.{advice}"
            problems.setdefault(row, problem)
    for row in sorted(problems):
        options.refuse(f"{chunk.where(row)}, {problems[row]}")
    if LABELS in flats:  # They are padded with -100.
        signed = np.promote_types(flats[LABELS].elements.dtype, np.int8)
        flats[LABELS] = dataclasses.replace(flats[LABELS], elements=flats[LABELS].elements.astype(signed))

    others = {} if options.blocks else chunk.columns
    if problems:
        rows = [row for row in range(chunk.length) if row not in problems]
        flats = {name: _some_of(flat, rows) for name, flat in flats.items()}
        others = {name: SomeRows(column, rows) for name, column in others.items()}
        where = chunk.where
        places = [*rows, 0]  # A chunk without records is still asked where it is.
        chunk = chunk._replace(length=len(rows), where=lambda row: where(places[row]))
    names = dict.fromkeys([*_replaced(others, chosen, options), *flats])
    return chunk._replace(columns={name: FlatColumn(flats[name]) if name in flats else others[name] for name in names})


def _some_of(flat: Flat, rows: list[int]) -> Flat:
    values = [flat.elements[flat.offsets[row] : flat.offsets[row + 1]] for row in rows]
    return flat_of(values, flat.elements.dtype, None if flat.present is None else flat.present[rows])


def _without_facts(metadata: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in metadata.items() if key not in _FACTS}


def with_named_tokenizer(splits: dict[str, Source], options: PackSettings) -> tuple[dict[str, Source], PackSettings]:
    """If a transform tokenizes and `metadata` names its tokenizer, add the hash that keeps different ones apart."""
    metadata = options.metadata or {}
    name = metadata.get("tokenizer")
    if not options.transform or options.tokenizer or not isinstance(name, str):
        return splits, options
    if "tokenizer_hash" not in metadata:
        try:
            digest = Tokenizer(name).facts(None)["tokenizer_hash"]
        except Error:  # It is no tokenizer of Hugging Face's, so its name is all that is known of it.
            digest = xxh3_128_hexdigest(name.encode())
        options = dataclasses.replace(options, metadata={**metadata, "tokenizer_hash": digest})

    def renewed(source: Source) -> Source:
        """What the input says of another tokenizer is not true of the output."""
        if source.metadata.get("tokenizer_hash") in (None, (options.metadata or {})["tokenizer_hash"]):
            return source
        return dataclasses.replace(source, metadata=_without_facts(source.metadata))

    return {split: renewed(source) for split, source in splits.items()}, options
