"""The option `normalize` after a `transform`, whose operations on colours expect levels from 0 to 255.

Without a transform, the kernel normalises as it resizes, and this stage is not needed.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load.stages.cast import cast_type
from shardfmt.load.stages.stage import Batch, BatchContext, Schema, Setup, Stage
from shardfmt.load.stages.values import cast_exactly

_ADVICE = "Return each image as uint8 under its own name, or leave out normalize and do that in the transform."


class Normalize(Stage):
    """It also does the `cast` of the images, which is meant for their normalised values."""

    needs_one_step = True

    CHANNEL_AXES = (-1, -3)  # The channels lie on the first of these that has their number.

    def __init__(self, setup: Setup) -> None:
        options = setup.options
        self.is_needed = options.normalizes_after_transform
        if not self.is_needed:
            return
        self._channels = options.channels
        self._levels = {name: recipe.levels for name, recipe in setup.images.items()}
        self._given_names = set(setup.types)
        casts = options.cast or {}
        self._dtypes = {
            name: cast_type(name, Field("float32"), casts.get(name, "float32")).numpy_dtype
            for name, levels in self._levels.items()
            if levels is not None or name in casts
        }

    def types_after(self, types: Schema) -> Schema:
        """It tries a record of these types, so that TensorFlow is refused before its first batch."""
        example = {
            name: np.zeros([size or 0 for size in field.shape], field.numpy_dtype) if field.is_array else None
            for name, field in types.items()
        }
        self._check_names(example)
        for name in self._dtypes:
            self._normalized(name, example[name])
        return types | {name: Field(dtype.name, types[name].shape) for name, dtype in self._dtypes.items()}

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        self._check_names({name: values[0] for name, values in batch.items()})
        for name in self._dtypes:
            batch[name] = self._normalized(name, batch[name])
        return batch

    def _check_names(self, record: Mapping[str, Any]) -> None:
        for name in self._dtypes:
            if name not in record:
                raise UsageError(f"normalize runs after the transform, which gave no {quote(name)}. {_ADVICE}")
        for name in record.keys() - self._given_names:
            shape: Any = getattr(record[name], "shape", ())
            has_channels = len(shape) >= 3 and self._channels in (shape[-1], shape[-3])
            if has_channels and str(record[name].dtype).endswith("uint8"):
                raise UsageError(
                    f"normalize runs after the transform, which gave another image as {quote(name)}. {_ADVICE}"
                )

    def _normalized(self, name: str, pixels: Any) -> Any:
        """An array, or a list of them."""
        levels = self._levels[name]
        if isinstance(pixels, list):
            return [self._normalized(name, image) for image in pixels]
        if levels is None:
            return cast_exactly(name, pixels, self._dtypes[name])
        if not isinstance(pixels, np.ndarray) or pixels.dtype != np.uint8:
            found = getattr(pixels, "dtype", type(pixels).__name__)
            raise UsageError(f"normalize runs after the transform, which gave {quote(name)} as {found}. {_ADVICE}")
        channels = self._channels
        axes = [axis for axis in self.CHANNEL_AXES if pixels.ndim >= 3 and pixels.shape[axis] == channels]
        if not axes:
            raise UsageError(
                f"normalize runs after the transform, which gave {quote(name)} without its {channels} channels. "
                + _ADVICE
            )
        shape = (channels, 1, 1) if axes[0] == -3 else (channels,)
        factors, offsets = levels
        normalized = pixels * factors.reshape(shape)
        normalized += offsets.reshape(shape)
        return cast_exactly(name, normalized, self._dtypes[name])
