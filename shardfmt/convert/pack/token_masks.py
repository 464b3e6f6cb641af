"""From a rendered chat and its spans of characters to tokens, and a mask of those that have a character of a span.

Each text is tokenized whole, because tokens can merge across the ends of a span. A tokenizer can say where each token
lies, but that costs it a third more time. So where the tokens spell the text byte for byte, their lengths say it.
"""

import codecs
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.convert.pack.chat_spans import Span

# A byte-level vocabulary writes a visible byte as itself, and the others as the characters from 256 on.
_INVISIBLE_BYTES = [*range(33), *range(127, 161), 173]
_BYTE_LETTERS = "".join(chr(256 + _INVISIBLE_BYTES.index(n) if n in _INVISIBLE_BYTES else n) for n in range(256))
_SAMPLE = "One  word,\n\n12 é."


class Rendered(NamedTuple):
    text: str
    spans: list[Span]


class MaskedTokens(NamedTuple):
    ids: NDArray[np.uint32]
    mask: NDArray[np.uint8]


class Masker:
    """`tokenizer` is one of Transformers. No special token is added, because the template has put them in."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._added = {number: token for token, number in tokenizer.get_added_vocab().items()}
        vocabulary = tokenizer.get_vocab()
        self._spellings = [""] * (max(vocabulary.values()) + 1)
        for token, number in vocabulary.items():
            self._spellings[number] = _in_byte_letters(token) if number in self._added else token
        self._byte_counts = np.array(list(map(len, self._spellings)))
        # This call also turns off any padding and truncation of the tokenizer beneath.
        self._is_byte_level = self._spells(tokenizer.encode(_SAMPLE, add_special_tokens=False), _SAMPLE)

    def __call__(self, chats: Sequence[Rendered]) -> list[MaskedTokens]:
        if not self._is_byte_level:
            return self._by_offsets(chats)
        backend = self._tokenizer.backend_tokenizer
        encode = getattr(backend, "encode_batch_fast", backend.encode_batch)
        encodings = encode([chat.text for chat in chats], add_special_tokens=False)
        return [
            self._by_bytes(encoding.ids, chat) or self._by_offsets([chat])[0]
            for encoding, chat in zip(encodings, chats, strict=True)
        ]

    def _spells(self, ids: list[int], text: str) -> bool:
        return "".join(map(self._spellings.__getitem__, ids)) == _in_byte_letters(text)

    def _by_bytes(self, ids: list[int], chat: Rendered) -> MaskedTokens | None:
        """`None` if the tokenizer has changed the text, as by normalising it."""
        if not self._spells(ids, chat.text):
            return None
        tokens = np.array(ids, np.uint32)
        ends = self._byte_counts[tokens].cumsum()
        mask = np.zeros(len(ids), np.uint8)
        for span in chat.spans:
            start, end = span if chat.text.isascii() else (len(chat.text[:place].encode()) for place in span)
            if start < end:
                mask[ends.searchsorted(start, "right") : ends.searchsorted(end) + 1] = 1
        return MaskedTokens(tokens, mask)

    def _by_offsets(self, chats: Sequence[Rendered]) -> list[MaskedTokens]:
        texts = [chat.text for chat in chats]
        batch = self._tokenizer(texts, add_special_tokens=False, return_attention_mask=False, verbose=False)
        return [
            MaskedTokens(np.array(ids, np.uint32), self._mask(ids, encoding, chat.spans))
            for ids, encoding, chat in zip(batch["input_ids"], batch.encodings, chats, strict=True)
        ]

    def _mask(self, ids: list[int], encoding: Any, spans: Sequence[Span]) -> NDArray[np.uint8]:
        mask = np.zeros(len(ids), np.uint8)
        tokens = range(len(ids))
        characters = encoding.token_to_chars
        for span in spans:
            first = bisect_right(tokens, span.start, key=lambda token: characters(token)[1])
            end = bisect_left(tokens, span.end, first, key=lambda token: characters(token)[0])
            # A header's special token may have swallowed the whitespace that the answer begins with.
            if first < end and ids[first] in self._added and characters(first)[0] < span.start:
                first += bool(self._added[ids[first]].strip())
            mask[first:end] = 1
        return mask


def _in_byte_letters(text: str) -> str:
    return codecs.charmap_decode(text.encode(), "strict", _BYTE_LETTERS)[0]
