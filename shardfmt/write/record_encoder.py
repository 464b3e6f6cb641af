"""Whole records and batches: inferring the schema from the first, and checking the rest against it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardfmt.errors import SchemaError, listing, quote
from shardfmt.format.field import Field
from shardfmt.format.foreign import to_column
from shardfmt.write.field_encoder import Encoder, RowMisfit
from shardfmt.write.infer import first_type, widen
from shardfmt.write.numbers import Misfit


def as_columns(batch: Any, where: str) -> tuple[dict[str, Any], int]:
    """The columns of a batch as arrays or sequences, and their one length."""
    if not isinstance(batch, Mapping):
        raise SchemaError(f"{where}: a batch is a dict of columns, found {type(batch).__name__}.")
    columns = {}
    for name, values in batch.items():
        if not isinstance(values, np.ndarray) and hasattr(values, "__array__"):
            values = to_column(values)
        is_array = isinstance(values, np.ndarray)
        if not (values.ndim if is_array else isinstance(values, Sequence) and not isinstance(values, str | bytes)):
            raise SchemaError(f"{where}: field {quote(name)} needs an array or a list with one entry for each record.")
        columns[name] = values
    lengths = {len(values) for values in columns.values()}
    if len(lengths) > 1:
        found = ", ".join(f"{quote(name)} has {len(values):,}" for name, values in columns.items())
        raise SchemaError(f"{where}: the fields have different numbers of records: {found}.")
    return columns, max(lengths, default=0)


def infer_column(name: str, values: Any, where: str) -> Field:
    """The type of the first value that shows one, widened only as far as the others need."""
    try:
        if isinstance(values, np.ndarray) and values.dtype.kind not in "USOT":
            dtype = first_type(np.empty(0, values.dtype)).dtype
            return Field(dtype, values.shape[1:], isinstance(values, np.ma.MaskedArray))
        telling = (v for v in values if v is not None and not (isinstance(v, list | tuple) and not v))
        first = next(telling, None)
        if first is None:
            raise Misfit("its type cannot be inferred from a missing value or an empty list")
        field = first_type(first)
    except Misfit as misfit:
        raise SchemaError(
            f"{where}: record 0, field {quote(name)}: {misfit}. "
            f'Convert it, or declare it, as in types={{{quote(name)}: "float32[*]?"}}.'
        ) from None
    if set(map(type, values)) in ({str}, {bytes}):
        return field
    encoder = Encoder(name, field, declared=False)
    for value in values:
        try:
            encoder.one(value)
        except Misfit:
            encoder = Encoder(name, widen(encoder.field, value) or encoder.field, declared=False)
    return encoder.field


class RecordEncoder:
    """Encodes all the fields of a record or a batch, or raises `SchemaError` and changes nothing."""

    def __init__(self, encoders: Sequence[Encoder], where: str) -> None:
        self._encoders = encoders
        self._where = where
        self._names = {encoder.name for encoder in encoders}
        self._classes = {encoder.name: encoder.classes for encoder in encoders if encoder.classes}

    def class_names(self) -> dict[str, Sequence[str]]:
        return {name: classes.names() for name, classes in self._classes.items()}

    def record(self, record: Mapping[str, Any], number: int) -> list[Any]:
        if record.keys() != self._names:
            self._check_names(record, number)
        marks = [classes.mark() for classes in self._classes.values()] if self._classes else []
        encoded: list[Any] = []
        try:
            for encoder in self._encoders:
                encoded.append(encoder.one(record.get(encoder.name)))
        except Misfit as misfit:
            raise self._refusal(marks, encoder, number, record.get(encoder.name), misfit) from None
        return encoded

    def batch(self, columns: Mapping[str, Any], count: int, number: int) -> list[Any]:
        self._check_names(columns, number)
        marks = [classes.mark() for classes in self._classes.values()]
        encoded: list[Any] = []
        try:
            for encoder in self._encoders:
                encoded.append(encoder.many(columns[encoder.name]) if encoder.name in columns else [None] * count)
        except RowMisfit as error:
            row, value, misfit = error.args
            raise self._refusal(marks, encoder, number + row, value, misfit) from None
        return encoded

    def _check_names(self, given: Mapping[str, Any], number: int) -> None:
        where = f"{self._where}: record {number:,}"
        for name in given:
            if name not in self._names:
                raise SchemaError(
                    f"{where}: field {quote(name)} is not in the schema, which has "
                    f"{listing(e.name for e in self._encoders)}. Drop it, or declare it with a type that ends in ?."
                )
        for encoder in self._encoders:
            if encoder.name not in given and not encoder.field.nullable:
                nullable = dataclasses.replace(encoder.field, nullable=True)
                raise SchemaError(f"{where}: field {quote(encoder.name)} is missing. Declare it as {quote(nullable)}.")

    def _refusal(
        self, marks: list[tuple[int, bool]], encoder: Encoder, number: int, value: Any, misfit: Misfit
    ) -> SchemaError:
        for classes, mark in zip(self._classes.values(), marks, strict=True):
            classes.restore(mark)
        return SchemaError(
            f"{self._where}: record {number:,}, field {quote(encoder.name)}: "
            f"the type is {encoder.field}, but {misfit}. {_advice(encoder.field, value)}"
        )


def _advice(field: Field, value: Any) -> str:
    if wider := widen(field, value):
        return f"Declare it as {quote(wider)}."
    if not field.meaning and field.dtype != "json" and isinstance(value, str | int | float | list | dict):
        try:
            Encoder("", Field("json"), declared=True).one(value)
            return 'Convert the value, or declare the field as "json".'
        except Misfit:
            pass
    return "Correct the value."
