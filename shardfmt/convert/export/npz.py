"""Writing a data set as an `.npz` file, with an array for each field."""

import json
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib import format as npy

from shardfmt.arguments import option
from shardfmt.convert.description import SCHEMA_NAME, description
from shardfmt.errors import UnsupportedError, quote
from shardfmt.read.columns import PRESENT, companion, filled
from shardfmt.read.dataset import Dataset, open, reader_of
from shardfmt.read.ragged import listed
from shardfmt.read.reader import Reader
from shardfmt.storage.size import format_size

# NumPy pads every text to the longest, at 4 bytes a character. Past both limits, the export is refused.
_MOST_GROWTH = 100
_FREE_SIZE = 2**24
_TEXTS_SIZE = 2**24  # Bytes of padded texts at a time.


def write(dataset: Dataset, advance: Callable[[float], object], out: str, compress: bool) -> None:
    """A zip file is written one member at a time, so each field is read on its own."""
    schema = dataset.schema
    flags = {name: companion(name, PRESENT, schema) for name, field in schema.items() if field.nullable}
    members = {f"{name}.npy" for name in (*schema, *flags.values())} | {SCHEMA_NAME}
    for name, field in schema.items():
        problem = None
        if field.placement != "record" and (field.dtype, field.shape) != ("str", ()):
            problem = f"is {field}, and .npz holds only text and arrays of one shape"
        elif name in members:
            problem = "has the name of another member of the .npz file, so NumPy would not find it"
        elif not name.isprintable() or "\\" in name or name[1:2] == ":" or {"", ".."} & set(name.split("/")[:-1]):
            problem = "has a name that is not safe for a member of a zip file"
        if problem:
            advice = f"Leave it out with {option('fields')}, or export to parquet or tfrecord."
            raise UnsupportedError(f"Field {quote(name)} {problem}. {advice}")
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED) as archive:
        presence = {}
        for name, field in schema.items():
            reader = reader_of(open(dataset, fields=[name]))
            dtype = _dtype(reader, name)
            presence[name] = [np.zeros(0, bool)]
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": dtype.str, "fortran_order": False, "shape": (len(dataset), *field.shape)}
                npy.write_array_header_1_0(member, header)
                for numbers, columns in reader.batches():
                    values = listed(filled(columns[name], field))
                    step = max(1, _TEXTS_SIZE // dtype.itemsize)
                    for start in range(0, len(numbers), step):
                        member.write(np.asarray(values[start : start + step], dtype).tobytes())
                    presence[name] += [present] if (present := columns[name].present) is not None else []
                    advance(len(numbers) / len(schema))
        for name, flag in flags.items():
            with archive.open(f"{flag}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, np.concatenate(presence[name]))
        facts = description(dataset)
        if any(facts["classes"].values()) or facts["metadata"]:
            archive.writestr(zipfile.ZipInfo(SCHEMA_NAME), json.dumps(facts))


def _dtype(reader: Reader, name: str) -> np.dtype[Any]:
    field = reader.schema[name]
    if field.is_array:
        return np.dtype(np.float32) if field.dtype == "bfloat16" else field.numpy_dtype
    longest = 1
    total = len(reader.view)
    for _, columns in reader.batches():
        texts = listed(filled(columns[name], field))
        if any(text.endswith("\0") for text in texts):
            raise UnsupportedError(f"Field {quote(name)} has text that ends in NUL, which NumPy drops. Try parquet.")
        longest = max(longest, *map(len, texts))
        total = total + sum(map(len, texts))
    size = 4 * longest * len(reader.view)
    if size > max(_FREE_SIZE, _MOST_GROWTH * 4 * total):
        raise UnsupportedError(
            f"Field {quote(name)} would take {format_size(size)}, because .npz pads every text to the longest "
            f"({longest:,} characters). That is over {_MOST_GROWTH} times its texts. Export to parquet."
        )
    return np.dtype(f"<U{longest}")
