"""The part of decoding that makes masks, maps, boxes and points follow their record's image."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.arrays import Numbers, bounds_of
from shardfmt.errors import CorruptError, SchemaError, UsageError, listing, quote
from shardfmt.format.field import Field, format_shape
from shardfmt.kernel.image_twin import SIZE
from shardfmt.load.stages.decode import damage, some_values, value_getter
from shardfmt.load.stages.stage import Batch, BatchContext, Schema, Setup, new_stack
from shardfmt.media.boxes import box_problem, point_problem
from shardfmt.media.geometry import Size, Sizes, check_size
from shardfmt.media.maps import decode_map
from shardfmt.media.mask import decode_mask, size_mismatch
from shardfmt.media.operations import Shift
from shardfmt.media.recipe import Draws
from shardfmt.media.targets import move_boxes, move_points, place_values
from shardfmt.read.columns import MISSING_LABEL, companion
from shardfmt.read.ragged import Ragged, listed
from shardfmt.sampling.keys import Keys

VISIBLE = "__visible"

_BOXES = Field("float32", (None, 4))
_VISIBLE_SHARES = Field("float32", (None,))
_IGNORED = 255  # The id that losses are usually told to ignore.
_LOWEST_GREY_LEVEL = 32  # Ids are counted from 0. Grey levels that stand for classes lie far apart.
_MASKS_TO_SEE = 32
_MOST_SEARCHED = 512  # For masks that are not empty.


class DecodedImages(NamedTuple):
    """Those of one field in a batch."""

    name: str
    rows: Numbers  # The record of each.
    sizes: Sizes  # As stored, upright.
    draws: Draws


class _Leader(NamedTuple):
    """What a record's target of some size follows."""

    name: str
    draws: Draws  # One row of them.


class Targets:
    """A mask or a map follows the image of its size. Boxes and points follow the first image.

    In a record with no image, the first mask or map takes its place. With none of these, boxes and points stay.
    """

    def __init__(self, setup: Setup, stored: Schema) -> None:
        self._reader = setup.reader
        self._options = setup.options
        self._stored = stored
        self._boxes = [name for name, field in stored.items() if field.meaning == "boxes"]
        self._points = [name for name, field in stored.items() if field.meaning == "points"]
        self._with_pixels = [name for name in stored if name not in self._boxes + self._points]
        self.types = {name: self._decoded_type(name) for name in self._with_pixels + self._boxes + self._points}
        if not stored:
            return
        self._recipe = setup.options.recipe
        self._refuse_what_they_cannot_follow()
        self._borders = dict.fromkeys(self._with_pixels, 0)  # Where the geometry shows nothing of the source.
        for name in self._with_pixels:
            if stored[name].meaning == "mask" and not self._are_instances(name):
                is_taken = self._is_fill_an_object(name)
                self._borders[name] = 0 if is_taken else setup.options.mask_fill
                setup.missing_masks[name] = MISSING_LABEL if is_taken else setup.options.mask_fill
        self._flip_pairs = self._known_flip_pairs(setup) if self._points and setup.options.flip else []
        setup.owners |= {companion(name, VISIBLE, setup.reader.schema): name for name in self._boxes}
        setup.bands |= {name: field.shape[2] for name, field in self.types.items() if self._has_bands(name)}

    def _are_instances(self, name: str) -> bool:
        return self._stored[name].meaning == "mask" and len(self._stored[name].shape) in (1, 3)

    def _has_bands(self, name: str) -> bool:
        return self._stored[name].meaning == "map" and len(self.types[name].shape) == 3

    def _decoded_type(self, name: str) -> Field:
        field = self._stored[name]
        if name not in self._with_pixels:
            return Field("float32", field.shape, field.nullable)
        stored_size = field.shape[1:] if self._are_instances(name) else field.shape[:2]
        size = self._options.height_and_width or stored_size or (None, None)
        if self._are_instances(name):
            return Field("uint8", (None, *size), field.nullable)
        if field.meaning == "mask":
            return Field("int64", size, field.nullable)
        bands = field.shape[2:]
        if not field.is_array or None in bands:  # Only a value shows them.
            bands = next((values.shape[2:] for values in self._some_decoded(name, 1)), bands)
        return Field("float32", (*size, *bands), field.nullable)

    def _some_decoded(self, name: str, count: int) -> Iterator[NDArray[Any]]:
        return some_values(self._reader, name, count, partial(self._decoded, name))

    def _decoded(self, name: str, value: Any) -> NDArray[Any]:
        if isinstance(value, np.ndarray):
            if not value.size:
                raise CorruptError("it has no pixels")
            return value
        return (decode_map if self._stored[name].meaning == "map" else decode_mask)(value, self._options.exif)

    def _refuse_what_they_cannot_follow(self) -> None:
        if self._recipe.has_function:
            raise UsageError(
                f"augment: a function gets the image alone, so {listing(self._stored)} could not follow it. Use the "
                "operations of shardfmt.augment, or a transform, which gets the whole record."
            )
        objects = self._boxes + self._points + list(filter(self._are_instances, self._with_pixels))
        if objects and any(isinstance(each, Shift) and each.mirrors for each in self._recipe.operations):
            raise UsageError(
                f"augment: a Shift that mirrors the border would show objects twice, and {listing(objects)} has each "
                'once. Use padding_mode="constant".'
            )

    def _is_fill_an_object(self, name: str) -> bool:
        """As 255 is in masks of black and white. Masks are looked at only if the fill can be needed."""
        is_needed = self._options.resize == "pad" or self._recipe.warps or self._stored[name].nullable
        if self._options.mask_fill != _IGNORED or not is_needed:
            return False
        has_objects = False
        for ids in islice(filter(np.any, self._some_decoded(name, _MOST_SEARCHED)), _MASKS_TO_SEE):
            if ((ids > 0) & (ids < _LOWEST_GREY_LEVEL)).any():
                return False
            has_objects = True
        return has_objects

    def _known_flip_pairs(self, setup: Setup) -> list[tuple[int, int]]:
        pairs: Any = self._options.flip_pairs
        if pairs is None:
            pairs = setup.metadata.get("flip_pairs")
        if pairs is None and any(self._stored[name].shape[1] != 1 for name in self._points):
            raise UsageError(
                f"flip=True turns a left point of {listing(self._points)} into a right one, and the data set does not "
                "say which they are. Pass flip_pairs=[(1, 2), ...], or flip_pairs=[] if no points change places."
            )
        try:
            numbers = np.array(pairs or np.zeros((0, 2), int)) if not isinstance(pairs, np.ndarray) else pairs
        except ValueError:
            numbers = np.zeros(0)
        are_pairs = numbers.shape[1:] == (2,) and numbers.dtype.kind in "iu"
        if not are_pairs or (numbers < 0).any() or len(np.unique(numbers)) < numbers.size:
            raise UsageError(f"flip_pairs must be pairs of numbers from 0, each in one pair at most; found {pairs!r}.")
        return [(first, second) for first, second in numbers.tolist()]

    def move(self, batch: Batch, context: BatchContext, images: list[DecodedImages], keys: Keys) -> list[DecodedImages]:
        """Replaces the targets in the batch. Gives `images`, and then the masks and maps that stood in for one."""
        leaders: list[dict[Size, _Leader]] = [{} for _ in keys]
        for name, rows, sizes, draws in images:
            for place, (row, size) in enumerate(zip(rows.tolist(), sizes.tolist(), strict=True)):
                leaders[row].setdefault(tuple(size), _Leader(name, draws.select(place)))
        if self._with_pixels:
            getters = {name: value_getter(name, batch, context) for name in self._with_pixels}
            for name in getters:
                shape: Any = (len(keys), *self.types[name].shape)
                dtype = self.types[name].numpy_dtype
                batch[name] = [None] * len(keys) if None in shape else new_stack(name, shape, dtype, "image_size")
            list(context.map_rows(partial(self._place_record, getters, batch, context, leaders, keys), len(keys)))

        rows = np.flatnonzero(list(map(len, leaders)))
        firsts = [next(iter(each.items())) for each in leaders if each]
        draws = Draws(*(np.array([leader.draws[part] for _, leader in firsts]) for part in range(2)))
        for name in self._boxes:
            self._move_boxes(name, batch, context, rows, draws)
        for name in self._points:
            self._move_points(name, batch, context, rows, draws)
        if images or not firsts:
            return images
        return [DecodedImages(firsts[0][1].name, rows, np.array([size for size, _ in firsts]), draws)]

    def _place_record(
        self,
        getters: dict[str, Callable[[int], Any]],
        batch: Batch,
        context: BatchContext,
        leaders: Sequence[dict[Size, _Leader]],
        keys: Keys,
        row: int,
    ) -> None:
        follow = partial(self._leader, leaders[row], keys[row : row + 1])
        for name, get_value in getters.items():
            value = get_value(row)
            if value is None:  # `Fill` gives it a value.
                continue
            try:
                if self._are_instances(name):
                    batch[name][row] = self._placed_instances(name, value, follow, leaders[row])
                    continue
                values = self._decoded(name, value)
                field = self.types[name]
                if values.shape[2:] != field.shape[2:]:
                    raise CorruptError(
                        f"its shape is {format_shape(values.shape)}, but other maps of this field are "
                        f"{format_shape((None, None, *field.shape[2:]))}"
                    )
                frame, steps = follow(name, values.shape[:2])
                if isinstance(batch[name], list):
                    batch[name][row] = np.empty((*frame[SIZE].astype(int), *values.shape[2:]), field.numpy_dtype)
                place_values(values, frame, steps, self._borders[name], batch[name][row])
            except CorruptError as error:
                raise damage(self._reader, context, row, name, error) from error

    def _leader(self, leaders: dict[Size, _Leader], keys: Keys, name: str, size: Size) -> Draws:
        if not leaders:
            draws = self._recipe.draw(np.array([size]), keys).select(0)
            height, width = draws.frames[SIZE].astype(int).tolist()
            check_size((height, width), "resized, it would be")
            leaders[size] = _Leader(name, draws)
        if size not in leaders:
            other_size, other = next(iter(leaders.items()))
            raise size_mismatch(size, other_size, f"field {quote(other.name)}", str(self._stored[name].meaning))
        return leaders[size].draws

    def _placed_instances(
        self, name: str, masks: Any, follow: Callable[[str, Size], Draws], leaders: dict[Size, _Leader]
    ) -> NDArray[np.uint8]:
        """1 wherever a mask is not 0."""
        size = [side or 0 for side in self.types[name].shape[1:]]
        if leaders:
            size = next(iter(leaders.values())).draws.frames[SIZE].astype(int).tolist()
        placed: NDArray[np.uint8] = np.empty((0, *size), np.uint8)
        for number, mask in enumerate(masks):
            ids = self._decoded(name, mask)
            frame, steps = follow(name, ids.shape)
            shape: Any = (len(masks), *frame[SIZE].astype(int).tolist())
            if not number:
                placed = new_stack(name, shape, placed.dtype, "image_size")
            elif shape != placed.shape:
                raise CorruptError("its masks differ in size")
            place_values(ids if ids.dtype == bool else ids != 0, frame, steps, 0, placed[number])
        return placed

    def _checked(
        self, name: str, values: Sequence[NDArray[Any]], context: BatchContext, problem_of: Callable[[Any], str | None]
    ) -> None:
        if problem_of(np.concatenate([value.reshape(-1, value.shape[-1]) for value in values])):
            row, problem = next((row, problem) for row, problem in enumerate(map(problem_of, values)) if problem)
            raise SchemaError(f"{self._reader.where(int(context.numbers[row]))}, field {quote(name)}: {problem}.")

    def _move_boxes(self, name: str, batch: Batch, context: BatchContext, rows: Numbers, draws: Draws) -> None:
        """`draws` are those of `rows`, the records that have a geometry."""
        values = [np.empty((0, 4), np.float32) if value is None else value for value in listed(batch[name])]
        self._checked(name, values, context, box_problem)
        boxes = np.concatenate(values)
        counts = np.array(list(map(len, values)), np.int64)
        self._check_in_line(name, counts, batch, context)
        shares = np.ones(len(boxes), np.float32)
        moves = np.isin(np.arange(len(counts)), rows).repeat(counts)
        if moves.any():
            boxes[moves], shares[moves] = move_boxes(
                boxes[moves], draws.select(np.arange(len(rows)).repeat(counts[rows]))
            )
        bounds = bounds_of(counts)
        batch[name] = Ragged(_BOXES, boxes.reshape(-1).view(np.uint8), bounds * 4 * boxes.itemsize, counts[:, None])
        batch[name + VISIBLE] = Ragged(
            _VISIBLE_SHARES, shares.view(np.uint8), bounds * shares.itemsize, counts[:, None]
        )

    def _check_in_line(self, name: str, counts: Numbers, batch: Batch, context: BatchContext) -> None:
        """With one field of each, mask `i` belongs to box `i`."""
        instances = list(filter(self._are_instances, self._with_pixels))
        if len(instances) != 1 or len(self._boxes) != 1:
            return
        present = context.present.get(name)
        for row, masks in enumerate(batch[instances[0]]):
            if masks is not None and len(masks) != counts[row] and (present is None or present[row]):
                raise SchemaError(
                    f"{self._reader.where(int(context.numbers[row]))}: {quote(instances[0])} has {len(masks):,} masks "
                    f"and {quote(name)} has {counts[row]:,} boxes, where each instance needs one of both."
                )

    def _move_points(self, name: str, batch: Batch, context: BatchContext, rows: Numbers, draws: Draws) -> None:
        values = [np.empty((0, 0, 3), np.float32) if value is None else value for value in listed(batch[name])]
        self._checked(name, values, context, point_problem)
        per_instance = np.array([value.shape[1] if len(value) else -1 for value in values])
        for count in set(per_instance[rows].tolist()) - {-1}:
            places = np.flatnonzero(per_instance[rows] == count)
            own_rows = rows[places].tolist()
            lengths = [len(values[row]) for row in own_rows]
            order = self._mirrored_order(name, count, int(context.numbers[own_rows[0]]))
            moved = move_points(
                np.concatenate([values[row] for row in own_rows]), draws.select(places.repeat(lengths)), order
            )
            for row, points in zip(own_rows, np.split(moved, np.cumsum(lengths[:-1], dtype=int)), strict=True):
                values[row] = points
        # A record with no instance cannot always show how many points one has.
        count = self.types[name].shape[1] or max(value.shape[1] for value in values)
        batch[name] = [value if len(value) else np.empty((0, count, 3), np.float32) for value in values]

    def _mirrored_order(self, name: str, count: int, record: int) -> NDArray[np.intp]:
        order = np.arange(count)
        for pair in self._flip_pairs:
            if max(pair) >= count:
                raise UsageError(
                    f"{self._reader.where(record)}: flip_pairs has the pair {pair}, but each instance of "
                    f"{quote(name)} has {count:,} points, which are counted from 0."
                )
            order[list(pair)] = pair[::-1]
        return order
