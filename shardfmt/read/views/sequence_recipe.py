"""The arguments of `Dataset.sequences`, checked."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardfmt.errors import UsageError, listing, quote, whole
from shardfmt.format.field import Field
from shardfmt.read.reader import Reader

POSITIONS, SEGMENTS, INPUTS, LABELS = "position_ids", "segment_ids", "input_ids", "labels"
_MOST_TOKENS = 2**24


class Recipe:
    """`fields` are the stored ones that are cut, and `tokens` is the one among them whose `eos` ends a document.

    `width` is their length if it is fixed. `schema` has the fields of a row, and `sources` the stored one behind each.
    """

    def __init__(
        self,
        reader: Reader,
        length: int,
        fields: str | Sequence[str] | None,
        eos: Any,
        pad: Any,
        is_whole: Any,
        labels: Any,
    ) -> None:
        self.length = whole("length", length, 1, _MOST_TOKENS)
        for name, value in (("whole", is_whole), ("labels", labels)):
            if value not in (False, True):
                raise UsageError(f"{name} must be True or False, found {value!r}.")
        self.is_whole, self.labels = bool(is_whole), bool(labels)
        self.fields = _fields(reader, fields, self.labels)
        self.tokens = min(self.fields, key=lambda name: (name != INPUTS, name != "tokens", name == LABELS))
        self.width = self.fields[self.tokens].shape[0]
        if self.width is not None and self.is_whole:
            raise UsageError(f"whole=True needs documents, but {quote(self.tokens)} is in blocks of {self.width}.")
        ended = [self.tokens] if self.width is not None else self.fields
        self.eos = {} if eos is None else self._by_field("eos", eos, ended, None)
        self.pad = self._by_field("pad", pad, self.fields, 0) if self.is_whole else {}
        self.sources = {INPUTS if self.labels and name == self.tokens else name: name for name in self.fields}
        self.schema = {ours: Field(self.fields[name].dtype, (self.length,)) for ours, name in self.sources.items()}
        ids = Field("int64" if self.labels else "int32", (self.length,))
        if self.labels:
            self.sources.setdefault(LABELS, self.tokens)
            if wrong := [n for n in (INPUTS, LABELS) if "int" not in self.fields[self.sources[n]].dtype]:
                raise UsageError(f"labels=True needs whole numbers, but {quote(self.sources[wrong[0]])} has others.")
            self.schema |= {INPUTS: ids, LABELS: ids}
        self.schema |= {POSITIONS: ids, SEGMENTS: ids}

    def __repr__(self) -> str:
        values = [{name: value.item() for name, value in each.items()} for each in (self.eos, self.pad)]
        return ascii([self.length, list(self.fields), *values, self.is_whole, self.labels])

    def _by_field(self, option: str, given: Any, names: Any, default: Any) -> dict[str, Any]:
        if isinstance(given, Mapping) and (stray := given.keys() - self.fields.keys()):
            raise UsageError(
                f"{option} names {listing(stray)}, but the fields that are cut are {listing(self.fields)}."
            )
        found = {}
        for name in names:
            value, field = given.get(name, default) if isinstance(given, Mapping) else given, self.fields[name]
            with np.errstate(all="ignore"):
                is_number = np.ndim(value) == 0 and np.asarray(value).dtype.kind in "biuf"
                if not is_number or ((cast := np.asarray(value).astype(field.numpy_dtype)) != value and value == value):
                    raise UsageError(
                        f"{option} needs a value that fits field {quote(name)}, which is {field}; found {value!r}. "
                        f"Give one for each field, as in {option}={{{quote(name)}: 0, ...}}."
                    )
            found[name] = cast
        return found


def _fields(reader: Reader, names: str | Sequence[str] | None, labels: bool) -> dict[str, Field]:
    if names is None:
        # With an attention_mask, Transformers lets the documents of a row attend to each other.
        skipped = (POSITIONS, SEGMENTS, "attention_mask") if labels else (POSITIONS, SEGMENTS)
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
        raise UsageError(f"The fields of sequences need one length within a record, but {found}. Choose with fields=.")
    return fields
