"""All that this adapter knows of the private names of Keras. If one is gone, batches are still right, but slower."""

from typing import Any

from shardfmt.callers import frames


def _batch_loop() -> dict[str, Any] | None:
    """The locals of the loop in which Keras asks a `PyDataset` for its batches, if that is what is asking."""
    frame = next(frames("keras.src.trainers.data_adapters."), None)
    return frame.f_locals if frame is not None and frame.f_code.co_name == "_finite_generator" else None


def is_beginning_pass() -> bool:
    return _batch_loop() is not None


def place_in_pass() -> int | None:
    """Which batch of its pass Keras is asking for. The index that it gives is shuffled, by default."""
    place: int | None = (_batch_loop() or {}).get("i")
    return place


def is_building_model() -> bool:
    """Keras begins an epoch, and takes some batches, only to learn their shapes."""
    return any(frame.f_code.co_name.endswith("_symbolic_build") for frame in frames("keras.src."))
