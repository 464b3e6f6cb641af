"""The options of every loader, defined once, and their checks."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypedDict

from shardfmt.errors import whole
from shardfmt.load.order_options import OrderOptions, OrderSettings
from shardfmt.options import Option, Settings, choices_of

Names = str | Sequence[str] | None


class RecordOptions(TypedDict, total=False):
    """What is read of each record, and the form that it takes."""

    fields: Annotated[Names, Option(None, "The fields to read. One name as a string gives its bare array.")]
    target: Annotated[Names, Option(None, "Deliver (features, target), with these fields as the target.")]
    cast: Annotated[Mapping[str, Any] | None, Option(None, 'New dtypes, such as {"tokens": "int64"}.')]
    fill: Annotated[Any, Option(None, "The value that replaces missing values, or a dict of them by field.")]
    decode: Annotated[bool, Option(True, "Decode image fields. False gives the bytes of their files.")]
    image_size: Annotated[int | Sequence[int] | None, Option(None, "Resize images to a side, or to (height, width).")]
    resize: Annotated[
        Literal["crop", "random_crop", "pad", "stretch"],
        Option("crop", 'How images get that size: "crop", "random_crop", "pad" or "stretch".'),
    ]
    channels: Annotated[int, Option(3, "3 for RGB images, or 1 for grey ones.")]
    exif: Annotated[bool, Option(True, "Rotate images as their EXIF data says.")]
    transform: Annotated[Any, Option(None, "A function that changes each record.")]
    verify: Annotated[bool | None, Option(None, "Check checksums. None means True, or an open data set's setting.")]


class LoaderOptions(RecordOptions, OrderOptions, total=False):
    """All that a loader of batches takes."""

    pad: Annotated[Mapping[str, Any] | None, Option(None, '{"tokens": 0} pads with 0; (0, 512) also sets a length.')]
    on_corrupt: Annotated[
        Literal["raise", "replace"], Option("raise", '"replace" delivers another record in place of a damaged one.')
    ]
    threads: Annotated[int | None, Option(None, "Threads that make batches. None chooses by the number of cores.")]
    prefetch: Annotated[int | None, Option(None, "How many reads run ahead of the trainer.")]
    preload: Annotated[
        bool | Literal["auto"], Option("auto", 'Read whole shards into the page cache. "auto": if that saves time.')
    ]


class RecordSettings(Settings):
    """`size` is `image_size` as a height and a width."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._take(RecordOptions, given)
        self._check_records()

    def _check_records(self) -> None:
        for name in ("fields", "target"):
            names = getattr(self, name)
            listed = isinstance(names, Sequence) and names
            self._need(name, names is None or isinstance(names, str) or listed, "a field's name or a list of names")
        self._need_booleans("decode", "exif", "verify")
        self._need("cast", isinstance(self.cast or {}, Mapping), 'a dict such as {"tokens": "int64"}')
        resizes = choices_of(RecordOptions, "resize")
        self._need("resize", self.resize in resizes, " or ".join(map(repr, resizes)))
        self._need("channels", self.channels in (1, 3), "1 or 3")
        sides = self.image_size if isinstance(self.image_size, Sequence) else [self.image_size] * 2
        self.size: Any = None if self.image_size is None else tuple(whole("image_size", n, 1, 2**15) for n in sides)
        self._need("image_size", self.resize == "crop" or self.size, f"given for resize={self.resize!r}")
        fits = not self.size or (self.decode and len(self.size) == 2)
        self._need("image_size", fits, "a side or (height, width), and needs decode=True")


class LoaderSettings(RecordSettings, OrderSettings):
    def __init__(self, batch_size: int, given: Mapping[str, Any]) -> None:
        self._take(LoaderOptions, given)
        self._check_order(batch_size)
        self._check_records()
        self._need("pad", isinstance(self.pad or {}, Mapping), 'a dict such as {"tokens": 0} or {"tokens": (0, 512)}')
        self._need("on_corrupt", self.on_corrupt in ("raise", "replace"), '"raise" or "replace"')
        self._need("transform", self.transform is None or callable(self.transform), "a function f(record, rng)")
        self._need("preload", self.preload in (False, True, "auto"), 'True, False or "auto"')
        self.threads: int | None = None if self.threads is None else whole("threads", self.threads, 0, 1024)
        self.prefetch: int | None = None if self.prefetch is None else whole("prefetch", self.prefetch, 0, 1024)


def as_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
