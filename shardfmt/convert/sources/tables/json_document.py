"""A JSON file that is one object: the records of the table that it holds, or else itself as one record."""

import logging
from typing import Any

from shardfmt.arguments import option
from shardfmt.convert.settings import PackSettings
from shardfmt.errors import InputError, listing
from shardfmt.storage.location import Location


def records_in(document: dict[str, Any], path: Location, is_only_file: bool, options: PackSettings) -> list[Any]:
    if options.format or not _may_hold_records(document):
        return [document]
    records = _pandas_table(document)
    if records is not None:
        return records
    lists = [key for key, member in document.items() if _is_list_of(member, dict)]
    if is_only_file and len(lists) == 1:
        others = [key for key in document if key not in lists]
        if others:
            options.note(f"{path}: skipped {listing(others, 3)}, beside the records in {listing(lists)}", logging.INFO)
        return list(document[lists[0]])
    raise InputError(
        f"{path}: this is one JSON document, and it is not clear what its records are. If the whole of it is one, pass "
        f"{option('format', 'jsonl')}. Otherwise load it in Python, and pass its records to shardfmt.pack."
    )


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)


def _is_numbered(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(map(str.isdigit, value))


def _may_hold_records(document: dict[str, Any]) -> bool:
    """Whether an object is like a table: rows under one key, rows by key, or columns."""
    members = list(document.values())
    has_rows = any(_is_list_of(member, dict) or _is_list_of(member, list) for member in members)
    is_keyed = any(_is_numbered(value) and len(value) > 1 for value in [document, *members])
    are_all_collections = bool(members) and all(isinstance(each, dict | list) and len(each) > 1 for each in members)
    return has_rows or is_keyed or are_all_collections


def _pandas_table(document: dict[str, Any]) -> list[Any] | None:
    """The records, if the document has a form that `to_json` writes for a frame whose rows are numbered."""
    members = list(document.values())
    if document.keys() - {"index"} == {"columns", "data"}:
        columns = document["columns"]
        rows = document["data"]
        if not (isinstance(columns, list) and _is_list_of(rows, list)):
            return None
        names = list(map(str, columns))
        index = document.get("index", list(range(len(rows))))
        if index != list(range(len(rows))):
            if not (isinstance(index, list) and len(index) == len(rows)):
                return None
            names = ["index", *names]
            rows = [[key, *row] for key, row in zip(index, rows, strict=True)]
        if any(len(row) != len(set(names)) for row in [names, *rows]):
            return None
        return [dict(zip(names, row, strict=True)) for row in rows]
    if not all(isinstance(member, dict) and member.keys() == members[0].keys() for member in members):
        return None
    if _is_counted(members[0]) and not _is_numbered(document):
        return [{name: column[key] for name, column in document.items()} for key in members[0]]
    if _is_counted(document) and not _is_numbered(members[0]):
        return members
    return None


def _is_counted(members: dict[str, Any]) -> bool:
    """Whether the keys are 0, 1, 2 and so on. Other keys may be ids, which would be lost."""
    return list(members) == list(map(str, range(len(members))))
