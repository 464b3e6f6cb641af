"""Which axes of a field vary from record to record, also after a transform. One batch alone cannot show that."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from shardfmt.format.foreign import to_numpy
from shardfmt.load.stages.stage import Schema

Shape = Sequence[int]


class Axes:
    """`types` are those before any transform. `examples` gives what the transform makes of a sample of the records.

    It is called only if the types do not settle a question.
    """

    def __init__(self, types: Schema, examples: Callable[[], Iterable[Mapping[str, Any]]] = tuple) -> None:
        self.types, self.examples = types, examples
        self._seen: dict[str, set[Shape]] | None = None

    def is_ragged(self, name: str) -> bool:
        """Whether the transform gives this field more than one shape."""
        return len(self._shapes(name)) > 1

    def varying(self, name: str, shapes: Sequence[Shape]) -> list[int]:
        """For a field whose values in one batch have `shapes`, all of one length. If no axis varies, the first."""
        count, declared = len(shapes[0]), self.types[name].shape if name in self.types else ()
        if count == 1:
            return [0]
        fits = len(declared) == count and all(n in (None, s[axis]) for axis, n in enumerate(declared) for s in shapes)
        if fits and None in declared:
            return [axis for axis, n in enumerate(declared) if n is None]
        known = [*shapes, *(shape for shape in self._shapes(name) if len(shape) == count)]
        return [axis for axis in range(count) if len({shape[axis] for shape in known}) > 1] or [0]

    def _shapes(self, name: str) -> set[Shape]:
        if self._seen is None:
            seen: dict[str, set[Shape]] = {}
            for record in self.examples():
                for key, value in record.items():
                    if is_numeric(value):
                        seen.setdefault(key, set()).add(to_numpy(value).shape)
            self._seen = seen
        return self._seen.get(name, set())


def is_numeric(value: Any) -> bool:
    """A number, an array, or a flat list of numbers such as a tokenizer gives."""
    if isinstance(value, list):
        return all(isinstance(item, int | float | np.number) for item in value)
    return isinstance(value, int | float) or hasattr(value, "__array__")
