"""The arguments of `Dataset.sequences`, checked."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shardfmt.errors import UsageError, listing, quote, whole
from shardfmt.format.field import Field
from shardfmt.read.reader import Reader
from shardfmt.read.stored import Stored
from shardfmt.read.view import View
from shardfmt.read.views.concat import Concat
from shardfmt.read.views.select import Selected
from shardfmt.read.views.with_columns import WithColumns

POSITIONS = "position_ids"
SEGMENTS = "segment_ids"
INPUTS = "input_ids"
LABELS = "labels"
IGNORED = -100  # The label that Transformers leaves out of the loss.
CHAT_TEMPLATE_HASH = "chat_template_hash"  # In the metadata of chats, whose end tokens end turns and not documents.

_ATTENTION = "attention_mask"
_LOSS_MASKS = ("loss_mask", "assistant_masks")
_MASKS = (*_LOSS_MASKS, _ATTENTION)
_OVERFLOWS = ("split", "truncate", "drop")
_TOKEN_NAMES = (INPUTS, "tokens")
_MOST_TOKENS = 2**24


class Recipe:
    """`fields` are the stored ones that are cut, and `tokens` is the one among them whose `eos` ends a document.

    `width` is their length if it is fixed. `schema` has the fields of a row, and `sources` the stored one behind each.
    `masks` are the stored fields whose zeros leave a token out of `labels`. `eos` and `pad` have a value by field.
    Where an end token is appended, a field that `eos` lacks repeats its last value. `loss_masks` are the stored fields
    that say what is learned, and `has_positions` is for blocks whose stored `position_ids` say where chats begin.
    """

    def __init__(
        self,
        reader: Reader,
        metadata: Mapping[str, Any],
        length: int,
        fields: str | Sequence[str] | None,
        eos: Any,
        pad: Any,
        is_whole: Any,
        labels: Any,
        overflow: Any = None,
    ) -> None:
        self.length = whole("length", length, 1, _MOST_TOKENS)
        for name, value in (("whole", is_whole), ("labels", labels)):
            if value not in (False, True):
                raise UsageError(f"{name} must be True or False, found {value!r}.")
        self.is_whole = bool(is_whole)
        self.labels = bool(labels)
        self.fields = _fields(reader, fields, self.labels)
        self.tokens = min(
            self.fields, key=lambda name: (name != INPUTS, name != "tokens", name in _MASKS, name == LABELS)
        )
        self.width = self.fields[self.tokens].shape[0]
        if self.width is not None and self.is_whole:
            raise UsageError(f"whole=True needs documents, but {quote(self.tokens)} is in blocks of {self.width}.")
        self.masks = [name for name in _MASKS if name in reader.schema and self.labels]
        if self.masks:
            _fields(reader, [self.tokens, *self.masks], self.labels)
        self.loss_masks = [name for name in _LOSS_MASKS if name in self.fields or name in self.masks]
        self.overflow = self._overflow(overflow)
        holders = [stored.index.metadata for stored in _holders(reader.view, self.tokens)]
        are_chats = all(CHAT_TEMPLATE_HASH in each for each in holders) if holders else CHAT_TEMPLATE_HASH in metadata
        self.has_positions = are_chats and self.width is not None and POSITIONS in reader.known
        if isinstance(eos, str) and eos == "auto":
            eos = None if are_chats else self._stored_eos(reader, metadata)
        self.eos = {} if eos is None else self._end_values(eos)
        self.pad = self._pad_values(pad) if self.is_whole else {}
        self._text = self._describe(eos, pad)
        self._make_schema()

    def __repr__(self) -> str:
        return self._text

    def _overflow(self, given: Any) -> str:
        if given is None:
            return "truncate" if self.is_whole and self.loss_masks else "split"
        if not isinstance(given, str) or given not in _OVERFLOWS:
            raise UsageError(f'overflow is "split", "truncate" or "drop", found {given!r}.')
        if given != "split" and not self.is_whole:
            raise UsageError(f'overflow="{given}" needs whole=True. Without it, documents are joined and cut anywhere.')
        return given

    def _describe(self, eos: Any, pad: Any) -> str:
        """Resume states hold a hash of this, so its form is fixed: each option is spelled out for every field.

        `overflow` is not part of it. Where that changes a row, it changes the plan, which is hashed too.
        """

        def by_field(given: Any, names: Any, default: Any) -> dict[str, Any]:
            values = {}
            for name in names:
                value = given.get(name, default) if isinstance(given, Mapping) else given
                cast = _fitted(value, self.fields[name])
                values[name] = None if cast is None else cast.item()
            return values

        ended = self.fields if self.width is None else [self.tokens]
        end_values = {} if eos is None else by_field(eos, ended, None)
        pad_values = by_field(pad, self.fields, 0) if self.is_whole else {}
        return ascii([self.length, list(self.fields), end_values, pad_values, self.is_whole, self.labels])

    def _make_schema(self) -> None:
        self.sources = {INPUTS if self.labels and name == self.tokens else name: name for name in self.fields}
        self.schema = {ours: Field(self.fields[name].dtype, (self.length,)) for ours, name in self.sources.items()}
        ids = Field("int64" if self.labels else "int32", (self.length,))
        if self.labels:
            self.sources.setdefault(LABELS, self.tokens)
            for source in (self.sources[INPUTS], self.sources[LABELS]):
                if "int" not in self.fields[source].dtype:
                    raise UsageError(f"labels=True needs whole numbers, but {quote(source)} has others.")
            self.schema |= {INPUTS: ids, LABELS: ids}
        self.schema |= {POSITIONS: ids, SEGMENTS: ids}

    def _stored_eos(self, reader: Reader, metadata: Mapping[str, Any]) -> Any:
        """The end token in the metadata, unless what is cut is plainly not the tokens."""
        if self.tokens not in _TOKEN_NAMES:
            has_tokens_elsewhere = any(name in reader.known for name in _TOKEN_NAMES)
            if has_tokens_elsewhere or self.tokens in _MASKS or "int" not in self.fields[self.tokens].dtype:
                return None
        owners = {repr(stored.index.metadata.get("eos")): stored for stored in _holders(reader.view, self.tokens)}
        owners.pop(repr(None), None)
        if len(owners) > 1:
            found = " and ".join(f"{eos} in {stored!r}" for eos, stored in owners.items())
            raise UsageError(
                f"The end token is {found}. Choose one with eos=, or make sequences of each before concat."
            )
        return next(iter(owners.values())).index.metadata["eos"] if owners else metadata.get("eos")

    def _end_values(self, eos: Any) -> dict[str, Any]:
        if isinstance(eos, Mapping):
            given = {self.tokens: None, **self._named("eos", eos)}
        elif self.tokens in _MASKS:
            raise UsageError(f"eos is a token, but {quote(self.tokens)} is a mask. Add the tokens to fields.")
        else:
            given = {self.tokens: eos}
        if LABELS in self.fields and self.width is None:  # They are tokens too, and teach the model to stop.
            given.setdefault(LABELS, given[self.tokens])
        return {name: self._checked("eos", name, value) for name, value in given.items()}

    def _pad_values(self, pad: Any) -> dict[str, Any]:
        given: dict[str, Any] = dict.fromkeys(self.fields, 0)
        if LABELS in self.fields and self.fields[LABELS].dtype.startswith("int"):
            given[LABELS] = IGNORED
        if isinstance(pad, Mapping):
            given |= self._named("pad", pad)
        elif self.tokens not in _MASKS and (self.tokens != LABELS or pad != 0):
            given[self.tokens] = pad
        return {name: self._checked("pad", name, value) for name, value in given.items()}

    def _named(self, option: str, given: Mapping[str, Any]) -> Mapping[str, Any]:
        if stray := given.keys() - self.fields.keys():
            raise UsageError(
                f"{option} names {listing(stray)}, but the fields that are cut are {listing(self.fields)}."
            )
        return given

    def _checked(self, option: str, name: str, value: Any) -> Any:
        cast = _fitted(value, self.fields[name])
        if cast is None:
            raise UsageError(
                f"{option} needs a value that fits field {quote(name)}, which is {self.fields[name]}; found {value!r}. "
                f"Give it by field, as in {option}={{{quote(name)}: 0, ...}}."
            )
        return cast


def _fitted(value: Any, field: Field) -> Any:
    """`value` in the field's dtype, or `None` if it is no number or would change."""
    if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf":
        return None
    with np.errstate(all="ignore"):
        cast = np.asarray(value).astype(field.numpy_dtype)
        return cast if cast == value or value != value else None


def _holders(view: View, name: str) -> Iterator[Stored]:
    """The stored data sets that the field's values come from as they are."""
    if isinstance(view, Stored):
        yield view
    elif isinstance(view, WithColumns):
        yield from _holders(view.added.get(name, view.base), name)
    elif isinstance(view, Selected):
        yield from _holders(view.base, name)
    elif isinstance(view, Concat):
        for part in view.parts:
            yield from _holders(part, name)


def _fields(reader: Reader, names: str | Sequence[str] | None, labels: bool) -> dict[str, Field]:
    if names is None:
        # With an attention_mask, Transformers lets the documents of a row attend to each other.
        skipped = (POSITIONS, SEGMENTS, _ATTENTION) if labels else (POSITIONS, SEGMENTS)
        names = [
            n for n, field in reader.schema.items() if field.is_array and len(field.shape) == 1 and n not in skipped
        ]
    fields = {name: reader.field(name) for name in ([names] if isinstance(names, str) else names)}
    if not fields:
        raise UsageError(f"{reader.view!r}: sequences needs a 1-D array of tokens. For text, pack with a tokenizer.")
    for name, field in fields.items():
        if not field.is_array or field.shape[1:] or field.shape in ((), (0,)) or (field.nullable and field.shape[0]):
            raise UsageError(f"sequences cuts 1-D arrays of numbers, but field {quote(name)} is {field}.")
        if name in (POSITIONS, SEGMENTS):
            raise UsageError(f"sequences makes {quote(name)} itself. Leave it out of fields.")
    if len({field.shape for field in fields.values()}) > 1:
        found = ", ".join(f"{quote(name)} is {field}" for name, field in fields.items())
        raise UsageError(
            f"The fields of sequences need one length within a record, but {found}. Choose some with "
            "shardfmt.open(..., fields=)."
        )
    return fields
