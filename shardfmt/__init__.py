"""Pack training data once; read it fast and checked from PyTorch, Keras or JAX."""

import importlib
from typing import TYPE_CHECKING

from shardfmt.errors import (
    ConflictError,
    CorruptError,
    DependencyError,
    Error,
    ExistsError,
    FieldError,
    ForbiddenError,
    InputError,
    NotFoundError,
    RangeError,
    SchemaError,
    StorageError,
    UnsupportedError,
    UsageError,
)

__version__ = "0.3.1"

__all__ = [
    "ConflictError",
    "CorruptError",
    "Dataset",
    "DependencyError",
    "Error",
    "ExistsError",
    "Field",
    "FieldError",
    "ForbiddenError",
    "InputError",
    "Loader",
    "NotFoundError",
    "PartWriter",
    "RangeError",
    "Receipt",
    "SchemaError",
    "StorageError",
    "UnsupportedError",
    "UsageError",
    "Writer",
    "augment",
    "commit",
    "concat",
    "export",
    "gc",
    "merge",
    "open",
    "pack",
    "repair",
    "verify",
]

if TYPE_CHECKING:
    from shardfmt import augment
    from shardfmt.convert.export.run import export
    from shardfmt.convert.pack.run import pack
    from shardfmt.format.field import Field
    from shardfmt.load.loader import Loader
    from shardfmt.read.dataset import Dataset, concat, open
    from shardfmt.write.maintenance import gc, merge, repair, verify
    from shardfmt.write.parts.commit_parts import commit
    from shardfmt.write.parts.receipt import Receipt
    from shardfmt.write.parts.writer import PartWriter
    from shardfmt.write.writer import Writer
else:
    # Imported at first use, so that `shardfmt --help` does not wait for NumPy, nor a reader for the writers.
    _HOMES = {
        "Dataset": "read.dataset",
        "Field": "format.field",
        "Loader": "load.loader",
        "PartWriter": "write.parts.writer",
        "Receipt": "write.parts.receipt",
        "Writer": "write.writer",
        "commit": "write.parts.commit_parts",
        "concat": "read.dataset",
        "export": "convert.export.run",
        "open": "read.dataset",
        "pack": "convert.pack.run",
        **dict.fromkeys(["gc", "merge", "repair", "verify"], "write.maintenance"),
    }

    def __getattr__(name: str) -> object:
        if name == "augment":
            return importlib.import_module(f"{__name__}.augment")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = found = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
