"""What a stage is, what it is built from, and what it is given with each batch."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.arrays import Numbers
from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field, format_shape
from shardfmt.format.foreign import to_numpy
from shardfmt.load.options import RecordOptions
from shardfmt.load.readahead import ReadAhead
from shardfmt.load.stats import Stats
from shardfmt.media.clip import VideoStart
from shardfmt.media.pictures import MapRows as MapRows
from shardfmt.media.recipe import Recipe
from shardfmt.read.reader import Reader
from shardfmt.sampling.keys import Keys
from shardfmt.storage import buffers
from shardfmt.storage.size import format_size

MAX_STACK = 2**34  # Bytes of one resized or padded field in a batch.

Batch = dict[str, Any]  # Each *entry* is a stacked array, a `Ragged` or a list.
Schema = dict[str, Field]  # For each entry, the type of one record's share.


def map_in_turn(function: Callable[[int], Any], count: int) -> Iterable[Any]:
    return map(function, range(count))


def no_key() -> int:
    """For a batch that needs no randomness."""
    return 0


@dataclass(slots=True)
class BatchContext:
    """What goes along with a batch while it is made."""

    numbers: Numbers  # The record in each row.
    make_record_keys: Callable[[], Keys] | None = None  # `None` for a batch that needs no randomness.
    batch_key: Callable[[], int] = no_key
    map_rows: MapRows = map_in_turn
    upcoming: Numbers | None = None  # Records of later batches that the disk may start on.
    present: dict[str, NDArray[np.bool_]] = field(default_factory=dict)  # For each nullable field.
    video_starts: dict[int, VideoStart] = field(default_factory=dict)  # By row, of the record's first video.
    _record_keys: Keys | None = None

    @property
    def record_keys(self) -> Keys:
        """For each row, the key of its record's randomness."""
        if self._record_keys is None:
            make = self.make_record_keys
            self._record_keys = make() if make else np.zeros(len(self.numbers), np.uint64)
        return self._record_keys


class Stage:
    """One step in making a batch. Threads share it, and it pickles.

    Its constructor takes a `Setup`, checks its options, and notes there what later stages must know.
    """

    is_needed = True  # For these options and fields.
    goes_record_by_record = False  # Its work then gains from many threads.
    calls_the_user = False  # The types that it gives are then only known by trying it.
    needs_one_step = False  # Otherwise it may be given the records of several steps at once.

    def __init__(self, setup: "Setup") -> None:
        pass

    @property
    def has_little_work(self) -> bool:
        """For each record, as far as it knows. Python's part of a batch then matters, and steps are made together."""
        return not self.goes_record_by_record

    def types_after(self, types: Schema) -> Schema:
        return types

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        """It may change the batch that it is given."""
        raise NotImplementedError


@dataclass(frozen=True)
class StageChain:
    """Stages that make a batch from nothing. Its entries have the order of `names`, until a transform changes that."""

    stages: Sequence[Stage]
    names: Sequence[str]

    def __call__(self, context: BatchContext) -> Batch:
        batch = dict.fromkeys(self.names)
        for stage in self.stages:
            batch = stage(batch, context)
        return batch


@dataclass
class Setup:
    """What the stages of one pipeline are built from, and what each leaves for those after it."""

    reader: Reader
    metadata: Mapping[str, Any]
    options: RecordOptions
    stats: Stats
    read_ahead: ReadAhead
    types: Schema  # After the stages so far, or before the first that calls the user.
    read_types: Schema  # After the stages so far that several steps can share.
    stages: list[Stage] = field(default_factory=list)
    owners: dict[str, str] = field(default_factory=dict)  # For each companion, such as `x__present`, its field.
    images: dict[str, Recipe] = field(default_factory=dict)  # Entries of decoded images, with their channels last.
    image_lists: list[str] = field(default_factory=list)  # Those in which a record has a list, for the sizes vary.
    bands: dict[str, int | None] = field(default_factory=dict)  # Entries of maps that have bands last, and how many.
    following: list[str] = field(default_factory=list)  # Entries under the geometry: images, masks and maps, the rest.
    missing_masks: dict[str, int] = field(default_factory=dict)  # For each decoded mask, the id of a missing one.
    shows_missing: set[str] = field(default_factory=set)  # Entries whose missing values show without a companion.
    pad_values: dict[str, Any] = field(default_factory=dict)  # Entries that are one array, though they have a * axis.
    transformed_axes: "Axes | None" = None

    @property
    def axes(self) -> "Axes":
        return self.transformed_axes or Axes(self.types)

    def stages_so_far(self) -> StageChain:
        """For a stage that must try the user's function on some records."""
        return StageChain(list(self.stages), list(self.read_types))


class Axes:
    """Which axes of an entry vary from record to record, also after a transform. One batch alone cannot show that.

    `types` are those before any transform. `examples` gives what the transform makes of a sample of the records, and is
    called only if the types do not settle a question.
    """

    def __init__(self, types: Schema, examples: Callable[[], Iterable[Mapping[str, Any]]] = tuple) -> None:
        self.types = types
        self.examples = examples
        self._example_shapes: dict[str, set[tuple[int, ...]]] | None = None

    def is_ragged(self, name: str) -> bool:
        """Whether the transform gives this entry more than one shape."""
        return len(self._shapes_in_examples(name)) > 1

    def varying(self, name: str, shapes: Sequence[Sequence[int]]) -> list[int]:
        """For an entry whose values in one batch have `shapes`, all of one length. If no axis varies, the first."""
        axis_count = len(shapes[0])
        if axis_count == 1:
            return [0]
        declared = self.types[name].shape if name in self.types else ()
        is_as_declared = len(declared) == axis_count and all(
            size in (None, shape[axis]) for axis, size in enumerate(declared) for shape in shapes
        )
        if is_as_declared and None in declared:
            return [axis for axis, size in enumerate(declared) if size is None]
        known = [*shapes, *(shape for shape in self._shapes_in_examples(name) if len(shape) == axis_count)]
        return [axis for axis in range(axis_count) if len({shape[axis] for shape in known}) > 1] or [0]

    def _shapes_in_examples(self, name: str) -> set[tuple[int, ...]]:
        if self._example_shapes is None:
            shapes: dict[str, set[tuple[int, ...]]] = {}
            for record in self.examples():
                for key, value in record.items():
                    if is_numeric(value):
                        shapes.setdefault(key, set()).add(to_numpy(value).shape)
            self._example_shapes = shapes
        return self._example_shapes.get(name, set())


def is_numeric(value: Any) -> bool:
    """A number, an array, or a flat list of numbers such as a tokenizer gives."""
    if isinstance(value, list):
        return all(isinstance(item, int | float | np.number) for item in value)
    return isinstance(value, int | float) or hasattr(value, "__array__")


def with_companions(types: Schema, companions: Mapping[str, Schema]) -> Schema:
    """`types`, with each field's companions right behind it."""

    def entries() -> Iterator[tuple[str, Field]]:
        for name, kind in types.items():
            yield name, kind
            yield from companions.get(name, {}).items()

    return dict(entries())


def new_stack(name: str, shape: tuple[int, ...], dtype: np.dtype[Any], option: str) -> NDArray[Any]:
    """Room for an entry of a batch, whose `shape` comes from `option`."""
    size = math.prod(shape) * dtype.itemsize
    if size > MAX_STACK:
        raise UsageError(
            f"{option}: a batch of field {quote(name)} would be {dtype.name}{format_shape(shape)}, which is "
            f"{format_size(size)}; the limit is {format_size(MAX_STACK)}. Choose a smaller {option} or batch_size."
        )
    return buffers.array(shape, dtype)
