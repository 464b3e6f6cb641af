"""Which part of an image a crop takes."""

import math
from collections.abc import Callable

Box = tuple[float, float, float, float]  # Top, left, height and width, as shares of the image's.
_WHOLE = (0.0, 0.0, 1.0, 1.0)


def choose_box(height: int, width: int, size: tuple[int, int], resize: str, random: Callable[[], float]) -> Box:
    if resize in ("pad", "stretch"):
        return _WHOLE
    # As in Inception's training: 8% to all of the area, at 3/4 to 4/3 of the wanted aspect, and ten tries to fit.
    aspect = size[1] / size[0] * height / width
    for _ in range(10 if resize == "random_crop" else 0):
        area, ratio = 0.08 + 0.92 * random(), aspect * (4 / 3) ** (2 * random() - 1)
        tall, wide = math.sqrt(area / ratio), math.sqrt(area * ratio)
        if tall <= 1 and wide <= 1:
            return (1 - tall) * random(), (1 - wide) * random(), tall, wide
    tall, wide = min(1, 1 / aspect), min(1, aspect)
    return (1 - tall) / 2, (1 - wide) / 2, tall, wide


def pixel_span(start: float, share: float, length: int) -> slice:
    count = max(1, round(share * length))
    first = min(round(start * length), length - count)
    return slice(first, first + count)
