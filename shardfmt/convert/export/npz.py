"""Writing a data set as an `.npz` file, with an array for each field."""

import json
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from shutil import copyfileobj
from typing import Any

import numpy as np
from numpy.lib import format as npy

from shardfmt.convert.description import SCHEMA_NAME, description
from shardfmt.errors import UnsupportedError, quote
from shardfmt.format.field import Field
from shardfmt.options import option
from shardfmt.read.columns import PRESENT, blank, companion
from shardfmt.read.dataset import Dataset
from shardfmt.read.dataset import open as open_dataset


def write(dataset: Dataset, records: Iterator[dict[str, Any]], out: str, compress: bool) -> None:
    schema = dataset.schema
    for name, field in schema.items():
        if field.placement != "record" and (field.dtype, field.shape) != ("str", ()):
            raise UnsupportedError(
                f"Field {quote(name)} is {field}, and .npz holds only text and arrays of one shape. "
                f"Leave it out with {option('fields')}, or export to parquet or tfrecord."
            )
    dtypes = {name: _dtype(dataset, name, field) for name, field in schema.items()}
    flags = {name: companion(name, PRESENT, schema) for name, field in schema.items() if field.nullable}
    arrays = {name: (dtypes[name], schema[name].shape) for name in schema}
    arrays |= dict.fromkeys(flags.values(), (np.dtype(bool), ()))
    with ExitStack() as stack:
        # A zip file is written one member at a time, so each array goes to a temporary file first.
        files = {name: stack.enter_context(open(f"{out}.{place}", "w+b")) for place, name in enumerate(arrays)}
        for name, (dtype, shape) in arrays.items():
            header = {"descr": dtype.str, "fortran_order": False, "shape": (len(dataset), *shape)}
            npy.write_array_header_1_0(files[name], header)
        for record in records:
            for name, value in record.items():
                files[name].write(np.asarray(blank(schema[name]) if value is None else value, dtypes[name]).tobytes())
                if name in flags:
                    files[flags[name]].write(bytes([value is not None]))
        archive = stack.enter_context(
            zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED)
        )
        for name, file in files.items():
            file.seek(0)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                copyfileobj(file, member)
        facts = description(dataset)
        if any(facts["classes"].values()) or facts["metadata"]:
            archive.writestr(zipfile.ZipInfo(SCHEMA_NAME), json.dumps(facts))


def _dtype(dataset: Dataset, name: str, field: Field) -> np.dtype[Any]:
    if field.is_array:
        return np.dtype(np.float32) if field.dtype == "bfloat16" else field.numpy_dtype
    texts: Iterable[str] = (record[name] or "" for record in open_dataset(dataset, fields=[name]))
    longest = 1
    for text in texts:
        if text.endswith("\0"):
            raise UnsupportedError(f"Field {quote(name)} has text that ends in NUL, which NumPy drops. Try parquet.")
        longest = max(longest, len(text))
    return np.dtype(f"<U{longest}")
