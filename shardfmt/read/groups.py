"""Finding the groups of a mixture in a data set."""

from functools import partial

import numpy as np
from xxhash import xxh3_64_hexdigest

from shardfmt.arrays import Numbers
from shardfmt.errors import UsageError, quote
from shardfmt.read.reader import Reader
from shardfmt.read.view import View
from shardfmt.read.views.concat import SourceColumn
from shardfmt.read.views.with_columns import WithColumns
from shardfmt.sampling.groups import Groups, LabelGroups, PartGroups
from shardfmt.sampling.order_options import SOURCE


def groups_of(reader: Reader, name: str, option: str) -> Groups:
    """The classes of the label field `name`, which the user gave as `option`. A stored field is read once."""
    view = reader.view
    if name == SOURCE and name not in reader.known:
        raise UsageError(
            f'A mixture needs groups. Name them with concat({{"web": ..., "code": ...}}), or with {option}=.'
        )
    field = reader.known.get(name) or reader.field(name)
    if field.meaning != "label" or field.shape:
        raise UsageError(f"{option} needs a field of single labels, but {quote(name)} is {field}. Pack it as label.")
    sources = source_column(view, name)
    if sources is not None:
        return PartGroups(sources.named_parts)
    labels, present = view.column(name, reader.verify)
    if present is not None and not present.all():
        raise UsageError(f"{option}: {np.count_nonzero(~present):,} records have no {quote(name)}. Filter them out.")
    names = reader.classes.get(name, ())
    if not names:
        values, labels = np.unique(labels, return_inverse=True)
        names = tuple(map(str, values.tolist()))
    return LabelGroups(names, labels, view, partial(_identify, view.base if isinstance(view, WithColumns) else view))


def source_column(view: View, name: str | None) -> SourceColumn | None:
    """The field, if it says which part of this very view a record is from."""
    column = view.added.get(name or "") if isinstance(view, WithColumns) else None
    return column if isinstance(column, SourceColumn) else None


def _identify(view: View, records: Numbers) -> str:
    """By where the records are stored, so that it does not change when a filter removes another group."""
    roots = " ".join(root.fingerprint for root in view.roots).encode()
    return xxh3_64_hexdigest(roots + view.resolve(records).astype("<i8").tobytes())
