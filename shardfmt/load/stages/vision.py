"""Decoding a record's images under one geometry and one draw of `augment`, which its targets then follow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.arrays import Numbers, bounds_of
from shardfmt.errors import UsageError, listing, quote
from shardfmt.format.field import Field
from shardfmt.kernel.image_twin import PLACE, SIZE
from shardfmt.load.stages.decode import Decode
from shardfmt.load.stages.stage import Batch, BatchContext, Schema, Setup, new_stack, with_companions
from shardfmt.load.stages.undeclared import UndeclaredTargets, refuse_deep_images
from shardfmt.load.stages.vision_targets import VISIBLE as VISIBLE
from shardfmt.load.stages.vision_targets import DecodedImages, Targets
from shardfmt.media.pictures import BadPicture, Canvas, Pictures
from shardfmt.media.recipe import Recipe
from shardfmt.read.ragged import Ragged, listed
from shardfmt.sampling.keys import Keys

_SMALL_IMAGE = 64 * 64  # Pixels. Up to here an image is about as much work as reading a record.


class DecodeVision(Decode):
    """Every image of a record draws the same random numbers, so those of one size get one geometry."""

    MEANINGS = ("image", "mask", "map", "boxes", "points")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        options = setup.options
        self._images = self._fields_of("image")
        videos = [name for name, field in setup.reader.schema.items() if field.meaning == "video"]
        for option in ("image_size", "flip", "augment"):
            self._refuse_unused(option, "image", self._fields_of("image", "mask", "map") + videos)
        for option in ("normalize", "crops"):
            self._refuse_unused(option, "image", self._images + videos)
        if not self.is_needed:
            return
        if options.crops and not videos:
            self._check_crops(setup)
        # For each image field, the entries that are made of it.
        self._recipes = {name: options.crop_recipes or {name: options.recipe} for name in self._images}
        self._is_random = any(recipe.is_random for recipe in options.recipes)
        for name, recipes in self._recipes.items():
            setup.images |= recipes
            self._decoded_types |= {entry: self._decoded_type(name, recipe) for entry, recipe in recipes.items()}
            if self._stored[name].is_list and None in self._decoded_types[name].shape[1:]:
                setup.image_lists.append(name)
        self._targets = Targets(setup, {name: self._stored[name] for name in self._stored if name not in self._images})
        self._undeclared = UndeclaredTargets(setup)
        self._decoded_types |= self._targets.types
        setup.following += [*setup.images, *self._targets.types]

        self._are_pixels_ready = not (options.image_size or options.flip or options.augment or options.crops) and all(
            field.meaning == "image" and field.is_array and self._decoded_types[name] == _without_meaning(field)
            for name, field in self._stored.items()
        )
        has_function = any(recipe.has_function for recipe in setup.images.values())
        results = [self._decoded_types[entry].shape[-3:-1] for entry in setup.images]
        self._has_small_results = all(map(_is_small, results)) and not self._targets.types and not has_function
        are_small_arrays = all(_is_small(self._stored[name].shape[:2]) for name in self._images)
        self.goes_record_by_record = not (self._are_pixels_ready or (self._has_small_results and are_small_arrays))
        self._was_small = dict.fromkeys(self._images, False)  # In the last batch. A file's size shows only when read.

    @property
    def has_little_work(self) -> bool:
        return not self.goes_record_by_record or (self._has_small_results and all(self._was_small.values()))

    def _fields_of(self, *meanings: str) -> list[str]:
        return [name for name, field in self._stored.items() if field.meaning in meanings]

    def _check_crops(self, setup: Setup) -> None:
        if len(self._stored) > 1 or self._stored[self._images[0]].is_list:
            raise UsageError(
                f"crops are made of one image for each record, and no target follows them, but "
                f"{listing(self._stored)} are selected. Choose the image with fields=."
            )
        for name in (setup.options.crops or {}).keys() & setup.types.keys() - self._stored.keys():
            raise UsageError(f"crops: {quote(name)} is the name of a field. Give the crops another.")

    def _decoded_type(self, name: str, recipe: Recipe) -> Field:
        field = self._stored[name]
        size = recipe.framing.size or (field.shape[:2] if field.is_array else (None, None))
        shape = (*size, self._options.channels)
        dtype = "uint8" if recipe.levels is None or recipe.is_finished_later else "float32"
        if recipe.crop_name is not None:
            return Field(dtype, (recipe.count, *shape))
        return Field(dtype, (None, *shape) if field.is_list else shape, field.nullable)

    def types_after(self, types: Schema) -> Schema:
        decoded: Schema = {}
        for name, field in types.items():
            decoded |= {entry: self._decoded_types.get(entry, field) for entry in self._recipes.get(name, [name])}
        visible = {name: {name + VISIBLE: Field("float32", (None,))} for name in self._fields_of("boxes")}
        return with_companions(decoded, visible)

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        if self._are_pixels_ready:
            return batch | {name: listed(batch[name]) for name in self._images}
        keys = context.record_keys if self._is_random else np.zeros(len(context.numbers), np.uint64)
        with self._timed(context):
            images = [self._decode(name, batch, context, keys) for name in self._images]
            if self._targets.types:
                images = self._targets.move(batch, context, images, keys)
        self._undeclared.check(batch, images)
        return batch

    def _decode(self, name: str, batch: Batch, context: BatchContext, keys: Keys) -> DecodedImages:
        """Replaces the field in the batch by the entries that are made of it."""
        values = batch[name]
        rows = _rows_of_pictures(self._stored[name], values, context.present.get(name))
        if self._options.crops and len(rows) < len(keys):
            row = int(context.present[name].argmin())
            raise self._damage(context, row, name, "the image is missing, so there is nothing to make crops of")
        try:
            pictures = self._pictures(self._stored[name], values, rows)
            if pictures.has_only_other_files:
                refuse_deep_images(self._reader, name, pictures)
            self._was_small[name] = pictures.are_all_within(_SMALL_IMAGE) and not self._stored[name].is_list
            recipes = self._recipes[name]
            canvases = {entry: self._canvas(entry, recipes[entry], pictures, rows, keys) for entry in recipes}
            pictures.render(list(canvases.values()), keys[rows], self._options.channels, context.map_rows)
        except BadPicture as error:
            raise self._damage(context, int(rows[error.number]), name, error) from error
        if name not in canvases:
            del batch[name]
        for entry, canvas in canvases.items():
            batch[entry] = self._entry(self._decoded_types[entry], canvas, rows, len(keys))
        return DecodedImages(name, rows, pictures.sizes, canvas.draws)

    def _pictures(self, field: Field, values: Any, rows: Numbers) -> Pictures:
        exif = self._options.exif
        if isinstance(values, np.ndarray):
            return Pictures.of_stack(values if len(rows) == len(values) else values[rows])
        if isinstance(values, Ragged):  # A missing value takes no room, so the others still lie end to end.
            offsets = np.append(values.offsets[rows], values.offsets[-1])
            if not field.is_array:
                return Pictures(values.data, offsets, None, exif)
            shapes = np.ones((len(rows), 3), np.int64)
            shapes[:, : len(field.shape)] = values.shapes[rows]
            return Pictures(values.data, offsets, shapes)
        present = [values[row] for row in np.unique(rows).tolist()]
        return Pictures.of_values([item for value in present for item in value] if field.is_list else present, exif)

    def _canvas(self, entry: str, recipe: Recipe, pictures: Pictures, rows: Numbers, keys: Keys) -> Canvas:
        field = self._decoded_types[entry]
        draws = recipe.draw(pictures.sizes, keys[rows])
        sizes = draws.frames[:, SIZE].prod(axis=1).astype(np.int64) * self._options.channels
        places = bounds_of(sizes)
        shape: Any = (len(keys), *field.shape)
        if None in shape:
            pictures.check_results(draws)
            shape = (int(places[-1]),)
        elif len(rows) < len(keys):  # `Fill` gives the other rows their value.
            places = rows * sizes
        draws.frames[:, PLACE] = places[: len(sizes)]
        return Canvas(recipe, draws, new_stack(entry, shape, field.numpy_dtype, "image_size").reshape(-1))

    def _entry(self, field: Field, canvas: Canvas, rows: Numbers, count: int) -> Any:
        shape: Any = field.shape
        if None not in shape:
            return canvas.out.reshape(count, *shape)
        is_list = len(shape) == 4
        firsts = np.searchsorted(rows, np.arange(count + 1)).tolist()  # Each record's first picture.
        if is_list and None not in shape[1:]:
            return _runs(canvas.out.reshape(-1, *shape[1:]), firsts)
        frames = canvas.draws.frames
        images = [
            canvas.out[place : place + height * width * shape[-1]].reshape(height, width, shape[-1])
            for place, (height, width) in zip(
                frames[:, PLACE].astype(int).tolist(), frames[:, SIZE].astype(int).tolist(), strict=True
            )
        ]
        return [run if is_list else run[0] if run else None for run in _runs(images, firsts)]


def _is_small(size: Sequence[int | None]) -> bool:
    return len(size) == 2 and bool(size[0] and size[1] and size[0] * size[1] <= _SMALL_IMAGE)


def _without_meaning(field: Field) -> Field:
    return Field(field.dtype, field.shape, field.nullable)


def _rows_of_pictures(field: Field, values: Any, present: NDArray[np.bool_] | None) -> Numbers:
    if field.is_list:
        return np.arange(len(values)).repeat([len(value or ()) for value in values])
    return np.arange(len(values)) if present is None else np.flatnonzero(present)


def _runs(items: Any, firsts: Sequence[int]) -> list[Any]:
    return [items[firsts[row] : firsts[row + 1]] for row in range(len(firsts) - 1)]
