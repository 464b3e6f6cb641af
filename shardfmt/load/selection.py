"""Which fields a loader reads, and its options with each pattern replaced by the fields that it stands for."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from shardfmt.errors import UsageError, listing, quote
from shardfmt.format.field import Field
from shardfmt.load.options import RecordOptions, as_list
from shardfmt.load.stages.cast import cast_type
from shardfmt.read.dataset import Dataset, PathOrDataset, open, reader_of
from shardfmt.read.patterns import expanded, is_pattern, matches
from shardfmt.read.reader import Reader
from shardfmt.read.stored import stored_in

Stacks = dict[str, list[str]]  # The fields of each matrix.


class Selection(NamedTuple):
    dataset: Dataset
    options: RecordOptions  # `stack` lists fields, and `cast` and `fill` name those in place of a matrix.


def select(source: PathOrDataset, options: RecordOptions) -> Selection:
    verify = options.verify
    if verify is None:
        verify = reader_of(source).verify if isinstance(source, Dataset) else True
    whole = _opened(source, options)
    known = whole.schema
    where = repr(reader_of(whole).view)
    matrix_names = list(options.stack or ())
    named = expanded((name for name in as_list(options.fields) if name not in matrix_names), known, where)
    stacks = _stacks(options, whole, named)

    fields = options.fields
    if fields is None:
        selected = open(whole, verify=verify)
    else:
        # A target that is not stored is for a transform to make.
        targets = [name for name in as_list(options.target) if name not in stacks]
        targets = [name for name in targets if name in known or not options.has_transform]
        stacked = [name for names in stacks.values() for name in names]
        selected = open(whole, fields=[*named, *stacked, *targets], verify=verify)
        if is_pattern(fields, [*known, *stacks]):  # It gives a dict, however many fields match.
            fields = named
    _check_names(stacks, selected.schema, fields, as_list(options.target))

    cast = _by_field(options.cast or {}, selected.schema, stacks, where)
    for matrix, names in stacks.items():
        dtype = _matrix_dtype(matrix, {name: selected.schema[name] for name in names}, cast)
        cast |= dict.fromkeys(names, dtype)
    fill = options.fill
    if isinstance(fill, Mapping):
        fill = _by_field(fill, selected.schema, stacks, where)
    return Selection(selected, dataclasses.replace(options, fields=fields, cast=cast, fill=fill, stack=stacks))


def _opened(source: PathOrDataset, options: RecordOptions) -> Dataset:
    """With all the fields that may be selected. One of an unknown type is refused only if it is asked for."""
    if isinstance(source, Dataset):
        return source
    if options.fields is None:
        return open(source)
    dataset = open(source, fields=[])
    reader = reader_of(dataset)
    layout = stored_in(reader.view)[0].index.layout
    named = [*as_list(options.fields), *as_list(options.target)]
    layout.select([name for name in named if name in layout.field_numbers], repr(reader.view))
    return Dataset(Reader(reader.view, reader.known, reader.verify, reader.classes), dataset.metadata)


def _stacks(options: RecordOptions, dataset: Dataset, named: list[str]) -> Stacks:
    """A pattern leaves out the target, and keeps to `fields` if it matches any of those."""
    reader = reader_of(dataset)
    targets = as_list(options.target)
    given = {matrix: as_list(names) for matrix, names in (options.stack or {}).items()}
    of_targets = expanded((n for m in targets for n in given.get(m, ())), reader.schema, repr(reader.view))
    stacks: Stacks = {}
    for matrix, names in given.items():
        left_out = {*targets, *(() if matrix in targets else of_targets)}
        candidates = [name for name in reader.schema if name not in left_out]
        stacks[matrix] = []
        for name in names:
            if is_pattern(name, reader.schema):
                found = expanded([name], candidates, repr(reader.view))
                stacks[matrix] += [each for each in found if each in named] or found
            else:
                reader.field(name)
                stacks[matrix].append(name)
    return stacks


def _check_names(stacks: Stacks, selected: Collection[str], fields: Any, targets: list[str]) -> None:
    owners: dict[str, str] = {}
    for matrix, names in stacks.items():
        for name in names:
            if name in owners:
                places = quote(matrix) + " twice" if owners[name] == matrix else listing([owners[name], matrix])
                raise UsageError(f"stack has field {quote(name)} in {places}. Give each field one place.")
            if name in targets and name not in stacks:
                raise UsageError(
                    f"Field {quote(name)} is the target, and also in {quote(matrix)}. Leave it out of stack."
                )
            owners[name] = matrix
    for matrix in stacks:
        if matrix in selected and matrix not in owners:
            raise UsageError(f"stack makes {quote(matrix)}, but a field has that name. Choose another for the matrix.")
        if isinstance(fields, str) and matrix not in (fields, *targets):
            raise UsageError(
                f"A bare array leaves no room for {quote(matrix)} of stack. Pass fields=[{quote(fields)}]."
            )


def _by_field(values: Mapping[str, Any], known: Collection[str], stacks: Stacks, where: str) -> dict[str, Any]:
    """A field's own name counts before that of its matrix, and that before a pattern. The last pattern counts first."""
    by_pattern: dict[str, Any] = {}
    by_matrix: dict[str, Any] = {}
    by_name = {}
    for key, value in values.items():
        if key in stacks:
            by_matrix |= dict.fromkeys(stacks[key], value)
        elif is_pattern(key, known):
            names = [name for matrix in matches(key, stacks) for name in stacks[matrix]]
            by_pattern |= dict.fromkeys(names + matches(key, known) or expanded([key], known, where), value)
        else:
            by_name[key] = value
    return by_pattern | by_matrix | by_name


def _matrix_dtype(matrix: str, fields: Mapping[str, Field], cast: Mapping[str, Any]) -> str:
    """The dtype that NumPy would give the fields together, after their casts."""
    first_name, first = next(iter(fields.items()))
    for name, field in fields.items():
        if field.placement != "record" or field.meaning not in (None, "label"):
            advice = 'Pack it as "label" to get class numbers.' if field.dtype == "str" else "Leave it out of stack."
            raise UsageError(f"Field {quote(name)} is {field}, so it cannot be a column of {quote(matrix)}. {advice}")
        if field.shape != first.shape:
            raise UsageError(
                f"The columns of {quote(matrix)} need one shape, but field {quote(first_name)} is {first} and "
                f"{quote(name)} is {field}. Leave one of them out of stack."
            )
    types = {name: cast_type(name, field, cast[name]) if name in cast else field for name, field in fields.items()}
    dtypes = sorted({field.dtype for field in types.values()})
    if len(dtypes) == 1:
        return dtypes[0]
    if any(dtype.startswith(("datetime", "bfloat")) for dtype in dtypes):
        raise UsageError(
            f"The columns of {quote(matrix)} are {listing(dtypes)}, which have no common type. Choose one, as in "
            f'cast={{{quote(matrix)}: "float64"}}.'
        )
    return np.result_type(*dtypes).name
