"""The options of every loader, defined once, and their checks."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from shardfmt.arguments import Options, choices_of, described
from shardfmt.errors import UsageError, listing, quote, whole
from shardfmt.format.video import MAX_FRAMES
from shardfmt.media.clip import Clip
from shardfmt.media.geometry import MAX_PIXELS, Framing
from shardfmt.media.operations import Operation
from shardfmt.media.recipe import Recipe
from shardfmt.sampling.order_options import OrderOptions

Names = str | Sequence[str] | None

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # The mean and standard deviation of each channel.
_CROP_SCALE = (0.08, 1)
_CROP_OPTIONS = (
    "count",
    "image_size",
    "resize",
    "crop_fraction",
    "crop_scale",
    "flip",
    "interpolation",
    "augment",
    "normalize",
)
_LEAST_SPAN = 1e-6
_MOST_CROPS = 1024
_MOST_SIDE = 2**15
_MOST_SAMPLE_RATE = 10**6
_MOST_THREADS = 1024


@dataclass(frozen=True, kw_only=True)
class RecordOptions(Options):
    """What is read of each record, and the form that it takes. A map-style data set has only these."""

    fields: Names = described(
        None,
        'The fields to read, or patterns such as `"C*"`; by default all. A list gives a dict, and one name its bare'
        " array.",
    )
    target: Names = described(
        None,
        "A name or a list. Deliver `(features, target)`, with these fields as the target. A transform may make them.",
    )
    cast: Mapping[str, Any] | None = described(
        None, 'New dtypes, such as `{"tokens": "int64"}`. Floats are rounded; any other change of a value is an error.'
    )
    fill: Any = described(
        None,
        "The value that replaces missing values, or a dict of them by field. It takes the place of `<name>__present`.",
    )
    stack: Mapping[str, str | Sequence[str]] | None = described(
        None, 'Fields as the columns of matrices, such as `{"dense": "I*", "cat": "C*"}`.'
    )
    decode: bool = described(True, "Decode images with their targets, audio and video. `False` gives what is stored.")
    image_size: int | Sequence[int | None] | None = described(
        None, "Resize images to a side, or to `(height, width)`. With one side `None`, an image keeps its aspect ratio."
    )
    resize: Literal["crop", "random_crop", "pad", "stretch"] = described(
        "crop",
        'How images get that size. `"crop"` takes the centre. `"random_crop"` takes a random area, at 3/4 to 4/3 of'
        ' the aspect ratio. `"pad"` adds a black border. `"stretch"` ignores the aspect ratio.',
    )
    crop_fraction: float = described(
        1, 'With `resize="crop"`: the share of the shorter side that is kept. 0.875 is 224 of 256.'
    )
    crop_scale: Sequence[float] = described(
        _CROP_SCALE, 'With `resize="random_crop"`: the least and the greatest share of the area.'
    )
    flip: bool = described(False, "Mirror half of the records, left to right.")
    flip_pairs: Sequence[Sequence[int]] | None = described(
        None, "The pairs of points that change places in a flip. By default, those in the metadata."
    )
    interpolation: Literal["bilinear", "bicubic"] = described("bilinear", 'For resizing: `"bilinear"` or `"bicubic"`.')
    augment: Sequence[Operation | Callable[[Any], Any]] | None = described(
        None, "A list of operations from `shardfmt.augment`, or of functions on Pillow images."
    )
    crops: Mapping[str, Mapping[str, Any]] | None = described(
        None, 'Several crops of each image, by name: `{"local": dict(count=6, image_size=96)}`.'
    )
    normalize: bool | Literal["imagenet"] | Sequence[Any] | None = described(
        None, 'Give float32 images, not uint8: `True` for 0 to 1, `"imagenet"`, or `(mean, std)` on that scale.'
    )
    mask_fill: int = described(
        255, "The id of a missing mask, and of the border that padding or a warp adds to a mask."
    )
    channels: int = described(3, "3 for RGB images, or 1 for grey ones.")
    exif: bool = described(True, "Rotate images as their EXIF data says.")
    clip: Mapping[str, Any] | None = described(
        None, "A part of each video, such as `dict(frames=8, stride=4)`, or of each sound: `dict(seconds=5)`."
    )
    sample_rate: int | None = described(
        None, "Resample audio to this many samples a second. It is needed if the files' rates differ."
    )
    mono: bool = described(True, "Give the mean of a sound's channels. `False` gives `[channels, samples]`.")
    transform: Any = described(
        None, "A function `f(record, rng)` that returns the changed record. For `ShardDataset`, `f(record)`."
    )
    truncate: Mapping[str, Any] | None = described(
        None,
        'The greatest lengths, such as `{"tokens": 2048}`, or one for each axis that varies. An end token is kept.',
    )
    pad: Mapping[str, Any] | None = described(
        None,
        '`{"tokens": 0}` pads with 0, and adds `tokens__length`. `{"tokens": (0, 512)}` pads to a fixed length, and'
        " refuses a longer value. `input_ids` also get an `attention_mask`.",
    )
    index: bool = described(
        False, "Add `__index__`, the number of each record in the data set that the loader was given."
    )
    verify: bool | None = described(
        None, "Check the checksum of every record. By default it does, unless the data set was opened without that."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("fields", "target"):
            names = getattr(self, name)
            is_valid = names is None or isinstance(names, str) or (isinstance(names, Sequence) and len(names) > 0)
            self._need(name, is_valid, "a field's name or a list of names")
        self._need_booleans("decode", "exif", "verify", "flip", "index", "mono")
        self._need("cast", isinstance(self.cast or {}, Mapping), 'a dict such as {"tokens": "int64"}')
        stack = self.stack or {}
        is_valid = isinstance(stack, Mapping) and all(isinstance(k, str) and _are_names(v) for k, v in stack.items())
        self._need("stack", is_valid, 'a dict such as {"dense": "I*"} or {"x": ["age", "income"]}')
        self._need("pad", isinstance(self.pad or {}, Mapping), 'a dict such as {"tokens": 0} or {"tokens": (0, 512)}')
        self._need("truncate", isinstance(self.truncate or {}, Mapping), 'a dict such as {"tokens": 2048}')
        self._need("channels", self.channels in (1, 3), "1 or 3")
        self._check_geometry()
        self._check_normalize()
        self._check_augment()
        self._check_crops()
        self._check_clip()
        self._need_whole("mask_fill", -(2**31), 2**31 - 1)
        if self.sample_rate is not None:
            self._need_whole("sample_rate", 1, _MOST_SAMPLE_RATE)
        for name in ("image_size", "flip", "augment", "crops", "normalize", "clip", "sample_rate"):
            self._need(name, self.decode or not getattr(self, name), "left out with decode=False")
        self._need("mono", self.decode or self.mono, "left out with decode=False")

    @property
    def has_transform(self) -> bool:
        """Whether a function of the user's may add and remove fields."""
        return bool(self.transform)

    @property
    def height_and_width(self) -> tuple[int | None, int | None] | None:
        if self.image_size is None:
            return None
        sides = self.image_size if isinstance(self.image_size, Sequence) else [self.image_size] * 2
        checked = [None if side is None else whole("image_size", side, 1, _MOST_SIDE) for side in sides]
        self._need("image_size", len(checked) == 2 and any(checked), "a side or (height, width)")
        return checked[0], checked[1]

    @property
    def normalizes_after_transform(self) -> bool:
        return bool(self.transform) and any(recipe.levels is not None for recipe in self.recipes)

    @cached_property
    def recipe(self) -> Recipe:
        """What is made of each image, unless there are `crops`."""
        least_area, most_area = self.crop_scale
        framing = Framing(self.height_and_width, self.resize, self.crop_fraction, (least_area, most_area), self.flip)
        return Recipe(
            framing, self.interpolation, self.augment or (), self.levels, is_finished_later=bool(self.transform)
        )

    @cached_property
    def crop_recipes(self) -> dict[str, Recipe]:
        return {name: self._crop_recipe(name, dict(given)) for name, given in (self.crops or {}).items()}

    @cached_property
    def chosen_clip(self) -> Clip | None:
        return Clip(**{"random": self._is_for_training, **self.clip}) if self.clip else None

    @property
    def _is_for_training(self) -> bool:
        """A map-style data set is not told whether it is shuffled."""
        return self.recipe.is_random

    @property
    def recipes(self) -> list[Recipe]:
        return list(self.crop_recipes.values()) or [self.recipe]

    @property
    def levels(self) -> NDArray[np.float32] | None:
        """`normalize` for the kernel: a row of factors and a row of offsets, with one for each channel."""
        if not self.normalize:
            return None
        pair = (0, 1) if self.normalize is True else _IMAGENET if self.normalize == "imagenet" else self.normalize
        mean, std = (np.broadcast_to(np.asarray(part, np.float64), self.channels) for part in pair)
        return np.array([1 / (255 * std), -mean / std + 0.0], np.float32)

    def _check_geometry(self) -> None:
        resizes = choices_of(RecordOptions, "resize")
        self._need("resize", self.resize in resizes, " or ".join(map(repr, resizes)))
        size = self.height_and_width
        self._need("image_size", math.prod(filter(None, size or ())) <= MAX_PIXELS, f"at most {MAX_PIXELS:,} pixels")
        is_fixed = bool(self.crops) or (size is not None and all(size))  # Each entry of `crops` is checked alone.
        self._need("image_size", self.resize == "crop" or is_fixed, f"given in full for resize={self.resize!r}")
        self._need("crop_fraction", _are_shares([self.crop_fraction]), "above 0 and at most 1")
        scale = self.crop_scale
        is_range = isinstance(scale, Sequence) and len(scale) == 2 and _are_shares(scale) and scale[0] <= scale[1]
        self._need("crop_scale", is_range, "(least, most), both above 0 and at most 1")
        fraction_applies = self.crop_fraction == 1 or (self.resize == "crop" and is_fixed)
        self._need("crop_fraction", fraction_applies, 'given only with resize="crop" and both sides of image_size')
        scale_applies = tuple(scale) == _CROP_SCALE or self.resize == "random_crop"
        self._need("crop_scale", scale_applies, 'given only with resize="random_crop"')
        filters = choices_of(RecordOptions, "interpolation")
        self._need("interpolation", self.interpolation in filters, " or ".join(map(repr, filters)))

    def _check_augment(self) -> None:
        given: Any = self.augment
        if given is None:
            return
        given = [given] if isinstance(given, Operation) or callable(given) else given
        is_valid = isinstance(given, Sequence) and all(
            isinstance(each, Operation) or (callable(each) and not isinstance(each, type)) for each in given
        )
        self._need("augment", is_valid, "a list such as [shardfmt.augment.RandAugment()]")
        self._set("augment", tuple(given))

    def _check_clip(self) -> None:
        if self.clip is None:
            return
        given = self.clip if isinstance(self.clip, Mapping) else {}
        expected = "dict(frames=8), with stride or fps or neither, or dict(seconds=5); either may have random"
        has_known_keys = given.keys() <= {field.name for field in dataclasses.fields(Clip)}
        spacings = given.keys() & {"stride", "fps"}
        is_whole = "frames" in given or ("seconds" in given and not spacings)
        self._need("clip", has_known_keys and is_whole and len(spacings) < 2, expected)
        self._need("clip", given.get("random", False) in (False, True), "given random as True or False")
        for name in given.keys() & {"frames", "stride"}:
            whole(f"clip's {name}", given[name], 1, MAX_FRAMES)
        for name in given.keys() & {"fps", "seconds"}:
            is_valid = isinstance(given[name], Real) and _LEAST_SPAN <= given[name] <= 1 / _LEAST_SPAN
            self._need("clip", is_valid, f"given {name} as a positive number")
        # Only a shuffle or a random recipe for images shows that this is training, which needs other clips each epoch.
        shows_purpose = isinstance(self, OrderOptions) or self.recipe.is_random
        if "seconds" in given and "random" not in given and not shows_purpose:
            raise UsageError(
                "clip: a ShardDataset is not told whether it is shuffled. Add random=True to clip for training, "
                "or random=False for the centre of each sound."
            )

    def _check_crops(self) -> None:
        crops = self.crops or {}
        is_valid = isinstance(crops, Mapping) and all(
            isinstance(name, str) and isinstance(given, Mapping) for name, given in crops.items()
        )
        self._need("crops", is_valid, 'a dict such as {"global": dict(count=2, image_size=224, resize="random_crop")}')
        for name, recipe in self.crop_recipes.items():
            if recipe.count > 1 and not recipe.is_random:
                raise UsageError(f'crops: those of {quote(name)} would all be the same. Add resize="random_crop".')

    def _crop_recipe(self, name: str, given: dict[str, Any]) -> Recipe:
        try:
            for unknown in given.keys() - _CROP_OPTIONS:
                raise UsageError(f"There is no option {unknown} here. The options are {listing(_CROP_OPTIONS, 20)}.")
            count = whole("count", given.pop("count", 1), 1, _MOST_CROPS)
            if given.get("resize", self.resize) != self.resize:  # These belong to the other way of resizing.
                given = {"crop_fraction": 1, "crop_scale": _CROP_SCALE} | given
            own = dataclasses.replace(self, crops=None, **given)
            if not all(own.height_and_width or [None]):
                raise UsageError(f"image_size must be given in full, found {own.image_size!r}.")
        except UsageError as error:
            raise UsageError(f"crops, {quote(name)}: {error}") from None
        return dataclasses.replace(own.recipe, crop_name=name, count=count)

    def _check_normalize(self) -> None:
        if isinstance(self.normalize, int | np.bool_ | None) and self.normalize in (None, False, True):
            self._set("normalize", bool(self.normalize))
            return
        expected = f'True, "imagenet" for RGB, or (mean, std) on a scale of 0 to 1, each 1 or {self.channels} numbers'
        self._need("normalize", isinstance(self.normalize, Sequence) and len(self.normalize), expected)
        try:
            with np.errstate(all="ignore"):
                levels = np.asarray(self.levels)
                factors, offsets = levels
                fits = np.isfinite(levels).all() and (factors > 0).all() and (abs(offsets) <= 256 * factors).all()
        except (ValueError, TypeError):
            fits = False
        self._need("normalize", fits, expected)


@dataclass(frozen=True, kw_only=True)
class LoaderOptions(RecordOptions, OrderOptions):
    """All that a loader of batches takes."""

    batch_transform: Callable[..., Any] | None = described(
        None, "A function `f(batch, rng)` that returns the changed batch of NumPy arrays."
    )
    on_corrupt: Literal["raise", "replace"] = described(
        "raise",
        '`"replace"` warns, and delivers another record in place of a damaged or undecodable one: the same in every'
        " run. Past 1% of the records, or 16 if that is more, it raises.",
    )
    threads: int | None = described(
        None, "Threads that make batches; by default as the cores allow. The batches stay the same."
    )
    prefetch: int | None = described(
        None, "How many reads run ahead of the trainer; by default automatic. The batches stay the same."
    )
    preload: bool | Literal["auto"] = described(
        "auto", 'Read whole shards into the page cache: `True`, `False`, or `"auto"` for where that saves time.'
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._need("on_corrupt", self.on_corrupt in ("raise", "replace"), '"raise" or "replace"')
        if type(self.transform).__module__.startswith("torchvision.") or not _takes_two(self.transform):
            raise UsageError(
                f"transform must be a function f(record, rng) on NumPy arrays, found {self.transform!r:.80}. For "
                "torchvision's transforms, use augment=, or adapters.torch.ShardDataset(path, transform=f)."
            )
        self._need("batch_transform", _takes_two(self.batch_transform), "a function f(batch, rng)")
        self._need("preload", self.preload in (False, True, "auto"), 'True, False or "auto"')
        for name in ("threads", "prefetch"):
            if getattr(self, name) is not None:
                self._need_whole(name, 0, _MOST_THREADS)

    @property
    def _is_for_training(self) -> bool:
        return bool(self.shuffle)

    @property
    def has_transform(self) -> bool:
        return super().has_transform or self.batch_transform is not None


def _are_names(names: Any) -> bool:
    return isinstance(names, Sequence) and len(names) > 0 and all(isinstance(name, str) for name in names)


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
