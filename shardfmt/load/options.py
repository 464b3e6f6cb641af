"""The options of every loader, defined once. `docs/reference.md` says what each means."""

import dataclasses
import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from shardfmt.errors import UsageError, whole
from shardfmt.images import RESIZES

T = TypeVar("T", bound="_Checked")


class _Checked:
    def __post_init__(self) -> None:
        pass

    @classmethod
    def given(cls: type[T], options: Mapping[str, Any]) -> T:
        known = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
        for name in options.keys() - known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The options are {', '.join(known)}."
            raise UsageError(f"There is no option {name} here. {hint}")
        return cls(**options)

    def _whole(self, option: str, least: int, most: int = 2**63 - 1) -> None:
        object.__setattr__(self, option, whole(option, getattr(self, option), least, most))

    def _need(self, option: str, condition: object, expected: str) -> None:
        if not condition:
            raise UsageError(f"{option} is {expected}, found {getattr(self, option)!r}.")


@dataclass(frozen=True, kw_only=True)
class RecordOptions(_Checked):
    """What is read of each record, and the form that it takes."""

    fields: str | Sequence[str] | None = None
    target: str | Sequence[str] | None = None
    cast: Mapping[str, Any] | None = None
    fill: Any = None
    decode: bool = True
    image_size: int | tuple[int, int] | None = None
    resize: str = "crop"
    channels: int = 3
    exif: bool = True
    transform: Any = None
    verify: bool | None = None  # None: as the data set was opened, which for a path is True.

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in ("fields", "target"):
            names = getattr(self, option)
            listed = isinstance(names, Sequence) and names
            self._need(option, names is None or isinstance(names, str) or listed, "a field's name or a list of names")
        self._need("cast", isinstance(self.cast or {}, Mapping), 'a dict such as {"tokens": "int64"}')
        self._need("resize", self.resize in RESIZES, " or ".join(map(repr, RESIZES)))
        self._need("channels", self.channels in (1, 3), "1 or 3")
        self._need("image_size", self.resize == "crop" or self.size, f"needed for resize={self.resize!r}")
        self._need(
            "image_size",
            not self.size or (self.decode and len(self.size) == 2),
            "a side or (height, width), and needs decode=True",
        )

    @property
    def size(self) -> Any:
        """`image_size` as height and width, or `None`."""
        if self.image_size is None:
            return None
        sides = self.image_size if isinstance(self.image_size, Sequence) else [self.image_size] * 2
        return tuple(whole("image_size", side, 1, 2**15) for side in sides)


@dataclass(frozen=True, kw_only=True)
class OrderOptions(_Checked):
    """Which records each step of each rank delivers."""

    batch_size: int
    shuffle: bool | Literal["blocks"] = False
    seed: int = 0
    epoch: int = 0
    drop_last: bool = False
    rank: int = 0
    world_size: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._need("shuffle", self.shuffle in (False, True, "blocks"), 'False, True or "blocks"')
        object.__setattr__(self, "shuffle", "blocks" if self.shuffle == "blocks" else bool(self.shuffle))
        self._whole("batch_size", 1)
        self._whole("seed", 0, 2**64 - 1)
        self._whole("epoch", 0)
        self._whole("world_size", 1)
        self._whole("rank", 0, self.world_size - 1)


@dataclass(frozen=True, kw_only=True)
class Options(RecordOptions, OrderOptions):
    """All that a loader takes."""

    pad: Mapping[str, Any] | None = None
    on_corrupt: str = "raise"
    threads: int | None = None
    prefetch: int | None = None
    preload: bool | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._need("pad", isinstance(self.pad or {}, Mapping), 'a dict such as {"tokens": 0} or {"tokens": (0, 512)}')
        self._need("on_corrupt", self.on_corrupt in ("raise", "replace"), '"raise" or "replace"')
        self._need("transform", self.transform is None or callable(self.transform), "a function f(record, rng)")
        self._need("preload", self.preload in (False, True, "auto"), 'True, False or "auto"')
        for option in ("threads", "prefetch"):
            if getattr(self, option) is not None:
                self._whole(option, 0, 1024)


def as_list(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
