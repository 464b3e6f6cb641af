"""The kernel's functions for images, in Pillow and NumPy. As `twin` is, this is their specification and stand-in.

The compiled kernel gives the same pixels for most steps. Resizing, blurring, turning hues and warps that interpolate
are within one level, and a bicubic resize can differ by more where it overshoots at a hard edge.
"""

import math
import threading
from collections.abc import Sequence
from enum import IntEnum
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Table = NDArray[np.float64]

# A picture is a range of bytes. With a scale of 0 these are pixels. With 1, 2, 4 or 8 they are a JPEG, to be decoded
# at that reduction, which gives it this height and width. With a negative scale the picture is passed over.
AT, BYTES, HEIGHT, WIDTH, CHANNELS, SCALE = range(6)
PICTURE_WORDS = 6

# A frame: WINDOW (left, top, right, bottom) of a picture is resized to INNER, mirrored if FLIP, and put at CORNER of a
# black image of SIZE. The result starts at element PLACE of the output. Pairs have the rows first.
WINDOW = slice(0, 4)
INNER = slice(4, 6)
SIZE = slice(6, 8)
CORNER = slice(8, 10)
FLIP = 10
PLACE = 11
FRAME_WORDS = 12

# A step is its kind, and then its numbers.
KIND = 0
AMOUNT = 1
MATRIX = slice(1, 7)
FILTER = 7
BORDER = 8
FILL = slice(9, 12)
RECTANGLE = slice(1, 5)
NOISE_SEED = 5
STEP_WORDS = 12

FILTERS = ("nearest", "bilinear", "bicubic")
BORDERS = ("constant", "edge", "reflect", "symmetric")
NOISE_VALUES = 4096
MOST_BLUR_RADIUS = 512

_cursor_lock = threading.Lock()


class Step(IntEnum):
    NOTHING = 0
    WARP = 1  # MATRIX takes an output place to an input place. BORDER counts only for a shift by whole pixels.
    BRIGHTNESS = 2  # For this and the next two, and for sharpness, an AMOUNT of 1 changes nothing.
    CONTRAST = 3
    SATURATION = 4
    HUE = 5  # By AMOUNT turns of the circle.
    SHARPNESS = 6
    BLUR = 7  # AMOUNT is sigma. The radii across and down follow it.
    POSTERIZE = 8  # AMOUNT bits are kept.
    SOLARIZE = 9  # Levels from AMOUNT up are inverted.
    AUTOCONTRAST = 10
    EQUALIZE = 11
    ERASE = 12  # RECTANGLE (top, left, bottom, right) gets FILL, or noise unless NOISE_SEED is negative.


class Output(NamedTuple):
    """What is made of the pictures. Each has the same number of frames, and each frame the same number of steps."""

    frames: Table
    steps: Table
    filter: int  # For resizing.
    levels: NDArray[np.float32] | None  # A row of factors and a row of offsets, which make `out` float32.
    noise: NDArray[np.float32]  # The values that noise is drawn from.
    out: NDArray[Any]


def use_jpeg_library(path: str) -> bool:
    """Look for libjpeg-turbo among what the loaded library at `path` uses. The twin leaves all decoding to Pillow."""
    return False


def jpeg_sizes(data: Pixels, offsets: NDArray[np.int64], exif: bool, out: NDArray[np.int64]) -> None:
    """For each file, its height and width if `render` can decode it, and otherwise zeros.

    That needs a JPEG of 8 bits and 1 or 3 components, which with `exif` asks for no rotation.
    """
    out[:] = 0


def twister(seeds: NDArray[np.uint64], out: Table) -> None:
    """For each seed, a row of the first numbers of `random.Random`, at most 100."""
    for seed, row in zip(seeds.tolist(), out, strict=True):
        random = Random(seed).random
        row[:] = [random() for _ in row]


def render(
    data: Pixels,
    pictures: NDArray[np.int64],
    channels: int,
    outputs: tuple[Output, ...],
    cursor: NDArray[np.int64],
    failed: NDArray[np.bool_],
) -> None:
    """Make every frame of each picture: resize it, take its steps, apply the levels, and last erase.

    `cursor` holds the number of the next picture, so threads that make the same call share the work. `failed` is set
    for a JPEG that did not decode without a fault.
    """
    from PIL import Image  # Slow to import.

    while (number := _take_next(cursor)) < len(pictures):
        at, size, height, width, stored_channels, scale = pictures[number].tolist()
        if scale:
            failed[number] = scale > 0
            continue
        shape = (height, width) if stored_channels == 1 else (height, width, stored_channels)
        image = Image.fromarray(data[at : at + size].reshape(shape)).convert("RGB" if channels == 3 else "L")
        for output in outputs:
            per_picture = len(output.frames) // len(pictures)
            for frame in range(number * per_picture, (number + 1) * per_picture):
                _render_frame(image, output.frames[frame], output.steps[frame], output)


def warp_values(source: NDArray[Any], size: tuple[int, int], step: Table, fill: bytes, out: NDArray[Any]) -> None:
    """A warp in which each pixel takes the nearest one's value. A pixel has as many bytes as `fill`."""
    from PIL import Image

    numbers = Image.fromarray(np.arange(1, math.prod(size) + 1, dtype=np.int32).reshape(size))
    chosen = np.asarray(_warp(numbers, step, "nearest", 0)).reshape(-1)
    values = np.frombuffer(fill + source.tobytes(), np.uint8).reshape(-1, len(fill))
    out.reshape(-1).view(np.uint8)[:] = values[chosen].reshape(-1)


def erase(image: NDArray[Any], step: Table, noise: NDArray[np.float32]) -> None:
    """In place, for an array of height, width and channels. The compiled kernel has this only inside `render`."""
    top, left, bottom, right = step[RECTANGLE].astype(int).tolist()
    region = image[top:bottom, left:right]
    if step[NOISE_SEED] < 0:
        region[:] = step[FILL][: image.shape[2]]
        return
    mixed = np.uint64(step[NOISE_SEED]) + np.uint64(0x9E3779B97F4A7C15) * np.arange(1, region.size + 1, dtype=np.uint64)
    mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    region[:] = noise[(mixed ^ mixed >> np.uint64(31)) % np.uint64(NOISE_VALUES)].reshape(region.shape)


def _take_next(cursor: NDArray[np.int64]) -> int:
    with _cursor_lock:
        cursor += 1
        return int(cursor[0]) - 1


def _render_frame(picture: Any, frame: Table, steps: Table, output: Output) -> None:
    from PIL import Image, ImageOps

    left, top, right, bottom = frame[WINDOW].tolist()
    if not (0 <= left < right <= picture.width and 0 <= top < bottom <= picture.height):
        raise ValueError("a range lies outside its buffer")
    method = Image.Resampling[FILTERS[output.filter].upper()]
    inner = picture.resize(_width_first(frame[INNER]), method, (left, top, right, bottom))
    image = Image.new(picture.mode, _width_first(frame[SIZE]))
    image.paste(ImageOps.mirror(inner) if frame[FLIP] else inner, _width_first(frame[CORNER]))
    for step in steps:
        image = _after_step(image, step)
    pixels = np.atleast_3d(np.asarray(image))
    place = int(frame[PLACE])
    out = output.out.reshape(-1)[place : place + pixels.size].reshape(pixels.shape)
    out[:] = pixels if output.levels is None else pixels * output.levels[0] + output.levels[1]
    for step in steps[steps[:, KIND] == Step.ERASE]:
        erase(out, step, output.noise)


def _width_first(pair: Table) -> tuple[int, int]:
    return int(pair[1]), int(pair[0])


def _after_step(image: Any, step: Table) -> Any:
    from PIL import ImageEnhance, ImageOps

    amount = float(step[AMOUNT])
    match step[KIND]:
        case Step.WARP:
            fill = tuple(step[FILL].astype(int).tolist())
            return _warp(image, step, FILTERS[int(step[FILTER])], fill if image.mode == "RGB" else fill[0])
        case Step.BRIGHTNESS:
            return ImageEnhance.Brightness(image).enhance(amount)
        case Step.CONTRAST:
            return ImageEnhance.Contrast(image).enhance(amount)
        case Step.SATURATION:
            return ImageEnhance.Color(image).enhance(amount)
        case Step.SHARPNESS:
            return ImageEnhance.Sharpness(image).enhance(amount)
        case Step.HUE if image.mode == "RGB":
            return _as_image(_turn_hue(np.asarray(image, np.float64), amount))
        case Step.BLUR:
            across, down = step[AMOUNT + 1 : AMOUNT + 3].astype(int).tolist()
            return _as_image(_blur(_blur(np.asarray(image, np.float64), amount, down, 0), amount, across, 1))
        case Step.POSTERIZE:
            return ImageOps.posterize(image, int(amount))
        case Step.SOLARIZE:
            return ImageOps.solarize(image, math.ceil(amount))
        case Step.AUTOCONTRAST:
            return ImageOps.autocontrast(image)
        case Step.EQUALIZE:
            return ImageOps.equalize(image)
    return image


def _as_image(levels: Table) -> Any:
    from PIL import Image

    return Image.fromarray((levels + 0.5).astype(np.uint8))


def _warp(image: Any, step: Table, filter_name: str, fill: int | Sequence[int]) -> Any:
    from PIL import Image

    if not step[BORDER]:
        method = Image.Resampling[filter_name.upper()]
        return image.transform(image.size, Image.Transform.AFFINE, step[MATRIX].tolist(), method, fillcolor=fill)
    pixels = np.asarray(image)
    _, _, across, _, _, down = step[MATRIX].astype(int).tolist()
    border: Any = BORDERS[int(step[BORDER])]
    for axis, shift in enumerate((down, across)):
        length = pixels.shape[axis]
        pixels = pixels.take(np.pad(np.arange(length), abs(shift), border)[abs(shift) + shift :][:length], axis)
    return Image.fromarray(pixels)


def _turn_hue(rgb: Table, turns: float) -> Table:
    """Pillow's own HSV has only 256 hues, which changes colours even for no turn at all."""
    red, green, blue = np.moveaxis(rgb, 2, 0)
    value = rgb.max(axis=2)
    chroma = value - rgb.min(axis=2)
    scaled = np.select(
        [value == red, value == green], [green - blue, 2 * chroma + blue - red], 4 * chroma + red - green
    )
    sixths = scaled / np.maximum(chroma, 1) + 6 * turns
    angles = (sixths[..., None] + [5, 3, 1]) % 6
    turned: Table = value[..., None] - chroma[..., None] * np.minimum(angles, 4 - angles).clip(0, 1)
    return turned


def _blur(levels: Table, sigma: float, radius: int, axis: int) -> Table:
    """Pillow's own blur is made of boxes, and is no true Gaussian for a small sigma."""
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    length = levels.shape[axis]
    places = np.pad(np.arange(length), radius, "reflect")
    blurred = np.zeros_like(levels)
    for start, weight in enumerate(weights / weights.sum()):
        blurred += weight * levels.take(places[start : start + length], axis)
    return blurred
