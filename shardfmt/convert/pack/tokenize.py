"""A source whose text is replaced by `input_ids`, from a Hugging Face tokenizer."""

import dataclasses
import functools
import json
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from shardfmt.ahead import one_ahead
from shardfmt.arguments import option
from shardfmt.convert.pack.workers import running
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.python.python_column import FlatColumn
from shardfmt.convert.sources.source import Chunk, Source
from shardfmt.errors import InputError, NotFoundError, UsageError, needs_extra, quote
from shardfmt.format.field import Field
from shardfmt.storage.location import is_url, shown
from shardfmt.write.heap_column import Flat

OUTPUT = "input_ids"

_END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "[SEP]")
_IDENTIFIER = re.compile(r"(^|[_.])(u?u?id|key|url|path|file_?name)_*$", re.IGNORECASE)


class Tokenizer:
    """It pickles as the text of its `tokenizer.json`. It neither pads nor truncates, whatever that file says."""

    def __init__(self, name: str) -> None:
        if is_url(name):
            raise UsageError(
                f"{option('tokenizer', shown(name))}: a tokenizer is a local file or folder, or a name on the "
                "Hugging Face Hub, and not a URL. Download its tokenizer.json."
            )
        self._name = name
        self._commit: str | None = None
        try:
            self._text = self._file("tokenizer.json")
        except OSError as error:
            raise NotFoundError(
                f"{option('tokenizer', name)}: there is no such file, and no tokenizer.json of that name could be "
                f"fetched from the Hugging Face Hub ({str(error).strip().splitlines()[0]})"
            ) from error
        self._vocabulary: dict[str, int] = self._compiled.get_vocab()
        self.size = max(self._vocabulary.values(), default=0) + 1
        self.dtype = np.min_scalar_type(self.size - 1)

    def _file(self, name: str) -> str:
        path = os.path.expanduser(self._name)
        if os.path.isfile(path):
            path = path if name == "tokenizer.json" else os.path.join(os.path.dirname(path), name)
        elif os.path.isdir(path) or path.endswith(".json"):
            path = os.path.join(path, name) if os.path.isdir(path) else path
        else:
            with needs_extra("tokenizer", "A tokenizer"):
                from huggingface_hub import hf_hub_download
            try:
                # The files beside it come from the same commit, which needs no request once they are cached.
                path = hf_hub_download(self._name, name, revision=self._commit)
                self._commit = os.path.basename(os.path.dirname(path))
            except Exception as error:  # Its own, and those of its HTTP client.
                raise OSError(str(error) or type(error).__name__) from error
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read()

    @functools.cached_property
    def _compiled(self) -> Any:
        with needs_extra("tokenizer", "A tokenizer"):
            import tokenizers
        try:
            loaded: Any = tokenizers.Tokenizer.from_str(self._text)
            if hasattr(loaded, "compile"):  # Since version 1.
                loaded.truncation = loaded.padding = None
                return loaded.compile()
            loaded.no_truncation()
            loaded.no_padding()
            return loaded
        except Exception as error:  # Before version 1, it raises a bare Exception.
            raise UsageError(f"{self._name}: this is not a tokenizer.json: {error}.") from None

    def __getstate__(self) -> dict[str, Any]:
        return {"_name": self._name, "_text": self._text, "dtype": self.dtype}

    def end_token(self) -> int | None:
        """A `tokenizer.json` does not say which token ends a text, but the files beside it do."""
        for name, key in (("tokenizer_config.json", "eos_token"), ("config.json", "eos_token_id")):
            with suppress(OSError, ValueError, KeyError, TypeError, IndexError):
                token = json.loads(self._file(name))[key]
                token = token["content"] if isinstance(token, dict) else token[0] if isinstance(token, list) else token
                return token if isinstance(token, int) else self._vocabulary[token]
        return next((self._vocabulary[token] for token in _END_TOKENS if token in self._vocabulary), None)

    def facts(self, eos: int | None) -> dict[str, Any]:
        """For the metadata. The hash also keeps a run from being resumed with a changed tokenizer."""
        digest = xxh3_128_hexdigest(self._text.encode())
        name = self._name
        if os.path.isabs(name) or name.startswith(("~", "..")):  # The index travels, and must not show these folders.
            name = os.path.basename(os.path.normpath(name))
        return {"tokenizer": name, "eos": eos, "vocab_size": self.size, "tokenizer_hash": digest}

    def __call__(self, texts: list[str | None]) -> Flat | tuple[int, str]:
        """The tokens, or the row of a text that the tokenizer refuses, and why."""
        # Before version 1, `encode_batch` also works out each token's place in the text.
        encode = getattr(self._compiled, "encode_batch_fast", self._compiled.encode_batch)
        try:
            encodings = encode([text or "" for text in texts])
        except Exception as error:
            if len(texts) == 1:
                return 0, str(error)
            faults = ((row, found[1]) for row, text in enumerate(texts) if isinstance(found := self([text]), tuple))
            return next(faults, (0, str(error)))
        present = np.array([text is not None for text in texts], bool)
        lists = [ids if is_there else ids[:0] for ids, is_there in zip(map(_ids, encodings), present, strict=True)]
        before, after = self._added_around(texts, lists)
        if before or after:
            lists = [_without_repeats(ids, before, after) for ids in lists]
        offsets = np.cumsum([0, *map(len, lists)])
        tokens = np.concatenate([np.empty(0, np.int64), *lists]).astype(self.dtype)
        return Flat("array", tokens, offsets, None if present.all() else present)

    def _added_around(self, texts: list[str | None], lists: list[NDArray[Any]]) -> tuple[list[int], list[int]]:
        """The special tokens that the tokenizer puts before every text, and those that it puts after."""
        added = _ids(self._compiled.encode_batch([""])[0]).tolist()
        example = next((row for row, ids in enumerate(lists) if len(ids) > len(added)), None)
        if added and example is not None:
            (bare,) = self._compiled.encode_batch([texts[example]], add_special_tokens=False)
            for count in reversed(range(len(added) + 1)):
                if lists[example].tolist() == added[:count] + _ids(bare).tolist() + added[count:]:
                    return added[:count], added[count:]
        return [], []


def _ids(encoding: Any) -> NDArray[Any]:
    return np.from_dlpack(encoding.ids_dlpack) if hasattr(encoding, "ids_dlpack") else np.array(encoding.ids, np.int64)


def _without_repeats(ids: NDArray[Any], before: list[int], after: list[int]) -> NDArray[Any]:
    """A text that begins or ends with the special tokens, as a rendered chat does, does not get them again."""
    if before and len(ids) >= 2 * len(before) + len(after) and ids[len(before) : 2 * len(before)].tolist() == before:
        ids = ids[len(before) :]
    if after and len(ids) >= len(before) + 2 * len(after) and ids[-2 * len(after) : -len(after)].tolist() == after:
        ids = ids[: -len(after)]
    return ids


@contextmanager
def tokenized(source: Source, options: PackSettings) -> Iterator[tuple[Source, PackSettings]]:
    """The source, and the options that are left for it."""
    tokenizer = Tokenizer(str(options.tokenizer))
    eos = tokenizer.end_token() if options.eos is None else options.eos
    if eos is None and options.blocks:
        raise UsageError(
            f"{options.tokenizer}: its end token is unknown, and {option('blocks')} needs one between texts. "
            f"Pass its id with {option('eos')}."
        )
    rest = source.chunks()
    first = list(islice(rest, 1))
    text = _text_field(source, first, options) if first else "text"
    unused = [chain(first, rest)]

    def texts(start: int) -> Iterator[tuple[Chunk, Any]]:
        if source.from_step and start:
            chunks: Any = source.from_step(start)
        else:
            chunks = unused.pop() if unused else source.chunks()
        for number, chunk in enumerate(chunks):
            if source.from_step or number >= start:
                values = chunk.columns[text].values(Field("str")) if text in chunk.columns else [None] * chunk.length
                yield chunk if source.from_step else chunk._replace(step=number), list(values)

    def chunks(start: int = 0) -> Iterator[Chunk]:
        for chunk, flat in run(texts(start)):
            if isinstance(flat, tuple):
                raise InputError(f"{chunk.where(flat[0])}, field {quote(text)}: the tokenizer refused it: {flat[1]}.")
            others = {} if options.blocks else chunk.columns
            columns = {OUTPUT if name == text else name: column for name, column in others.items()}
            yield chunk._replace(columns=columns | {OUTPUT: FlatColumn(flat)})

    types = {name: field for name, field in options.types.items() if name != text}
    if options.dtype:
        types.setdefault(OUTPUT, dataclasses.replace(Field.parse(options.dtype), shape=(None,)))
    rename = {old: new for old, new in options.rename.items() if old != text}
    fields = options.fields
    if fields:
        fields = list(dict.fromkeys([*(OUTPUT if name == text else name for name in fields), OUTPUT]))
    after = dataclasses.replace(options, types=types, rename=rename, fields=fields, eos=eos)
    kept = [] if options.blocks else [name for name in source.types if name != text]
    with running(tokenizer, options.workers) as run, ThreadPoolExecutor(1) as pool:
        made = dataclasses.replace(
            source,
            chunks=lambda: one_ahead(chunks(), pool),
            from_step=lambda start: one_ahead(chunks(start), pool),
            types={name: source.types[name] for name in kept},
            names=[],
            datasets=(),
            metadata={**source.metadata, **tokenizer.facts(eos)},
        )
        if source.datasets and not options.blocks:
            made.names = [OUTPUT if name == text else name for name in source.types]
        yield made, after


def _text_field(source: Source, first: list[Chunk], options: PackSettings) -> str:
    """The field named `text`, or else the only one that could be meant."""
    columns = first[0].columns
    if OUTPUT in columns and options.wants(OUTPUT) and not options.fields:
        raise UsageError(f"The input has a field {quote(OUTPUT)} already. Leave it out with {option('fields')}.")
    for name in columns:
        if options.rename.get(name, name) == "text":
            return name
    types = {name: options.declared(name) or source.types.get(name) or c.guess().field() for name, c in columns.items()}
    # Text may also lie in a list, in bytes, or in objects such as the turns of a chat.
    possible = [name for name, field in types.items() if not (field.is_array or field.meaning)]
    possible = [name for name in possible if options.wants(name)] or possible
    if len(possible) == 1:
        (name,) = possible
        is_chosen = name in (options.fields or ())
        if (types[name].dtype, types[name].shape) == ("str", ()) and (is_chosen or not _IDENTIFIER.search(name)):
            return name
    found = ", ".join(f"{quote(name)} is {types[name]}" for name in possible[:12]) or "no field holds text"
    raise UsageError(
        f'{first[0].where(0)}: {option("tokenizer")} needs a field "text" of plain text, but {found}. Name the field '
        f"with {option('rename', {'NAME': 'text'})}, or make it with {option('transform')}."
    )
