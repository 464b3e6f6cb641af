"""The options of every loader, defined once. `docs/reference.md` says what each means."""

import dataclasses
import difflib
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from shardfmt.errors import UsageError

T = TypeVar("T", bound="RecordOptions")


@dataclass(frozen=True, kw_only=True)
class RecordOptions:
    """What is read of each record, and the form that it takes."""

    fields: str | Sequence[str] | None = None
    target: str | Sequence[str] | None = None
    decode: bool = True
    verify: bool | None = None  # None: as the data set was opened, which for a path is True.

    def __post_init__(self) -> None:
        for option in ("fields", "target"):
            names = getattr(self, option)
            if names is not None and not (isinstance(names, Sequence) and (names or names == "")):
                raise UsageError(f"{option} is a field's name or a list of names, found {names!r}.")

    @classmethod
    def given(cls: type[T], options: Mapping[str, Any]) -> T:
        known = [field.name for field in dataclasses.fields(cls)]
        for name in options.keys() - known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The options are {', '.join(known)}."
            raise UsageError(f"There is no option {name} here. {hint}")
        return cls(**options)

    def _whole(self, option: str, least: int, most: int = 2**63 - 1) -> None:
        object.__setattr__(self, option, whole(option, getattr(self, option), least, most))


@dataclass(frozen=True, kw_only=True)
class Options(RecordOptions):
    """Record options, and how records are ordered and batched."""

    batch_size: int
    shuffle: bool = False
    seed: int = 0
    epoch: int = 0
    drop_last: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._whole("batch_size", 1)
        self._whole("seed", 0, 2**64 - 1)
        self._whole("epoch", 0)
        if self.shuffle not in (False, True):
            raise UsageError(f"shuffle is False or True, found {self.shuffle!r}.")


def whole(option: str, value: Any, least: int, most: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        limit = f"from {least:,} to {most:,}" if most < 2**62 else f"of at least {least}"
        raise UsageError(f"{option} is a whole number {limit}, found {value!r}.")
    return int(value)


def as_list(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
