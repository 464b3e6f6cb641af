"""Putting data sets together: one after another, or side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardfmt.errors import SchemaError, UsageError, listing, quote
from shardfmt.format.class_lists import ClassLists
from shardfmt.format.field import Field
from shardfmt.read.alignment import check_pandas_index, check_shared_fields
from shardfmt.read.columns import PRESENT
from shardfmt.read.lineage import fits_beside
from shardfmt.read.reader import Reader
from shardfmt.read.view import View
from shardfmt.read.views.concat import Concat, SourceColumn
from shardfmt.read.views.with_columns import InMemory, WithColumns
from shardfmt.sampling.order_options import SOURCE


def one_after_another(parts: Sequence[Reader], names: Sequence[str] | None) -> Reader:
    """With `names`, the field `__source__` says which part a record is from, in place of any that the parts have."""
    schemas = [{n: field for n, field in part.schema.items() if names is None or n != SOURCE} for part in parts]
    first = parts[0]
    classes = ClassLists({})
    for part, schema in zip(parts, schemas, strict=True):
        for name in schemas[0] | schema:
            ours, theirs = (str(each.get(name, "absent")) for each in (schemas[0], schema))
            if ours != theirs:
                raise SchemaError(f"Field {quote(name)} is {ours} in {first.view!r}, but {theirs} in {part.view!r}.")
        lists = ClassLists(part.classes).only(schema if len(part.view) else ())
        classes = lists | classes
        for name in (name for name in lists if not lists.is_stored_alike(classes, name)):
            shorter, longer = sorted((classes[name], part.classes[name]), key=len)
            if longer[: len(shorter)] != shorter or (longer and not shorter):
                raise SchemaError(
                    f"Field {quote(name)} has the classes {listing(part.classes[name])} in {part.view!r}, but "
                    f"{listing(classes[name])} before it. Pack them with one class list."
                )
            classes |= ClassLists({name: longer})
    views = [part.view if names is None else _without_source(part.view) for part in parts]
    verify = any(part.verify for part in parts)
    asked_for = frozenset[str]().union(*(part.asked_for for part in parts))
    known = schemas[0] | _flags_of_windows(parts)
    joined = Reader(Concat(views), schemas[0], verify, ClassLists(first.classes) | classes, known, asked_for)
    if names is None:
        return joined
    sources = SourceColumn(dict(zip(names, views, strict=True)))
    return _beside(joined, Reader(sources, {SOURCE: Field.parse("label")}, False, {SOURCE: tuple(names)}))


def _flags_of_windows(parts: Sequence[Reader]) -> dict[str, Field]:
    """The `__present` fields that all the parts have. A loader needs them for `fill`, even if they are not selected."""
    flags = {name: field for name, field in parts[0].known.items() if name.endswith(PRESENT)}
    return {name: field for name, field in flags.items() if all(part.known.get(name) == field for part in parts)}


def _without_source(view: View) -> View:
    """So that `concat` in a loop does not nest."""
    return view.base if isinstance(view, WithColumns) and view.added.keys() == {SOURCE} else view


def side_by_side(records: Reader, columns: Reader | Mapping[str, Any]) -> Reader:
    if isinstance(columns, Mapping):
        arrays = InMemory(columns, len(records.view))
        for name, values in columns.items():
            check_pandas_index(values, f"Column {quote(name)}", records)
        added = Reader(arrays, arrays.schema, False, {})
        check_shared_fields(records, added)
        return _beside(records, added)
    if len(columns.view) != len(records.view):
        raise UsageError(
            f"{columns.view!r} has {len(columns.view):,} records, but {records.view!r} has {len(records.view):,}. "
            "with_columns needs one for each."
        )
    if not fits_beside(columns.view, records.view):
        raise UsageError(
            f"{columns.view!r} was made from other records than {records.view!r}, or from another order of them. "
            "Add it to the data set or view that it was made from, and select records after that."
        )
    check_shared_fields(records, columns)
    return _beside(records, columns)


def _beside(records: Reader, columns: Reader) -> Reader:
    view = WithColumns(records.view, dict.fromkeys(columns.schema, columns.view))
    classes = ClassLists(records.classes).only(records.classes.keys() - columns.schema)
    classes |= ClassLists(columns.classes).only(columns.schema)
    schema = records.schema | columns.schema
    known = {**records.known, **columns.schema}
    return Reader(view, schema, records.verify or columns.verify, classes, known, records.asked_for | columns.asked_for)
