"""Decoding a record's images, masks and boxes under one geometry."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.arrays import bounds_of
from shardfmt.errors import CorruptError, SchemaError, quote
from shardfmt.format.field import Field
from shardfmt.load.stages.decode import Decode
from shardfmt.load.stages.stage import Batch, BatchContext, Schema, Setup, map_in_turn, new_stack, with_companions
from shardfmt.media.boxes import box_problem, move_boxes
from shardfmt.media.geometry import Framing, Geometry, Size
from shardfmt.media.image import Choose, load_image
from shardfmt.media.mask import decode_mask, place_mask, size_mismatch
from shardfmt.read.columns import companion
from shardfmt.read.ragged import Ragged, listed
from shardfmt.sampling.keys import derive_key

VISIBLE = "__visible"

_BOXES = Field("float32", (None, 4))
_VISIBLE_SHARES = Field("float32", (None,))
_RESIZES_PER_CALL = 16

# The geometries that a record has so far, by the size that they start from, each with the field that chose it.
_Geometries = dict[Size, tuple[str, Geometry]]


class DecodeVision(Decode):
    """Every image of a record draws the same random numbers, so those of one size get one geometry.

    A mask follows the image of its size. Boxes follow the first image, or without one the first mask.
    """

    MEANINGS = ("image", "mask", "boxes")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        options = setup.options
        self._images = self._fields_of("image")
        self._masks = self._fields_of("mask")
        self._boxes = self._fields_of("boxes")
        self._refuse_unused("image_size", "image", self._images + self._masks)
        self._refuse_unused("flip", "image", self._images + self._masks)
        self._refuse_unused("normalize", "image", self._images)
        if not self.is_needed:
            return
        self._levels = None if options.normalizes_after_transform else options.levels
        least_area, most_area = options.crop_scale
        self._framing = Framing(
            options.height_and_width, options.resize, options.crop_fraction, (least_area, most_area)
        )
        self._decoded_types = {name: self._decoded_type(field) for name, field in self._stored.items()}
        setup.images += self._images
        setup.pictures_and_boxes += self._images + self._masks + self._boxes
        setup.owners |= {companion(name, VISIBLE, setup.reader.schema): name for name in self._boxes}

        are_pixels_ready = all(
            (field.dtype, field.shape) == (self._decoded_types[name].dtype, self._decoded_types[name].shape)
            for name, field in self._stored.items()
        )
        self.goes_record_by_record = bool(options.image_size or options.flip or self._boxes or not are_pixels_ready)
        # Resizing stored pixels is so quick that threads would mostly wait for the GIL. So it is put off, and done for
        # many images in one call. With "pad", a later step needs the result.
        has_files = any(not self._stored[name].is_array for name in self._images + self._masks)
        self._puts_off_resizing = not has_files and options.resize != "pad"

    def _fields_of(self, meaning: str) -> list[str]:
        return [name for name, field in self._stored.items() if field.meaning == meaning]

    def _decoded_type(self, field: Field) -> Field:
        if field.meaning == "boxes":
            return Field("float32", field.shape, field.nullable)
        size = self._framing.size or field.shape[:2] or (None, None)
        if field.meaning == "mask":
            return Field("int64", size, field.nullable)
        return Field("uint8" if self._levels is None else "float32", (*size, self._options.channels), field.nullable)

    def types_after(self, types: Schema) -> Schema:
        visible = {name: {name + VISIBLE: _VISIBLE_SHARES} for name in self._boxes}
        return with_companions(super().types_after(types), visible)

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        if not self.goes_record_by_record:  # The stored pixels are what was asked for.
            return batch | {name: listed(batch[name]) for name in self._images}
        geometries = self._decode_pictures(batch, context)
        for name in self._boxes:
            batch[name], batch[name + VISIBLE] = self._moved_boxes(name, batch[name], geometries, context)
        return batch

    def _decode_pictures(self, batch: Batch, context: BatchContext) -> Sequence[Geometry | None]:
        """Replaces the batch's images and masks. Gives each record's first geometry."""
        count = len(context.numbers)
        getters = {name: self._value_getter(name, batch, context) for name in self._images + self._masks}
        if not getters:
            return [None] * count
        for name in getters:
            field = self._decoded_types[name]
            shape: Any = (count, *field.shape)
            batch[name] = [None] * count if None in shape else new_stack(name, shape, field.numpy_dtype, "image_size")
        if not self._puts_off_resizing:
            decode = partial(self._decode_record, getters, batch, context, kernel.resize)
            return self._for_each(decode, count, context.map_rows)
        # Note each resize instead of doing it, so that one call of the kernel does many without the GIL.
        resizes: list[Any] = []
        decode = partial(self._decode_record, getters, batch, context, resizes.append)
        geometries = self._for_each(decode, count, map_in_turn)
        calls = [resizes[start : start + _RESIZES_PER_CALL] for start in range(0, len(resizes), _RESIZES_PER_CALL)]
        self._for_each(lambda call: kernel.resize(*calls[call]), len(calls), context.map_rows)
        return geometries

    def _decode_record(
        self,
        getters: Mapping[str, Callable[[int], Any]],
        batch: Batch,
        context: BatchContext,
        resize: Callable[..., Any],
        row: int,
    ) -> Geometry | None:
        choose = partial(self._choose_geometry, context, row)
        geometries: _Geometries = {}
        for name, get_value in getters.items():
            value = get_value(row)
            if value is None:  # `Fill` gives it a value.
                continue
            out = None if isinstance(batch[name], list) else batch[name][row]
            try:
                if name in self._images:
                    loaded = load_image(value, self._options.channels, self._options.exif, choose)
                    geometries.setdefault(loaded.geometry.source, (name, loaded.geometry))
                    decoded = loaded.render(self._levels, out, resize)
                else:
                    decoded = self._decode_mask(name, value, geometries, choose, out)
            except CorruptError as error:
                raise self._damage(context, row, name, error) from error
            if out is None:
                batch[name][row] = decoded
        return next((geometry for _, geometry in geometries.values()), None)

    def _choose_geometry(self, context: BatchContext, row: int, source: Size) -> Geometry:
        flips = self._options.flip
        crops_at_random = self._options.resize == "random_crop"
        key = context.record_key(row) if flips or crops_at_random else 0
        random = Random(derive_key("crop", key)).random if crops_at_random else lambda: 0.0
        return self._framing.choose(source, random, flips and derive_key("flip", key) % 2 == 1)

    def _decode_mask(
        self, name: str, file: bytes, geometries: _Geometries, choose: Choose, out: NDArray[Any] | None
    ) -> NDArray[Any]:
        ids = decode_mask(file, self._options.exif)
        if not geometries:
            geometries[ids.shape] = (name, choose(ids.shape))
        if ids.shape not in geometries:
            size, (other_name, _) = next(iter(geometries.items()))
            raise size_mismatch(ids.shape, size, f"field {quote(other_name)}")
        _, geometry = geometries[ids.shape]
        return place_mask(ids, geometry, self._options.mask_fill, out)

    def _moved_boxes(
        self, name: str, values: Any, geometries: Sequence[Geometry | None], context: BatchContext
    ) -> tuple[Ragged, Ragged]:
        """The boxes, and the share of each that is visible. Those of a record with no image and no mask stay."""
        rows = [np.empty((0, 4), np.float32) if value is None else value for value in listed(values)]
        boxes = np.concatenate(rows)
        if box_problem(boxes):
            row, problem = next((row, problem) for row, problem in enumerate(map(box_problem, rows)) if problem)
            raise SchemaError(f"{self._reader.where(int(context.numbers[row]))}, field {quote(name)}: {problem}.")
        counts = np.array([len(row) for row in rows], np.int64)
        shares = np.ones(len(boxes), np.float32)
        has_geometry = np.array([geometry is not None for geometry in geometries])
        moves = has_geometry.repeat(counts)
        if moves.any():
            boxes[moves], shares[moves] = move_boxes(boxes[moves], counts[has_geometry], list(filter(None, geometries)))
        bounds = bounds_of(counts)
        return (
            Ragged(_BOXES, boxes.reshape(-1).view(np.uint8), bounds * 4 * boxes.itemsize, counts[:, None]),
            Ragged(_VISIBLE_SHARES, shares.view(np.uint8), bounds * shares.itemsize, counts[:, None]),
        )
