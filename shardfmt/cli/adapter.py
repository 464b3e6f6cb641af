"""Importing an adapter for a command."""

import importlib.util
from types import ModuleType


def adapter(name: str) -> ModuleType:
    """The wheel's own copy comes first, because the user's `adapters` may hide ours. A checkout has none."""
    package = "shardfmt.adapters" if importlib.util.find_spec("shardfmt.adapters") else "adapters"
    return importlib.import_module(f"{package}.{name}")
