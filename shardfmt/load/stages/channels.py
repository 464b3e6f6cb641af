"""Which entries of a finished batch have their channels last, for a framework that wants them first."""

from collections.abc import Sequence

from shardfmt.load.stages.stage import Setup


class ChannelsLast:
    """Those are images, maps with bands, and what a transform gives under a new name in the shape of an image."""

    def __init__(self, setup: Setup) -> None:
        self._counts: dict[str, Sequence[int | None]] = dict.fromkeys(setup.images, (1, 3))
        self._counts |= {name: [count] for name, count in setup.bands.items()}
        self._stored_names = set(setup.read_types)
        self._counts_if_new = {setup.options.channels} if setup.images else set[int | None]()
        self._counts_if_new |= set(setup.bands.values())
        # Under a new name, points would look like an image of three channels.
        others = (field.shape for name, field in setup.read_types.items() if name not in self._counts)
        self._other_ends = [shape[-2:] for shape in others if len(shape) > 2 and shape[-1] is not None]
        self._image_widths = {setup.read_types[name].shape[-2] for name in self._counts}

    def __call__(self, name: str, shape: Sequence[int]) -> bool:
        """`shape` is that of one record's value. A transform may have put the channels first already."""
        if len(shape) < 3:
            return False
        if name in self._counts:
            return shape[-1] in self._counts[name]
        if name in self._stored_names or shape[-1] not in self._counts_if_new:
            return False
        is_like_another = any(rows in (None, shape[-2]) and columns == shape[-1] for rows, columns in self._other_ends)
        return not is_like_another or shape[-2] in self._image_widths
