"""The options of every loader, defined once, and their checks."""

import inspect
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Annotated, Any, Literal, TypedDict

import numpy as np

from shardfmt.errors import UsageError, whole
from shardfmt.load.order_options import OrderOptions, OrderSettings
from shardfmt.media.geometry import MAX_PIXELS
from shardfmt.options import Option, Settings, choices_of

Names = str | Sequence[str] | None

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # The mean and standard deviation of each channel.
_MOST_SIDE = 2**15
_MOST_SAMPLE_RATE = 10**6


class RecordOptions(TypedDict, total=False):
    """What is read of each record, and the form that it takes."""

    fields: Annotated[Names, Option(None, "The fields to read. One name as a string gives its bare array.")]
    target: Annotated[
        Names, Option(None, "Deliver (features, target), with these as the target. A transform may make them.")
    ]
    cast: Annotated[Mapping[str, Any] | None, Option(None, 'New dtypes, such as {"tokens": "int64"}.')]
    fill: Annotated[Any, Option(None, "The value that replaces missing values, or a dict of them by field.")]
    decode: Annotated[bool, Option(True, "Decode images, masks, boxes and audio. False gives what is stored.")]
    image_size: Annotated[
        int | Sequence[int | None] | None,
        Option(None, "Resize images to a side, or to (height, width). One of the two may be None, to keep the aspect."),
    ]
    resize: Annotated[
        Literal["crop", "random_crop", "pad", "stretch"],
        Option("crop", 'How images get that size: "crop", "random_crop", "pad" or "stretch".'),
    ]
    crop_fraction: Annotated[float, Option(1, 'With resize="crop": 0.875 resizes to 256 and takes the central 224.')]
    crop_scale: Annotated[Sequence[float], Option((0.08, 1), 'With resize="random_crop": the range of the area.')]
    flip: Annotated[bool, Option(False, "Mirror half of the records, left to right.")]
    normalize: Annotated[
        bool | Literal["imagenet"] | Sequence[Any] | None,
        Option(None, 'Give float32 images: True for 0 to 1, "imagenet", or (mean, std) on that scale.'),
    ]
    mask_fill: Annotated[int, Option(255, 'The id of a missing mask, and of the border with resize="pad".')]
    channels: Annotated[int, Option(3, "3 for RGB images, or 1 for grey ones.")]
    exif: Annotated[bool, Option(True, "Rotate images as their EXIF data says.")]
    sample_rate: Annotated[int | None, Option(None, "Resample audio fields to this many samples a second.")]
    transform: Annotated[Any, Option(None, "A function that changes each record.")]
    truncate: Annotated[Mapping[str, Any] | None, Option(None, 'The greatest lengths, such as {"tokens": 2048}.')]
    index: Annotated[bool, Option(False, "Add __index__, the number of each record in the data set.")]
    verify: Annotated[bool | None, Option(None, "Check checksums. None means True, or an open data set's setting.")]


class DatasetOptions(RecordOptions, total=False):
    """All that a map-style data set takes."""

    pad: Annotated[Mapping[str, Any] | None, Option(None, '{"tokens": 0} pads with 0; (0, 512) also sets a length.')]


class LoaderOptions(DatasetOptions, OrderOptions, total=False):
    """All that a loader of batches takes."""

    batch_transform: Annotated[Any, Option(None, "A function f(batch, rng) that changes each batch of NumPy arrays.")]
    on_corrupt: Annotated[
        Literal["raise", "replace"], Option("raise", '"replace" delivers another record in place of a damaged one.')
    ]
    threads: Annotated[int | None, Option(None, "Threads that make batches. None chooses by the number of cores.")]
    prefetch: Annotated[int | None, Option(None, "How many reads run ahead of the trainer.")]
    preload: Annotated[
        bool | Literal["auto"], Option("auto", 'Read whole shards into the page cache. "auto": if that saves time.')
    ]


class RecordSettings(Settings):
    """`size` is `image_size` as a height and a width, and `levels` is `normalize` for the kernel."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._take(DatasetOptions, given)
        self._check_records()

    @property
    def has_transform(self) -> bool:
        """Whether a function of the user's may add and remove fields."""
        return bool(self.transform) or getattr(self, "batch_transform", None) is not None

    @property
    def levels(self) -> Any:
        if not self.normalize:
            return None
        pair = (0, 1) if self.normalize is True else _IMAGENET if self.normalize == "imagenet" else self.normalize
        mean, std = (np.broadcast_to(np.asarray(part, np.float64), self.channels) for part in pair)
        return np.array([1 / (255 * std), -mean / std + 0.0], np.float32)

    def _check_records(self) -> None:
        for name in ("fields", "target"):
            names = getattr(self, name)
            listed = isinstance(names, Sequence) and names
            self._need(name, names is None or isinstance(names, str) or listed, "a field's name or a list of names")
        self._need_booleans("decode", "exif", "verify", "flip", "index")
        self._need("cast", isinstance(self.cast or {}, Mapping), 'a dict such as {"tokens": "int64"}')
        self._need("pad", isinstance(self.pad or {}, Mapping), 'a dict such as {"tokens": 0} or {"tokens": (0, 512)}')
        self._need("truncate", isinstance(self.truncate or {}, Mapping), 'a dict such as {"tokens": 2048}')
        self._need("channels", self.channels in (1, 3), "1 or 3")
        self._check_geometry()
        self._check_normalize()
        self.mask_fill: int = whole("mask_fill", self.mask_fill, -(2**31), 2**31 - 1)
        rate = self.sample_rate
        self.sample_rate: int | None = None if rate is None else whole("sample_rate", rate, 1, _MOST_SAMPLE_RATE)
        for name in ("image_size", "flip", "normalize", "sample_rate"):
            self._need(name, self.decode or not getattr(self, name), "left out with decode=False")

    def _check_geometry(self) -> None:
        resizes = choices_of(RecordOptions, "resize")
        self._need("resize", self.resize in resizes, " or ".join(map(repr, resizes)))
        self.size: Any = None
        if self.image_size is not None:
            sides = self.image_size if isinstance(self.image_size, Sequence) else [self.image_size] * 2
            self.size = tuple(None if side is None else whole("image_size", side, 1, _MOST_SIDE) for side in sides)
            self._need("image_size", len(self.size) == 2 and any(self.size), "a side or (height, width)")
            self._need("image_size", math.prod(filter(None, self.size)) <= MAX_PIXELS, f"at most {MAX_PIXELS:,} pixels")
        is_fixed = self.size is not None and all(self.size)
        self._need("image_size", self.resize == "crop" or is_fixed, f"given in full for resize={self.resize!r}")
        fraction, scale = self.crop_fraction, self.crop_scale
        self._need("crop_fraction", _are_shares([fraction]), "above 0 and at most 1")
        is_range = isinstance(scale, Sequence) and len(scale) == 2 and _are_shares(scale) and scale[0] <= scale[1]
        self._need("crop_scale", is_range, "(least, most), both above 0 and at most 1")
        applies = fraction == 1 or (self.resize == "crop" and is_fixed)
        self._need("crop_fraction", applies, 'given only with resize="crop" and both sides of image_size')
        applies = tuple(scale) == (0.08, 1) or self.resize == "random_crop"
        self._need("crop_scale", applies, 'given only with resize="random_crop"')

    def _check_normalize(self) -> None:
        if isinstance(self.normalize, int | np.bool_ | None) and self.normalize in (None, False, True):
            self.normalize: Any = bool(self.normalize)
            return
        expected = f'True, "imagenet" for RGB, or (mean, std) on a scale of 0 to 1, each 1 or {self.channels} numbers'
        self._need("normalize", isinstance(self.normalize, Sequence) and len(self.normalize), expected)
        try:
            with np.errstate(all="ignore"):
                factors, offsets = self.levels
                fits = np.isfinite(self.levels).all() and (factors > 0).all() and (abs(offsets) <= 256 * factors).all()
        except (ValueError, TypeError):
            fits = False
        self._need("normalize", fits, expected)


class LoaderSettings(RecordSettings, OrderSettings):
    def __init__(self, batch_size: int, given: Mapping[str, Any]) -> None:
        self._take(LoaderOptions, given)
        self._check_order(batch_size)
        self._check_records()
        self._need("on_corrupt", self.on_corrupt in ("raise", "replace"), '"raise" or "replace"')
        if type(self.transform).__module__.startswith("torchvision.") or not _takes_two(self.transform):
            raise UsageError(
                f"transform must be a function f(record, rng) on NumPy arrays, found {self.transform!r:.80}. For "
                'torchvision\'s transforms, use adapters.torch.ShardDataset(path, transform={"image": f}).'
            )
        self._need("batch_transform", _takes_two(self.batch_transform), "a function f(batch, rng)")
        self._need("preload", self.preload in (False, True, "auto"), 'True, False or "auto"')
        self.threads: int | None = None if self.threads is None else whole("threads", self.threads, 0, 1024)
        self.prefetch: int | None = None if self.prefetch is None else whole("prefetch", self.prefetch, 0, 1024)


def _are_shares(values: Sequence[Any]) -> bool:
    return all(isinstance(value, Real) and 0 < float(value) <= 1 for value in values)


def _takes_two(function: Any) -> bool:
    """Whether it is `None`, or can be called with two arguments."""
    try:
        return function is None or bool(inspect.signature(function, follow_wrapped=False).bind(None, None))
    except TypeError:
        return False
    except ValueError:  # Some compiled functions have no signature.
        return True


def as_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
