"""The option `normalize` after a `transform`, whose operations on colours expect levels from 0 to 255.

Without a transform, the kernel normalises as it resizes, and this stage is not needed.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load.stages.cast import cast_type
from shardfmt.load.stages.stage import Batch, BatchContext, Schema, Setup, Stage
from shardfmt.load.stages.values import cast_exactly

_ADVICE = "Return each image as uint8 under its own name, or leave out normalize and do that in the transform."


class Normalize(Stage):
    """It also does the `cast` of the images, which is meant for their normalised values."""

    needs_one_step = True

    def __init__(self, setup: Setup) -> None:
        options = setup.options
        levels = options.levels
        self.is_needed = options.normalizes_after_transform
        if levels is None or not self.is_needed:
            return
        self._factors, self._offsets = levels
        self._given_names = set(setup.types)
        dtypes = options.cast or {}
        self._dtypes = {
            name: cast_type(name, Field("float32"), dtypes.get(name, "float32")).numpy_dtype for name in setup.images
        }

    def types_after(self, types: Schema) -> Schema:
        """It tries a record of these types, so that TensorFlow is refused before its first batch."""
        example = {
            name: np.zeros([size or 0 for size in field.shape], field.numpy_dtype) if field.is_array else None
            for name, field in types.items()
        }
        self._check_names(example)
        for name in self._dtypes:
            self._normalized(name, example[name], channel_axes=(-1, -3))
        return types | {name: Field(dtype.name, types[name].shape) for name, dtype in self._dtypes.items()}

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        self._check_names({name: values[0] for name, values in batch.items()})
        for name in self._dtypes:
            values = batch[name]
            if isinstance(values, list):
                batch[name] = [self._normalized(name, image, channel_axes=(-1, -3)) for image in values]
            else:
                batch[name] = self._normalized(name, values, channel_axes=(-1, -3))
        return batch

    def _check_names(self, record: Mapping[str, Any]) -> None:
        for name in self._dtypes:
            if name not in record:
                raise UsageError(f"normalize runs after the transform, which gave no {quote(name)}. {_ADVICE}")
        for name in record.keys() - self._given_names:
            shape: Any = getattr(record[name], "shape", ())
            has_channels = len(shape) >= 3 and len(self._factors) in (shape[-1], shape[-3])
            if has_channels and str(record[name].dtype).endswith("uint8"):
                raise UsageError(
                    f"normalize runs after the transform, which gave another image as {quote(name)}. {_ADVICE}"
                )

    def _normalized(self, name: str, pixels: Any, channel_axes: tuple[int, int]) -> NDArray[Any]:
        """The channels lie on the first of `channel_axes` that has their number."""
        if not isinstance(pixels, np.ndarray) or pixels.dtype != np.uint8:
            found = getattr(pixels, "dtype", type(pixels).__name__)
            raise UsageError(f"normalize runs after the transform, which gave {quote(name)} as {found}. {_ADVICE}")
        channels = len(self._factors)
        axes = [axis for axis in channel_axes if pixels.ndim >= 3 and pixels.shape[axis] == channels]
        if not axes:
            raise UsageError(
                f"normalize runs after the transform, which gave {quote(name)} without its {channels} channels. "
                + _ADVICE
            )
        shape = (channels, 1, 1) if axes[0] == -3 else (channels,)
        normalized = pixels * self._factors.reshape(shape)
        normalized += self._offsets.reshape(shape)
        result: NDArray[Any] = cast_exactly(name, normalized, self._dtypes[name])
        return result
