"""Finding another library's objects, on the call stack or the heap, where it gives no other way to them.

Only the adapters' `internals.py` use this. Nothing is imported for it, and a name that is gone finds nothing.
"""

import gc
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any


def frames(packages: str | tuple[str, ...]) -> Iterator[FrameType]:
    """The running functions of these packages, innermost first. Reading other frames' locals would keep them alive."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__", "").startswith(packages):
            yield frame
        frame = frame.f_back


def caller(packages: str | tuple[str, ...], *class_names: str) -> Any:
    """The innermost object of one of these classes that has a method running, or `None`."""
    for frame in frames(packages):
        owner = frame.f_locals.get("self")
        if any(kind.__name__ in class_names for kind in type(owner).__mro__):
            return owner
    return None


def instances(module_name: str, class_name: str) -> list[Any]:
    """Every object of a class, or of one of its direct subclasses. This takes tens of milliseconds."""
    kind = getattr(sys.modules.get(module_name), class_name, None)
    if kind is None:
        return []
    return [each for each in gc.get_referrers(kind, *kind.__subclasses__()) if issubclass(type(each), kind)]
