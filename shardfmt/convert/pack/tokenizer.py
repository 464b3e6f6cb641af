"""A Hugging Face tokenizer: finding its files, and turning texts and pairs of texts into tokens."""

import functools
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from xxhash import xxh3_128_hexdigest

from shardfmt.arguments import option
from shardfmt.arrays import bounds_of
from shardfmt.errors import NotFoundError, UsageError, needs_extra
from shardfmt.storage.location import is_url, shown
from shardfmt.write.heap_column import Flat

NO_TOKENS = np.empty(0, np.int64)

_END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "[SEP]")
_START_TOKENS = ("<|begin_of_text|>", "<s>", "<bos>", "[BOS]", "[CLS]")


class Fault(NamedTuple):
    """Why a record has no tokens. It names no option, because a worker process does not know how those are spelled."""

    reason: str
    is_of_template: bool = False  # Whether another chat template could take the record.


class Encoded(NamedTuple):
    """The fields that are made of some records, and the faults by row. Such a row's values mean nothing."""

    columns: list[Flat]
    faults: dict[int, Fault]


def flat_of(arrays: Sequence[NDArray[Any]], dtype: DTypeLike, present: NDArray[np.bool_] | None = None) -> Flat:
    elements = np.concatenate([np.empty(0, dtype), *arrays], dtype=dtype, casting="unsafe")
    return Flat("array", elements, bounds_of([len(array) for array in arrays]), present)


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

    def spelled(self, token: int | None) -> str | None:
        return next((text for text, number in self._vocabulary.items() if number == token), None)

    def usual_start_token(self) -> str | None:
        return next((token for token in _START_TOKENS if token in self._vocabulary), None)

    def facts(self, eos: int | None) -> dict[str, Any]:
        """For the metadata. The hash also keeps a run from being resumed with a changed tokenizer."""
        digest = xxh3_128_hexdigest(self._text.encode())
        name = self._name
        if os.path.isabs(name) or name.startswith(("~", "..")):  # The index travels, and must not show these folders.
            name = os.path.basename(os.path.normpath(name))
        return {"tokenizer": name, "eos": eos, "vocab_size": self.size, "tokenizer_hash": digest}

    def __call__(self, texts: Sequence[str | None]) -> Encoded:
        """The tokens of each text. A missing text gives a missing value."""
        encodings, faults = self._encode([text or "" for text in texts])
        present = np.array([text is not None for text in texts], bool)
        lists = [
            _ids(encoding) if is_there and encoding is not None else NO_TOKENS
            for encoding, is_there in zip(encodings, present, strict=True)
        ]
        before, after = self._added_around(texts, lists)
        if before or after:
            lists = [_without_repeats(ids, before, after) for ids in lists]
        return Encoded([flat_of(lists, self.dtype, None if present.all() else present)], faults)

    def pairs(self, pairs: Sequence[tuple[str | None, str | None]]) -> Encoded:
        """The tokens of each pair of texts, and their `token_type_ids`."""
        encodings, faults = self._encode([(first or "", second or "") for first, second in pairs])
        faults |= {row: Fault("one text of the pair is missing") for row, pair in enumerate(pairs) if None in pair}
        ids = [NO_TOKENS if encoding is None else _ids(encoding) for encoding in encodings]
        type_ids = [NO_TOKENS if encoding is None else np.array(encoding.type_ids) for encoding in encodings]
        return Encoded([flat_of(ids, self.dtype), flat_of(type_ids, np.uint8)], faults)

    def _encode(self, inputs: list[Any]) -> tuple[list[Any], dict[int, Fault]]:
        """An encoding for each input, or `None` and a fault for one that the tokenizer refuses."""
        # Before version 1, `encode_batch` also works out each token's place in the text.
        encode = getattr(self._compiled, "encode_batch_fast", self._compiled.encode_batch)
        with suppress(Exception):
            return list(encode(inputs)), {}
        encodings = []
        faults = {}
        for row, each in enumerate(inputs):
            try:
                encodings.extend(encode([each]))
            except Exception as error:
                encodings.append(None)
                faults[row] = Fault(f"the tokenizer refused it: {error}")
        return encodings, faults

    def _added_around(self, texts: Sequence[str | None], lists: list[NDArray[Any]]) -> tuple[list[int], list[int]]:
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
