"""The compiled resize is within one level of Pillow's, which is its twin, and stays inside its buffers."""

import numpy as np
import pytest

from shardfmt.kernel import twin

LEVELS = np.array([[0.5, 2, 3], [-1, 0, 7]], np.float32)


def resized(kernel, pixels, box, size, flip=False, levels=None):
    out = np.empty((*size, pixels.shape[2]), np.uint8 if levels is None else np.float32)
    kernel.resize((pixels, pixels.shape, box, flip, levels, out, size))
    return out


def test_any_box_and_size_is_within_one_level_of_pillow(kernel):
    rng = np.random.default_rng(0)
    for trial in range(400):
        height, width, *size = (int(n) for n in rng.integers(1, rng.choice([4, 30, 200], 4)))
        pixels = rng.integers(0, 256, (height, width, 1 + 2 * (trial % 2)), np.uint8)
        pixels = pixels // 128 * 255 if trial % 3 else pixels
        (left, right), (top, bottom) = (np.sort(rng.choice(4 * n + 1, 2, replace=False)) / 4 for n in (width, height))
        arguments = pixels, (left, top, right, bottom), tuple(size), trial % 5 < 2
        assert abs(resized(kernel, *arguments).astype(int) - resized(twin, *arguments)).max() <= 1


def test_flipping_and_normalizing_change_nothing_else(kernel):
    pixels, box = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8), (3.5, 2, 47, 39.25)
    plain = resized(kernel, pixels, box, (17, 33))
    assert np.array_equal(resized(kernel, pixels, box, (17, 33), True, LEVELS), plain[:, ::-1] * LEVELS[0] + LEVELS[1])
    assert np.array_equal(resized(kernel, pixels, (5, 6, 25, 16), (10, 20)), pixels[6:16, 5:25])


def test_many_images_in_one_call_come_out_as_they_do_alone(kernel):
    images = [np.random.default_rng(n).integers(0, 256, (5 + n, 9, 3), np.uint8) for n in range(40)]
    out, box = np.zeros((40, 4, 6, 3), np.uint8), (1, 0.5, 8, 5)
    kernel.resize(*((image, image.shape, box, n % 2, None, out[n], (4, 6)) for n, image in enumerate(images)))
    assert np.array_equal(out, [resized(kernel, image, box, (4, 6), n % 2) for n, image in enumerate(images)])


@pytest.mark.parametrize("box", [(-1, 0, 4, 4), (0, 0, 4.5, 4), (0, 0, 4, 5), (2, 0, 2, 4), (0, np.nan, 4, 4)])
def test_a_box_outside_the_image_is_refused(kernel, box):
    with pytest.raises(ValueError, match="outside"):
        resized(kernel, np.zeros((4, 4, 3), np.uint8), box, (2, 2))


@pytest.mark.parametrize(
    ("shape", "levels", "size"),
    [
        ((5, 4, 3), None, (2, 2)),
        ((4, 6, 2), None, (2, 3)),
        ((4, 4, 3), None, (2, 3)),
        ((4, 4, 3), None, (-2, -2)),
        ((4, 4, 3), LEVELS, (2, 2)),
        ((4, 4, 3), LEVELS[:1], (1, 1)),
    ],
)
def test_buffers_of_the_wrong_size_are_refused(native, shape, levels, size):
    with pytest.raises(ValueError, match=r"length|channels"):
        native.resize((np.zeros(48, np.uint8), shape, (0, 0, 4, 4), False, levels, np.zeros(12, np.uint8), size))
