"""The images of a batch, from files or stored pixels to their places in its arrays.

The kernel decodes everyday JPEGs, and renders all pictures without the GIL. Other files are decoded by Pillow, one by
one, and each is rendered at once, so that few whole images are in memory at a time.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.arrays import Numbers, bounds_of
from shardfmt.errors import CorruptError, UsageError
from shardfmt.kernel.image_twin import (
    AT,
    BYTES,
    CHANNELS,
    CORNER,
    FILTERS,
    FLIP,
    HEIGHT,
    INNER,
    PICTURE_WORDS,
    PLACE,
    SCALE,
    SIZE,
    WIDTH,
    WINDOW,
    Output,
    Pixels,
    Table,
)
from shardfmt.media.geometry import MAX_PIXELS, Sizes, check_size, reductions
from shardfmt.media.image import ImageFile
from shardfmt.media.recipe import Draws, Recipe, draw_steps, noise_for
from shardfmt.sampling.keys import Keys

MapRows = Callable[[Callable[[int], Any], int], Iterable[Any]]  # Calls a function for each row, perhaps on threads.

_LEFT_TO_PILLOW = -1
_PIXELS_PER_THREAD = 2**19  # About a millisecond's work. Less is not worth waking another thread for.
_MOST_THREADS = 64


class BadPicture(CorruptError):
    def __init__(self, number: int, problem: object) -> None:
        super().__init__(str(problem))
        self.number = number


class Canvas(NamedTuple):
    """One entry of a batch: a flat array, in which the PLACE of each frame is set."""

    recipe: Recipe
    draws: Draws
    out: NDArray[Any]


class Pictures:
    """`sizes` are upright. Methods raise `BadPicture` for a file that is broken, cut short or too large."""

    def __init__(self, data: Pixels, offsets: Numbers, shapes: Numbers | None, exif: bool = True) -> None:
        """`shapes` has each one's height, width and channels if they are pixels, and is `None` if they are files."""
        self._buffer = data
        self._exif = exif
        self._table = np.zeros((len(offsets) - 1, PICTURE_WORDS), np.int64)
        self._table[:, AT] = offsets[:-1]
        self._table[:, BYTES] = offsets[1:] - offsets[:-1]
        self._are_files = shapes is None
        self._opened: dict[int, ImageFile] = {}
        if shapes is None:
            self.sizes = self._sizes_of_files(offsets)
        else:
            self._table[:, HEIGHT : CHANNELS + 1] = shapes
            self.sizes = shapes[:, :2]
            if not self.sizes.all():
                raise BadPicture(int(self.sizes.min(axis=1).argmin()), "the image has no pixels")
        _check_sizes(self.sizes, "the image is")

    @classmethod
    def of_values(cls, values: Sequence[Any], exif: bool = True) -> "Pictures":
        """From the bytes of files, or from arrays of pixels."""
        if not len(values) or not isinstance(values[0], np.ndarray):
            return cls(np.frombuffer(b"".join(values), np.uint8), bounds_of(list(map(len, values))), None, exif)
        shapes = np.array([(*value.shape, 1)[:3] for value in values])
        return cls(np.concatenate(values, axis=None), bounds_of(shapes.prod(axis=1)), shapes)

    @classmethod
    def of_stack(cls, stack: Pixels) -> "Pictures":
        """From one array of images, which may lack the axis of channels."""
        shapes = np.empty((len(stack), 3), np.int64)
        shapes[:] = (*stack.shape[1:], 1)[:3]
        return cls(
            np.ascontiguousarray(stack).reshape(-1), np.arange(len(stack) + 1) * math.prod(stack.shape[1:]), shapes
        )

    def __len__(self) -> int:
        return len(self._table)

    @property
    def has_only_other_files(self) -> bool:
        """Whether none is an everyday JPEG."""
        return 0 < len(self._opened) == len(self)

    def are_all_within(self, pixels: int) -> bool:
        """Whether the kernel takes them all, and none has more pixels than that."""
        return not self._opened and bool((self.sizes[:, 0] * self.sizes[:, 1] <= pixels).all())

    def file(self, number: int) -> bytes:
        at = self._table[number, AT]
        return self._buffer[at : at + self._table[number, BYTES]].tobytes()

    def _sizes_of_files(self, offsets: Numbers) -> Sizes:
        _find_jpeg_library()
        sizes = np.empty((len(self), 2), np.int64)
        kernel.jpeg_sizes(self._buffer, offsets, self._exif, sizes)
        for number in np.flatnonzero(sizes[:, 0] == 0).tolist():
            with _blaming(number):
                self._opened[number] = ImageFile(self.file(number), self._exif)
            sizes[number] = self._opened[number].size
        return sizes

    def check_results(self, draws: Draws) -> None:
        """Keeping the aspect of a very long image can make it too large."""
        _check_sizes(draws.frames[:, SIZE], "the resized image would be")

    def render(self, canvases: Sequence[Canvas], keys: Keys, channels: int, map_rows: MapRows) -> None:
        """Fill the canvases. A function in `augment` needs the images as bytes in between, so those go in stages."""
        if not len(self):
            return
        outputs = []
        for recipe, draws, out in canvases:
            outputs.append(_output(recipe, draws, np.empty(len(out), np.uint8) if recipe.has_function else out))
        self._render(outputs, channels, map_rows)
        for canvas, output in zip(canvases, outputs, strict=True):
            if output.out is not canvas.out:
                _finish_after_functions(canvas, output.out, canvas.recipe.keys_of_frames(keys), channels, map_rows)

    def _render(self, outputs: Sequence[Output], channels: int, map_rows: MapRows) -> None:
        if not self._are_files:
            _render_on_threads(self._buffer, self._table, channels, outputs, map_rows)
            return
        scales = np.minimum.reduce([reductions(each.frames).reshape(len(self), -1).min(axis=1) for each in outputs])
        by_pillow = list(self._opened)
        if len(by_pillow) < len(self):
            self._table[:, HEIGHT : WIDTH + 1] = -(-self.sizes // scales[:, None])
            self._table[:, SCALE] = scales
            self._table[by_pillow, SCALE] = _LEFT_TO_PILLOW
            reduced = [each._replace(frames=_reduced(each.frames, scales)) for each in outputs]
            failed = _render_on_threads(self._buffer, self._table, channels, reduced, map_rows)
            by_pillow = sorted(by_pillow + np.flatnonzero(failed).tolist())  # Pillow forgives more, or says why not.

        def render_one(place: int) -> None:
            number = by_pillow[place]
            self._render_by_pillow(number, int(scales[number]), outputs, channels)

        if by_pillow:
            list(map_rows(render_one, len(by_pillow)))

    def _render_by_pillow(self, number: int, most_scale: int, outputs: Sequence[Output], channels: int) -> None:
        with _blaming(number):
            file = self._opened.pop(number, None) or ImageFile(self.file(number), self._exif)
            pixels, scale, (down, across) = file.decode(channels, most_scale)
            if file.size != tuple(self.sizes[number].tolist()):
                raise CorruptError("the image is broken: it states two sizes")
        own_outputs = []
        for output in outputs:
            count = len(output.frames) // len(self)
            rows = slice(number * count, (number + 1) * count)
            frames = output.frames[rows]
            if scale > 1:
                frames = frames.copy()
                frames[:, WINDOW] = (frames[:, WINDOW] + [across, down, across, down]) / scale
            own_outputs.append(Output(frames, output.steps[rows], *output[2:]))
        picture = np.array([[0, pixels.size, *pixels.shape, 0]])
        kernel.render(
            pixels.reshape(-1), picture, channels, tuple(own_outputs), np.zeros(1, np.int64), np.zeros(1, bool)
        )


@cache
def _find_jpeg_library() -> None:
    from PIL import _imaging

    kernel.use_jpeg_library(getattr(_imaging, "__file__", ""))


@contextmanager
def _blaming(number: int) -> Iterator[None]:
    try:
        yield
    except CorruptError as error:
        raise BadPicture(number, error) from error


def _check_sizes(sizes: NDArray[Any], what: str) -> None:
    for row in np.flatnonzero(sizes[:, 0] * sizes[:, 1] > MAX_PIXELS).tolist():
        with _blaming(row):
            check_size((int(sizes[row, 0]), int(sizes[row, 1])), what)


def _output(recipe: Recipe, draws: Draws, out: NDArray[Any]) -> Output:
    are_floats = out.dtype == np.float32
    noise = noise_for(are_floats and bool(recipe.erasures))
    return Output(*draws, FILTERS.index(recipe.interpolation), recipe.levels if are_floats else None, noise, out)


def _reduced(frames: Table, scales: Numbers) -> Table:
    reduced = frames.copy()
    reduced[:, WINDOW] /= scales.repeat(len(frames) // len(scales))[:, None]
    return reduced


def _render_on_threads(
    data: Pixels, pictures: Numbers, channels: int, outputs: Sequence[Output], map_rows: MapRows
) -> NDArray[np.bool_]:
    """Each thread makes the same call, and takes pictures until none is left. So it waits for the GIL only once."""
    failed = np.zeros(len(pictures), bool)
    arguments = data, pictures, channels, tuple(outputs), np.zeros(1, np.int64), failed
    pixels = sum(each.out.size for each in outputs) // channels + int(pictures[:, HEIGHT] @ pictures[:, WIDTH])
    threads = min(pixels // _PIXELS_PER_THREAD, len(pictures), _MOST_THREADS)
    if threads > 1:
        list(map_rows(lambda _: kernel.render(*arguments), threads))
    else:
        kernel.render(*arguments)
    return failed


def _finish_after_functions(canvas: Canvas, pixels: Pixels, keys: Keys, channels: int, map_rows: MapRows) -> None:
    """`pixels` are laid out as the canvas is, and have had the first stretch."""
    frames = canvas.draws.frames.copy()
    frames[:, WINDOW] = frames[:, CORNER] = frames[:, FLIP] = 0
    frames[:, INNER] = frames[:, SIZE]
    frames[:, WINDOW][:, 2:] = frames[:, SIZE][:, ::-1]
    pictures = np.zeros((len(frames), PICTURE_WORDS), np.int64)
    pictures[:, AT] = frames[:, PLACE]
    pictures[:, HEIGHT : WIDTH + 1] = frames[:, SIZE]
    pictures[:, CHANNELS] = channels
    pictures[:, BYTES] = pictures[:, HEIGHT : CHANNELS + 1].prod(axis=1)
    _, *stretches = canvas.recipe.stretches()
    for stretch in stretches:
        _call_on_each(stretch.function, pixels, pictures, map_rows)
        out = canvas.out if stretch is stretches[-1] else np.empty_like(pixels)
        draws = Draws(frames, draw_steps(stretch.operations, frames[:, SIZE], keys))
        _render_on_threads(pixels, pictures, channels, [_output(canvas.recipe, draws, out)], map_rows)
        pixels = out


def _call_on_each(function: Any, pixels: Pixels, pictures: Numbers, map_rows: MapRows) -> None:
    from PIL import Image

    def call(number: int) -> None:
        at, size, height, width, channels, _ = pictures[number].tolist()
        array = pixels[at : at + size].reshape((height, width, 3) if channels == 3 else (height, width))
        given = Image.fromarray(array.copy())
        made = function(given)
        if not isinstance(made, Image.Image) or made.size != given.size:
            found = f"{made.width} by {made.height}" if isinstance(made, Image.Image) else type(made).__name__
            raise UsageError(
                f"augment: {function!r:.80} must return a Pillow image of the size that it is given, {width} by "
                f"{height}; found {found}. Use image_size and normalize, or a transform, for other results."
            )
        array[:] = np.asarray(made.convert(given.mode))

    list(map_rows(call, len(pictures)))
