"""One schema and one list of classes for parts that each inferred their own, and rewriting a part to match."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from shardfmt.arguments import is_in_command, option
from shardfmt.errors import SchemaError, quote
from shardfmt.format.field import Field
from shardfmt.read.stored import Stored
from shardfmt.write.copying import copy_records, stored_batches
from shardfmt.write.infer import MIXED, Guess, merged, of_column
from shardfmt.write.renumber import highest_label, label_fields, natural
from shardfmt.write.writer import Writer

Numbered = Mapping[int, Stored]


def common_schema(parts: Numbered) -> dict[str, Field]:
    """The narrowest types that hold every value exactly. Raises `SchemaError` for a field that has none."""
    schemas = {number: part.index.layout.schema("A part") for number, part in parts.items()}
    common = {}
    for name in {name: None for schema in schemas.values() for name in schema}:
        fields = {number: schema[name] for number, schema in schemas.items() if name in schema}
        kinds = {dataclasses.replace(field, nullable=False, codec=None) for field in fields.values()}
        field = kinds.pop() if len(kinds) == 1 else _widest(name, fields, parts)
        nullable = len(fields) < len(parts) or any(each.nullable for each in fields.values())
        is_compressed = field.compressible and any(each.codec for each in fields.values())
        common[name] = dataclasses.replace(field, nullable=nullable, codec="zstd" if is_compressed else None)
    return common


def _widest(name: str, fields: Mapping[int, Field], parts: Numbered) -> Field:
    if json := next((field for field in fields.values() if field.dtype == "json"), None):
        return json
    guess = Guess()
    first = next(iter(fields))
    for number, field in fields.items():
        first = first if guess.dtype else number
        guess = guess.merge(_seen(parts[number], name, field))
        if guess.dtype == MIXED:
            raise SchemaError(
                f"Field {quote(name)} is {fields[first]} in part {first}, but {field} in part {number}, and no type "
                f"holds both exactly. Declare its type with {option('types')}, and write those parts again."
            )
    widest = guess.field()
    meanings = {field.meaning for field in fields.values()}
    is_decoded = widest.is_array and meanings == {"image"} and len(widest.shape) > 1 and None not in widest.shape[2:]
    return dataclasses.replace(widest, meaning="image") if is_decoded else widest


def _seen(part: Stored, name: str, field: Field) -> Guess:
    """What the values need. Where all are nulls or empty lists, the part's type was only a default."""
    guesses = []
    for columns in stored_batches(part, [name]):
        values = columns[name]
        if isinstance(values, np.ma.MaskedArray):
            values = values.compressed() if values.count() else []
        elif isinstance(values, list):
            values = [
                [] if field.shape[:1] == (None,) and not len(value) else value for value in values if value is not None
            ]
        guesses.append(of_column(values))
    found = merged(guesses)
    kind = field.meaning if field.is_file or field.meaning == "label" else field.dtype
    return found._replace(dtype=kind, shape=field.shape) if found.dtype else found


def common_classes(parts: Numbered, stored: Mapping[str, Sequence[str]], sort: bool) -> dict[str, tuple[str, ...]]:
    """The `stored` names, and then the new ones: as the parts list them, or with `sort` sorted if the parts differ."""
    common = {}
    for name in {name: None for part in parts.values() for name in label_fields(part.index)}:
        lists = {n: part.index.classes.get(name, ()) for n, part in parts.items() if name in label_fields(part.index)}
        named = {number: names for number, names in lists.items() if names}
        if named:
            for number in sorted(lists.keys() - named.keys()):
                if highest_label(parts[number].folder, parts[number].index, name) is not None:
                    how = option("classes_from" if is_in_command() else "classes")
                    raise SchemaError(
                        f"Field {quote(name)} has named classes in part {min(named)}, but bare numbers in part "
                        f"{number}. Give every part the whole list with {how}, and write that part again."
                    )
        distinct = dict.fromkeys(named.values())
        found = [label for names in distinct for label in names]
        if sort and len(distinct) > 1:
            found.sort(key=natural)
        common[name] = tuple(dict.fromkeys([*stored.get(name, ()), *found])) if found else ()
    return common


def copy_part(part: Stored, writer: Writer) -> None:
    """Write the records of a part under the writer's schema."""
    wanted = writer.schema
    for name, names in part.index.classes.items():
        if names and name in wanted and wanted[name].meaning != "label":
            raise SchemaError(f"field {quote(name)} has class names, which {wanted[name]} would lose.")
    copy_records(part, writer, list(part.index.layout.schema("A part")))
