"""The compiled loops for images give what Pillow does, which is their twin, and stay inside their buffers."""

import math
import sys
from random import Random

import numpy as np
import pytest

from shardfmt.kernel import image_twin
from shardfmt.kernel.image_twin import FILL, FILTER, Output, Step
from shardfmt.media.recipe import noise_for
from tests.kernel.test_loops import leaves, malformed

LEVELS = np.array([[0.5, 2, 3], [-1, 0, 7]], np.float32)
ODD_NUMBERS = [0, -1, 0.5, 13, 255, 1e5, 2.0**28, 2.0**31, 2.0**53, 1e300, -1e300, math.inf, math.nan]


def step(kind, *numbers):
    return [kind, *numbers, *[0] * (11 - len(numbers))]


def arguments_for(
    pixels, window=None, size=None, flip=False, steps=(), filter=1, levels=None, channels=None, inner=None
):
    height, width, stored_channels = pixels.shape
    size, channels = size or (height, width), channels or stored_channels
    corner = np.subtract(size, inner or size) // 2
    frames = np.array([[*(window or (0, 0, width, height)), *(inner or size), *size, *corner, flip, 0]], np.float64)
    out = np.zeros((*size, channels), np.uint8 if levels is None else np.float32)
    steps = np.array(steps, np.float64).reshape(1, -1, 12) if len(steps) else np.zeros((1, 0, 12))
    output = Output(frames, steps, filter, levels, noise_for(levels is not None).copy(), out)
    pictures = np.array([[0, pixels.size, *pixels.shape, 0]])
    return pixels.reshape(-1).copy(), pictures, channels, (output,), np.zeros(1, np.int64), np.zeros(1, bool)


def rendered(kernel, pixels, *others, **options):
    arguments = arguments_for(pixels, *others, **options)
    kernel.render(*arguments)
    return arguments[3][0].out


def difference(kernel, pixels, *others, **options):
    ours, theirs = (rendered(each, pixels, *others, **options) for each in (kernel, image_twin))
    return abs(ours.astype(np.float64) - theirs)


def random_pixels(rng, trial):
    height, width = rng.integers(1, rng.choice([4, 30, 90], 2))
    pixels = rng.integers(0, 256, (height, width, 1 + 2 * (trial % 2)), np.uint8)
    return [pixels // 128 * 255, pixels, pixels // 3 + 40, pixels * 0 + 9][trial // 2 % 4]


def random_warp(rng, filter):
    matrix = np.add([1, 0, 0, 0, 1, 0], rng.normal(0, [0.3, 0.3, 5, 0.3, 0.3, 5]))
    return step(Step.WARP, *matrix, filter, 0, *rng.integers(0, 256, 3))


def random_shift(rng):
    across, down = rng.integers(-9, 10, 2)
    return step(Step.WARP, 1, 0, across, 0, 1, down, 0, rng.integers(4), *rng.integers(0, 256, 3))


# For each kind of step: how to draw one, and by how many levels the two kernels may differ.
STEPS = {
    "brightness": (lambda rng: step(Step.BRIGHTNESS, rng.uniform(0, 2)), 0),
    "contrast": (lambda rng: step(Step.CONTRAST, rng.uniform(0, 2)), 0),
    "saturation": (lambda rng: step(Step.SATURATION, rng.choice([0, rng.uniform(0, 2)])), 0),
    "sharpness": (lambda rng: step(Step.SHARPNESS, rng.uniform(0, 2)), 0),
    "posterize": (lambda rng: step(Step.POSTERIZE, rng.integers(1, 9)), 0),
    "solarize": (lambda rng: step(Step.SOLARIZE, rng.choice([0, 255, 256, rng.uniform(0, 255)])), 0),
    "autocontrast": (lambda rng: step(Step.AUTOCONTRAST), 0),
    "equalize": (lambda rng: step(Step.EQUALIZE), 0),
    "nearest warp": (lambda rng: random_warp(rng, 0), 0),
    "shift": (random_shift, 0),
    "erase": (lambda rng: step(Step.ERASE, 1, 2, 20, 9, rng.choice([-1, rng.integers(2**53)]), 0, 0, 0, 7, 8, 9), 0),
    "hue": (lambda rng: step(Step.HUE, rng.uniform(-0.5, 0.5)), 1),
    "blur": (lambda rng: step(Step.BLUR, rng.uniform(0.1, 4), *rng.integers(0, 15, 2)), 1),
    "bilinear warp": (lambda rng: random_warp(rng, 1), 1),
    "bicubic warp": (lambda rng: random_warp(rng, 2), 1),
}


@pytest.mark.parametrize("name", STEPS)
def test_each_step_gives_what_its_twin_does(compiled, name):
    rng, (draw, tolerance) = np.random.default_rng(0), STEPS[name]
    for trial in range(120):
        assert difference(compiled, random_pixels(rng, trial), steps=[draw(rng)]).max() <= tolerance, trial


def test_steps_in_a_row_a_border_and_levels_give_what_the_twin_does(compiled):
    rng = np.random.default_rng(0)
    exact = [draw for draw, tolerance in STEPS.values() if not tolerance]
    for trial in range(150):
        pixels, channels = random_pixels(rng, trial), int(rng.choice([1, 3]))
        options = {"inner": pixels.shape[:2], "size": (pixels.shape[0] + trial % 3, pixels.shape[1] + trial % 4)}
        options |= {"levels": LEVELS[:, :channels].copy() if trial % 5 else None, "flip": trial % 7 < 3}
        steps = [exact[number](rng) for number in rng.integers(len(exact), size=trial % 6)]
        assert not difference(compiled, pixels, steps=steps, channels=channels, **options).any(), trial


@pytest.mark.parametrize(("filter", "tolerance"), [(1, 1), (2, 2)], ids=["bilinear", "bicubic"])
def test_any_window_and_size_is_close_to_pillow(compiled, filter, tolerance):
    rng = np.random.default_rng(0)
    for trial in range(400):
        pixels = random_pixels(rng, trial)
        pixels = pixels // 2 + 64 if filter == 2 else pixels  # Pillow clips an overshoot between its two passes.
        size = tuple(rng.integers(1, rng.choice([4, 30, 200], 2)).tolist())
        (top, bottom), (left, right) = (np.sort(rng.choice(4 * n + 1, 2, False)) / 4 for n in pixels.shape[:2])
        assert (
            difference(compiled, pixels, (left, top, right, bottom), size, trial % 5 < 2, filter=filter).max()
            <= tolerance
        )


def test_a_bicubic_overshoot_is_clipped(compiled):
    edge = np.repeat(np.array([0, 0, 0, 255, 255, 255], np.uint8)[None, :, None], 4, axis=0)
    assert difference(compiled, edge, size=(4, 50), filter=2).max() <= 1


def test_flipping_and_normalizing_change_nothing_else(compiled):
    pixels, window = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8), (3.5, 2, 47, 39.25)
    plain = rendered(compiled, pixels, window, (17, 33))
    expected = plain[:, ::-1] * LEVELS[0] + LEVELS[1]
    assert np.array_equal(rendered(compiled, pixels, window, (17, 33), True, levels=LEVELS), expected)
    assert np.array_equal(rendered(compiled, pixels, (5, 6, 25, 16), (10, 20)), pixels[6:16, 5:25])


@pytest.mark.parametrize("dtype", ["u1", "f4", "i8", "5f4"])
def test_values_of_any_size_are_warped_as_an_image_is(compiled, dtype):
    rng = np.random.default_rng(0)
    for trial in range(60):
        pixels = random_pixels(rng, 2)
        values = np.empty(pixels.shape[:2], dtype)
        values[:] = pixels.reshape(*pixels.shape[:2], *[1] * (values.ndim - 2))
        warp = np.array(random_warp(rng, 0) if trial % 2 else random_shift(rng), np.float64)
        fill = np.full(values.shape[2:], warp[FILL][0], values.dtype).tobytes()
        expected = rendered(image_twin, pixels, steps=[warp])
        warp[FILTER] = 1  # Values are never blended.
        for kernel in (compiled, image_twin):
            kernel.warp_values(values, values.shape[:2], warp, fill, out := np.empty_like(values))
            assert (np.atleast_3d(out) == expected).all()


def test_the_twister_gives_pythons_random_numbers(compiled):
    seeds = np.array([0, 1, 2**32 - 1, 2**32, 2**64 - 1, *[Random(n).getrandbits(64) for n in range(40)]], np.uint64)
    compiled.twister(seeds, ours := np.empty((len(seeds), 100)))
    image_twin.twister(seeds, theirs := np.empty_like(ours))
    assert np.array_equal(ours, theirs)
    assert theirs[1, 0] == Random(1).random()


@pytest.mark.parametrize("window", [(-1, 0, 4, 4), (0, 0, 4.5, 4), (0, 0, 4, 5), (2, 0, 2, 4), (0, np.nan, 4, 4)])
def test_a_window_outside_the_image_is_refused(native, window):
    for kernel in (native, image_twin):
        with pytest.raises(ValueError, match="outside"):
            rendered(kernel, np.zeros((4, 4, 3), np.uint8), window, (2, 2))


def random_calls(native, seed):
    rng = np.random.default_rng(seed)
    pixels, draws = random_pixels(rng, seed), [draw for draw, _ in STEPS.values()]
    steps = [draws[number](rng) for number in rng.integers(len(draws), size=2)]
    levels = LEVELS[:, : pixels.shape[2]].copy() if seed % 3 else None
    yield native.render, arguments_for(pixels, None, (9, 7), steps=steps, filter=1 + seed % 2, levels=levels)
    warp = np.array(random_shift(rng) if seed % 2 else random_warp(rng, 0), np.float64)
    yield native.warp_values, (pixels, pixels.shape[:2], warp, bytes(pixels.shape[2]), pixels.copy())
    yield native.twister, (np.arange(seed % 20, dtype=np.uint64), np.zeros((seed % 20, 22)))
    yield native.jpeg_sizes, (pixels.reshape(-1), np.array([0, 1, pixels.size]), True, np.empty((2, 2), np.int64))


def test_absurd_numbers_in_the_tables_never_lead_outside_a_buffer(native):
    outcomes = set()
    for seed in range(3000):
        rng = Random(seed)
        for function, arguments in list(random_calls(native, seed))[:2]:
            tables = [leaf for leaf in leaves(arguments) if getattr(leaf, "dtype", None) in (np.float64, np.int64)]
            for table in rng.choices(tables, k=rng.randint(1, 3)):
                with np.errstate(invalid="ignore"):
                    table.reshape(-1)[rng.randrange(table.size)] = np.array(rng.choice(ODD_NUMBERS)).astype(table.dtype)
            try:
                outcomes.add(function(*arguments))
            except ValueError as error:
                outcomes.add(str(error))
    assert outcomes == {None, "a range lies outside its buffer"}


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_malformed_arguments_neither_crash_the_kernel_nor_stay_referenced(native):
    refused = 0
    for seed in range(600):
        rng = Random(seed)
        for function, arguments in random_calls(native, seed):
            arguments = [
                tuple(map(tuple, each)) if function is native.render and n == 3 else each
                for n, each in enumerate(arguments)
            ]
            at = rng.randrange(len(arguments))
            arguments[at] = malformed(rng, arguments[at])
            buffers = [leaf for leaf in leaves(arguments) if isinstance(leaf, np.ndarray)]
            before = list(map(sys.getrefcount, buffers))
            try:
                function(*arguments)
            except (TypeError, ValueError, OverflowError, BufferError):
                refused += 1
            assert list(map(sys.getrefcount, buffers)) == before, seed
    assert refused > 1200
