"""The operations that a loader's option `augment` takes. They run in the kernel, on whole batches."""

from shardfmt.media.operations import (
    Affine,
    Blur,
    ColorJitter,
    Erase,
    Grayscale,
    RandAugment,
    Shift,
    Solarize,
    TrivialAugment,
)

__all__ = ["Affine", "Blur", "ColorJitter", "Erase", "Grayscale", "RandAugment", "Shift", "Solarize", "TrivialAugment"]
