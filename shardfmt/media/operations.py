"""The operations of the option `augment`. Each turns a record's random numbers into steps for `kernel.render`.

Their arguments, defaults and distributions are those of torchvision's transforms.
"""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import UsageError
from shardfmt.kernel.image_twin import (
    AMOUNT,
    BORDER,
    BORDERS,
    FILL,
    FILTER,
    FILTERS,
    KIND,
    MATRIX,
    MOST_BLUR_RADIUS,
    NOISE_SEED,
    RECTANGLE,
    STEP_WORDS,
    Step,
    Table,
)

Range = float | Sequence[float]
Colour = float | Sequence[float] | None

_ERASE_TRIES = 10
_MOST_OPERATIONS = 100
_MOST_SHIFT = 2**15


class Operation:
    """It is applied to a share `p` of the records."""

    p: float
    moves: ClassVar[bool] = False  # Whether masks, maps, boxes and points must follow.

    def __post_init__(self) -> None:
        self._need("p", _is_within(self.p, 0, 1), "a probability from 0 to 1")
        self._check()

    def _check(self) -> None:
        pass

    @property
    def draws(self) -> int:
        """How many random numbers it takes for a record."""
        return 0

    def steps(self, random: Table, sizes: Table) -> Table:
        """For each row of `draws` numbers from 0 up to 1, and each image's height and width: a row of steps."""
        raise NotImplementedError

    def _need(self, name: str, is_valid: object, expected: str) -> None:
        if not is_valid:
            raise UsageError(f"{type(self).__name__}: {name} must be {expected}, found {getattr(self, name)!r}.")

    def _range(self, name: str, least: float, most: float, centre: float | None = None) -> tuple[float, float]:
        """An argument that is a pair. With a `centre`, one number says how far the range reaches on both sides."""
        value = getattr(self, name)
        if centre is not None and _is_within(value, 0, most):
            value = max(least, centre - value), centre + value
        is_valid = _are_within(value, least, most) and len(value) == 2 and value[0] <= value[1]
        pair = f"(least, most), from {least:g} to {most:g}"
        self._need(name, is_valid, pair if centre is None else f"a number that is not negative, or {pair}")
        return float(value[0]), float(value[1])

    def _colour(self, name: str, least: float = 0, most: float = 255) -> Table:
        value = getattr(self, name)
        values = [0] if value is None else [value] if isinstance(value, Real) else value
        is_valid = _are_within(values, least, most) and len(values) in (1, 3)
        self._need(name, is_valid, f"a number from {least:g} to {most:g}, or three of them")
        return np.broadcast_to(np.array(values, np.float64), 3)

    def _choice(self, name: str, choices: Sequence[str]) -> int:
        """Its place in `choices`. It may be a member of torchvision's or Pillow's enum."""
        value = getattr(self, name)
        spelled = str(getattr(value, "name", value)).lower().removesuffix("_exact")
        self._need(name, spelled in choices, " or ".join(map(repr, choices)))
        return choices.index(spelled)


class _Policy(Operation):
    """Chooses among fourteen changes, each with a strength from 0 to 1 and, where it has one, a direction."""

    moves = True
    interpolation: Any
    fill: Colour
    num_magnitude_bins: int

    # What a strength of 1 means.
    _MOST_SHEAR: ClassVar[float]
    _MOST_DEGREES: ClassVar[float]
    _MOST_FACTOR: ClassVar[float]
    _MOST_DROPPED_BITS: ClassVar[int]

    _IDENTITY, _SHEAR_X, _SHEAR_Y, _SHIFT_X, _SHIFT_Y, _ROTATE = range(6)
    _KINDS = np.array(
        [
            Step.NOTHING,
            *[Step.WARP] * 5,
            *[Step.BRIGHTNESS, Step.SATURATION, Step.CONTRAST, Step.SHARPNESS],
            *[Step.POSTERIZE, Step.SOLARIZE, Step.AUTOCONTRAST, Step.EQUALIZE],
        ]
    )

    def _check(self) -> None:
        self._need("num_magnitude_bins", _is_whole(self.num_magnitude_bins, 2, 2**20), "a whole number from 2 up")
        self._choice("interpolation", FILTERS)
        self._colour("fill")

    def _longest_shifts(self, sizes: Table) -> Table:
        raise NotImplementedError

    def _changes(self, random: Table, bins: NDArray[Any] | int, sizes: Table) -> Table:
        """One step for each row of two random numbers, which choose the change and its direction."""
        choices = (random[:, 0] * len(self._KINDS)).astype(np.intp)
        kinds = self._KINDS[choices]
        strengths = bins / (self.num_magnitude_bins - 1)
        signed = np.where(random[:, 1] < 0.5, -strengths, strengths)

        shifts = np.trunc(signed[:, None] * self._longest_shifts(sizes))
        angles = np.radians(-signed * self._MOST_DEGREES) * (choices == self._ROTATE)
        matrices = _matrices(angles, sizes[:, ::-1] / 2)
        matrices[:, 1] += signed * self._MOST_SHEAR * (choices == self._SHEAR_X)
        matrices[:, 3] += signed * self._MOST_SHEAR * (choices == self._SHEAR_Y)
        matrices[:, 2] -= shifts[:, 1] * (choices == self._SHIFT_X)
        matrices[:, 5] -= shifts[:, 0] * (choices == self._SHIFT_Y)
        steps = _warps(matrices, self._choice("interpolation", FILTERS), self._colour("fill"))

        amounts = np.where(kinds == Step.WARP, matrices[:, 0], 1 + signed * self._MOST_FACTOR)
        amounts = np.where(kinds == Step.POSTERIZE, np.rint(8 - strengths * self._MOST_DROPPED_BITS), amounts)
        steps[:, 0, AMOUNT] = np.where(kinds == Step.SOLARIZE, 255 * (1 - strengths), amounts)
        steps[:, 0, KIND] = kinds
        return steps


@dataclass(frozen=True)
class RandAugment(_Policy):
    """`num_ops` random changes in a row, all at the strength `magnitude` of `num_magnitude_bins`."""

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Colour = None
    _: KW_ONLY
    p: float = 1

    _MOST_SHEAR = 0.3
    _MOST_DEGREES = 30
    _MOST_FACTOR = 0.9
    _MOST_DROPPED_BITS = 4

    def _check(self) -> None:
        super()._check()
        self._need("num_ops", _is_whole(self.num_ops, 0, _MOST_OPERATIONS), f"a whole number up to {_MOST_OPERATIONS}")
        most = self.num_magnitude_bins - 1
        self._need("magnitude", _is_whole(self.magnitude, 0, most), f"a whole number from 0 to {most}")

    @property
    def draws(self) -> int:
        return 2 * self.num_ops

    def _longest_shifts(self, sizes: Table) -> Table:
        return 150 / 331 * sizes

    def steps(self, random: Table, sizes: Table) -> Table:
        steps = self._changes(random.reshape(-1, 2), self.magnitude, sizes.repeat(self.num_ops, axis=0))
        return steps.reshape(len(random), self.num_ops, STEP_WORDS)


@dataclass(frozen=True)
class TrivialAugment(_Policy):
    """One random change at a random strength, as torchvision's `TrivialAugmentWide`."""

    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Colour = None
    _: KW_ONLY
    p: float = 1

    _MOST_SHEAR = 0.99
    _MOST_DEGREES = 135
    _MOST_FACTOR = 0.99
    _MOST_DROPPED_BITS = 6

    @property
    def draws(self) -> int:
        return 3

    def _longest_shifts(self, sizes: Table) -> Table:
        return np.full_like(sizes, 32)

    def steps(self, random: Table, sizes: Table) -> Table:
        return self._changes(random[:, :2], np.floor(random[:, 2] * self.num_magnitude_bins), sizes)


@dataclass(frozen=True)
class ColorJitter(Operation):
    """Changes these four by random amounts, in a random order. One number is a distance from no change."""

    brightness: Range | None = None
    contrast: Range | None = None
    saturation: Range | None = None
    hue: Range | None = None
    _: KW_ONLY
    p: float = 1

    def _check(self) -> None:
        self._ranges()

    def _ranges(self) -> dict[Step, tuple[float, float]]:
        ranges = {}
        for kind in (Step.BRIGHTNESS, Step.CONTRAST, Step.SATURATION, Step.HUE):
            name = kind.name.lower()
            if getattr(self, name) not in (None, 0):
                ranges[kind] = self._range(name, -0.5, 0.5, 0) if kind == Step.HUE else self._range(name, 0, 1000, 1)
        return ranges

    @property
    def draws(self) -> int:
        return 8

    def steps(self, random: Table, sizes: Table) -> Table:
        ranges = self._ranges()
        steps = np.zeros((len(random), len(ranges), STEP_WORDS))
        for place, (kind, limits) in enumerate(ranges.items()):
            steps[:, place, KIND] = kind
            steps[:, place, AMOUNT] = _between(limits, random[:, place])
        order = random[:, 4 : 4 + len(ranges)].argsort(axis=1)
        return steps[np.arange(len(random))[:, None], order]


@dataclass(frozen=True)
class Grayscale(Operation):
    """Makes an image grey, and keeps its channels, as torchvision's `RandomGrayscale`."""

    p: float = 0.1

    def steps(self, random: Table, sizes: Table) -> Table:
        return _steps(len(random), Step.SATURATION, 0)


@dataclass(frozen=True)
class Solarize(Operation):
    """Inverts the levels from `threshold` up, on the scale of 0 to 255."""

    threshold: float
    p: float = 0.5

    def _check(self) -> None:
        is_level = _is_within(self.threshold, 0, 256) and not 0 < self.threshold < 1
        self._need("threshold", is_level, "a level from 0 to 255, such as 128")

    def steps(self, random: Table, sizes: Table) -> Table:
        return _steps(len(random), Step.SOLARIZE, self.threshold)


@dataclass(frozen=True)
class Blur(Operation):
    """A Gaussian blur with a random `sigma`. `kernel_size` is odd: one number, or a width and a height."""

    kernel_size: int | Sequence[int]
    sigma: Range = (0.1, 2.0)
    _: KW_ONLY
    p: float = 1

    def _check(self) -> None:
        most = 2 * MOST_BLUR_RADIUS + 1
        sides = self.kernel_size if isinstance(self.kernel_size, Sequence) else [self.kernel_size]
        are_odd = len(sides) in (1, 2) and all(_is_whole(side, 1, most) and side % 2 for side in sides)
        self._need("kernel_size", are_odd, f"an odd number up to {most:,}, or two of them")
        self._sigmas()

    def _sigmas(self) -> tuple[float, float]:
        sigma: Any = self.sigma
        return (sigma, sigma) if _is_within(sigma, 0.001, 1000) else self._range("sigma", 0.001, 1000)

    @property
    def draws(self) -> int:
        return 1

    def steps(self, random: Table, sizes: Table) -> Table:
        steps = _steps(len(random), Step.BLUR, _between(self._sigmas(), random[:, 0]))
        steps[:, 0, AMOUNT + 1 : AMOUNT + 3] = np.floor_divide(self.kernel_size, 2)
        return steps


@dataclass(frozen=True)
class Affine(Operation):
    """A random rotation, shift, scaling and shear, as torchvision's `RandomAffine`."""

    degrees: Range
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: Range | None = None
    interpolation: Any = "nearest"
    fill: Colour = 0
    center: Sequence[float] | None = None
    _: KW_ONLY
    p: float = 1

    moves = True

    def _check(self) -> None:
        for name, least, most in (("translate", 0, 1), ("center", -_MOST_SHIFT, _MOST_SHIFT)):
            pair = getattr(self, name)
            is_valid = pair is None or (_are_within(pair, least, most) and len(pair) == 2)
            self._need(name, is_valid, f"(x, y), both from {least:,} to {most:,}")
        self.steps(np.zeros((0, self.draws)), np.zeros((0, 2)))

    def _shears(self) -> Sequence[float]:
        """The range along x, and then along y."""
        shear: Any = self.shear
        if shear is None:
            return 0, 0, 0, 0
        if _are_within(shear, -89, 89) and len(shear) == 4:
            return tuple(shear)
        return *self._range("shear", -89, 89, 0), 0, 0

    @property
    def draws(self) -> int:
        return 6

    def steps(self, random: Table, sizes: Table) -> Table:
        width_and_height = sizes[:, ::-1]
        angles = np.radians(_between(self._range("degrees", -3600, 3600, 0), random[:, 0]))
        shifts = np.rint((2 * random[:, 1:3] - 1) * (self.translate or 0) * width_and_height)
        scales = _between((1, 1) if self.scale is None else self._range("scale", 0.001, 1000), random[:, 3])
        shears = self._shears()
        shear_x = np.radians(_between(shears[:2], random[:, 4]))
        shear_y = np.radians(_between(shears[2:], random[:, 5]))
        centres = width_and_height / 2 if self.center is None else np.broadcast_to(self.center, sizes.shape)
        matrices = _matrices(angles, centres, shifts, scales, shear_x, shear_y)
        return _warps(matrices, self._choice("interpolation", FILTERS), self._colour("fill"))


@dataclass(frozen=True)
class Shift(Operation):
    """Pads an image and takes a random crop of its own size, as torchvision's `RandomCrop(size, padding)`.

    `padding` is for all sides; or for left and right, and top and bottom; or for left, top, right and bottom.
    """

    padding: int | Sequence[int]
    fill: Colour = 0
    padding_mode: str = "constant"
    _: KW_ONLY
    p: float = 1

    moves = True

    def _check(self) -> None:
        sides = self.padding if isinstance(self.padding, Sequence) else [self.padding]
        is_valid = len(sides) in (1, 2, 4) and all(_is_whole(side, 0, _MOST_SHIFT) for side in sides)
        self._need("padding", is_valid, f"a whole number from 0 to {_MOST_SHIFT:,}, or 2 or 4 of them")
        self._colour("fill")
        self._choice("padding_mode", BORDERS)

    @property
    def mirrors(self) -> bool:
        """Whether the border repeats parts of the image."""
        return self._choice("padding_mode", BORDERS) > BORDERS.index("edge")

    @property
    def draws(self) -> int:
        return 2

    def steps(self, random: Table, sizes: Table) -> Table:
        before, after = np.resize(self.padding, (2, 2))
        matrices = np.zeros((len(random), 6))
        matrices[:, ::4] = 1
        matrices[:, 2::3] = np.floor(random * (before + after + 1)) - before
        steps = _warps(matrices, 0, self._colour("fill"))
        steps[:, 0, BORDER] = self._choice("padding_mode", BORDERS)
        return steps


@dataclass(frozen=True)
class Erase(Operation):
    """Overwrites a random rectangle with `value`, or with noise for "random". It runs last, after `normalize`."""

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: Colour | str = 0
    inplace: bool = False  # It makes no difference, for every batch is new memory.

    def _check(self) -> None:
        self.steps(np.zeros((0, self.draws)), np.zeros((0, 2)))

    @property
    def draws(self) -> int:
        return 2 * _ERASE_TRIES + 3

    def steps(self, random: Table, sizes: Table) -> Table:
        """The first try that is smaller than the image counts. If none is, nothing is erased."""
        shares = _between(self._range("scale", 0, 1), random[:, 3 : 3 + _ERASE_TRIES])
        areas = shares * sizes[:, :1] * sizes[:, 1:]
        log_ratios = [math.log(ratio) for ratio in self._range("ratio", 0.001, 1000)]
        ratios = np.exp(_between(log_ratios, random[:, 3 + _ERASE_TRIES :]))
        heights = np.rint(np.sqrt(areas * ratios))
        widths = np.rint(np.sqrt(areas / ratios))
        fits = (heights < sizes[:, :1]) & (widths < sizes[:, 1:])
        chosen = np.arange(len(random)), fits.argmax(axis=1)
        sides = np.column_stack([heights[chosen], widths[chosen]])
        corners = np.floor(random[:, :2] * (sizes - sides + 1))
        steps = _steps(len(random), fits[chosen] * Step.ERASE, 0)
        steps[:, 0, RECTANGLE] = np.concatenate([corners, corners + sides], axis=1)
        if self.value == "random":
            steps[:, 0, NOISE_SEED] = random[:, 2] * 2**53
        else:
            steps[:, 0, NOISE_SEED] = -1
            steps[:, 0, FILL] = self._colour("value", -255, 255)
        return steps


def _is_within(value: Any, least: float, most: float) -> bool:
    return isinstance(value, Real) and least <= float(value) <= most


def _is_whole(value: Any, least: int, most: int) -> bool:
    return isinstance(value, Integral) and _is_within(value, least, most)


def _are_within(values: Any, least: float, most: float) -> bool:
    return isinstance(values, Sequence) and all(_is_within(value, least, most) for value in values)


def _between(limits: Sequence[float], random: Table) -> Table:
    return limits[0] + (limits[1] - limits[0]) * random


def _steps(count: int, kind: Any, amount: Any) -> Table:
    steps = np.zeros((count, 1, STEP_WORDS))
    steps[:, 0, KIND] = kind
    steps[:, 0, AMOUNT] = amount
    return steps


def _warps(matrices: Table, filter_number: int, fill: Table) -> Table:
    steps = _steps(len(matrices), Step.WARP, 0)
    steps[:, 0, MATRIX] = matrices
    steps[:, 0, FILTER] = filter_number
    steps[:, 0, FILL] = fill
    return steps


def _matrices(
    angles: Table, centres: NDArray[Any], shifts: Any = 0, scales: Any = 1, shear_x: Any = 0, shear_y: Any = 0
) -> Table:
    """What undoes a shear, a clockwise rotation and a scaling about the centre, and then a shift. Pairs are x, y."""
    # The shear and rotation are [[a, b], [c, d]], whose determinant is 1.
    a = np.cos(angles - shear_y) / np.cos(shear_y)
    c = np.sin(angles - shear_y) / np.cos(shear_y)
    b = -a * np.tan(shear_x) - np.sin(angles)
    d = -c * np.tan(shear_x) + np.cos(angles)
    matrices = np.empty((len(angles), 2, 3))
    matrices[:, 0, 0] = d / scales
    matrices[:, 0, 1] = -b / scales
    matrices[:, 1, 0] = -c / scales
    matrices[:, 1, 1] = a / scales
    matrices[:, :, 2] = centres - (matrices[:, :, :2] * (centres + shifts)[:, None]).sum(axis=2)
    return matrices.reshape(-1, 6)
