"""Decoding a record's images, masks and boxes under one geometry."""

from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np

from shardfmt import kernel
from shardfmt.errors import CorruptError, SchemaError, quote
from shardfmt.format.field import Field
from shardfmt.load.options import RecordSettings
from shardfmt.load.stages.decode import Decode
from shardfmt.load.stages.stage import Batch, Work, in_turn, stacked
from shardfmt.load.stats import Stats
from shardfmt.media.boxes import box_problem, move_boxes
from shardfmt.media.geometry import Framing, Geometry, Size
from shardfmt.media.image import load_image
from shardfmt.media.mask import decode_mask, place_mask, size_mismatch
from shardfmt.order.keys import derive_key
from shardfmt.read.columns import companion
from shardfmt.read.ragged import Ragged, listed
from shardfmt.read.reader import Reader

VISIBLE = "__visible"

_BOXES, _SHARES = Field("float32", (None, 4)), Field("float32", (None,))
_RESIZES = 16  # Images for one call of the kernel.


class DecodeVision(Decode):
    """Every image of a record draws the same random numbers, so those of one size get one geometry.

    A mask follows the image of its size. Boxes follow the first image, or without one the first mask.
    """

    MEANINGS = ("image", "mask", "boxes")

    def __init__(self, reader: Reader, options: RecordSettings, stats: Stats) -> None:
        super().__init__(reader, options, stats)
        self.images, self.masks, self._boxes = (
            [name for name, field in self.stored.items() if field.meaning == meaning] for meaning in self.MEANINGS
        )
        self._options, self._levels = options, options.levels
        self._framing = Framing(options.size, options.resize, options.crop_fraction, options.crop_scale)
        for name, field in self.stored.items():
            size = options.size or (field.shape[:2] if field.meaning == "image" and field.shape else (None, None))
            if field.meaning == "image":
                dtype = "uint8" if self._levels is None else "float32"
                self.types[name] = Field(dtype, (*size, options.channels), field.nullable)
            elif field.meaning == "mask":
                self.types[name] = Field("int64", size, field.nullable)
            else:
                self.types[name] = Field("float32", field.shape, field.nullable)
                self.companions[name] = companion(name, VISIBLE, reader.schema), _SHARES
        self.is_plain = not (options.size or options.flip or self._boxes) and all(
            (field.dtype, field.shape) == (self.types[name].dtype, self.types[name].shape)
            for name, field in self.stored.items()
        )
        # Resizing stored pixels is so quick that threads would mostly wait for the GIL. So it is put off, and done for
        # many images in one call. With "pad", a later step needs the result.
        has_files = any(not self.stored[name].is_array for name in self.images + self.masks)
        self._puts_off = not has_files and options.resize != "pad"

    def __call__(self, batch: Batch, work: Work) -> Batch:
        if self.is_plain:  # The stored pixels are what was asked for.
            return batch | {name: listed(batch[name]) for name in self.images}
        options, count = self._options, len(work.numbers)
        values = {name: self._values(name, batch, work) for name in self.images + self.masks}
        for name, field in ((name, self.types[name]) for name in values):
            shape: Any = (count, *field.shape)
            batch[name] = [None] * count if None in shape else stacked(name, shape, field.numpy_dtype, "image_size")
        later: list[Any] = []
        resize = later.append if self._puts_off else kernel.resize

        def decode(row: int) -> Geometry | None:
            def choose(source: Size) -> Geometry:
                key = work.key(row) if options.flip or options.resize == "random_crop" else 0
                draw = Random(derive_key("crop", key)).random if options.resize == "random_crop" else float
                return self._framing.choose(source, draw, options.flip and derive_key("flip", key) % 2 == 1)

            placed: dict[Size, tuple[str, Geometry]] = {}
            for name, column in values.items():
                results, value = batch[name], column(row)
                out = None if isinstance(results, list) else results[row]
                if value is None:
                    if out is not None:
                        out[:] = 0
                    continue
                try:
                    if name in self.images:
                        loaded = load_image(value, options.channels, options.exif, choose)
                        placed.setdefault(loaded.geometry.source, (name, loaded.geometry))
                        made = loaded.render(self._levels, out, resize)
                    else:
                        ids = decode_mask(value, options.exif)
                        if not placed:
                            placed[ids.shape] = name, choose(ids.shape)
                        if ids.shape not in placed:
                            size, (other, _) = next(iter(placed.items()))
                            raise size_mismatch(ids.shape, size, f"field {quote(other)}")
                        made = place_mask(ids, placed[ids.shape][1], options.mask_fill, out)
                except CorruptError as error:
                    raise self._damage(work, row, name, error) from error
                if out is None:
                    results[row] = made
            return next(iter(placed.values()))[1] if placed else None

        geometries = self._each(decode, count, in_turn if self._puts_off else work.spread) if values else [None] * count
        groups = [later[start : start + _RESIZES] for start in range(0, len(later), _RESIZES)]
        self._each(lambda group: kernel.resize(*groups[group]), len(groups), work.spread)
        for name in self._boxes:
            batch[name], batch[name + VISIBLE] = self._moved(name, batch[name], geometries, work)
        return batch

    def _moved(
        self, name: str, values: Any, geometries: Sequence[Geometry | None], work: Work
    ) -> tuple[Ragged, Ragged]:
        """The boxes of a record that has no image and no mask stay where they are."""
        rows = [np.empty((0, 4), np.float32) if value is None else value for value in listed(values)]
        boxes, counts = np.concatenate(rows), np.array([len(row) for row in rows], np.int64)
        if box_problem(boxes):
            row, problem = next((row, found) for row, found in enumerate(map(box_problem, rows)) if found)
            raise SchemaError(f"{self._reader.where(int(work.numbers[row]))}, field {quote(name)}: {problem}.")
        shares, has_image = np.ones(len(boxes), np.float32), np.array([g is not None for g in geometries])
        if (moving := has_image.repeat(counts)).any():
            boxes[moving], shares[moving] = move_boxes(boxes[moving], counts[has_image], list(filter(None, geometries)))
        ends, axes = np.concatenate([[0], counts.cumsum()]), counts[:, None]
        return (
            Ragged(_BOXES, boxes.reshape(-1).view(np.uint8), ends * 4 * boxes.itemsize, axes),
            Ragged(_SHARES, shares.view(np.uint8), ends * shares.itemsize, axes),
        )
