"""Pack training data once; read it fast and checked from PyTorch, Keras or JAX."""

from shardfmt.convert.assemble import commit
from shardfmt.convert.export import export
from shardfmt.convert.pack import pack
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
from shardfmt.format.field import Field
from shardfmt.load.loader import Loader
from shardfmt.read.dataset import Dataset, concat, open
from shardfmt.write.parts import PartWriter, Receipt
from shardfmt.write.writer import Writer

__version__ = "0.1.0"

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
    "commit",
    "concat",
    "export",
    "open",
    "pack",
]
