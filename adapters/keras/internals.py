"""All that this adapter knows of the private names of Keras. If one is gone, batches are read by their index."""

from types import FrameType
from typing import Any, NamedTuple

from shardfmt.callers import caller, frames, keras_call


class Request(NamedTuple):
    """What is known of the part of Keras that is calling a data set. Each `fit` or `evaluate` has its own adapter."""

    adapter_id: int | None = None  # None if Keras was not given this data set, but perhaps one that wraps it.
    is_in_loop: bool = False  # Whether the loop that reads a pass of this data set is the caller.
    place: int | None = None  # Which batch of its pass that asks for. The index that it gives is shuffled, by default.
    is_through_wrapper: bool = False  # Whether that loop reads a data set that wraps this one.
    is_shuffled: bool = False


def request_to(dataset: object) -> Request:
    frame: FrameType | None = next(frames("keras.src.trainers.data_adapters."), None)
    if frame is None:
        return Request()
    adapter = frame.f_locals.get("self")
    is_in_loop = frame.f_code.co_name == "_finite_generator"
    if getattr(adapter, "py_dataset", None) is not dataset:
        return Request(is_through_wrapper=is_in_loop, is_shuffled=bool(getattr(adapter, "shuffle", False)))
    return Request(id(adapter), is_in_loop, frame.f_locals.get("i") if is_in_loop else None)


class Fit(NamedTuple):
    initial_epoch: int
    steps_per_epoch: int | None
    is_restored: bool  # By `BackupAndRestore`.


def running_fit() -> Fit | None:
    """The `fit` that has begun its epochs, unless it is evaluating now."""
    call = keras_call()
    names: dict[str, Any] = call.f_locals if call is not None and call.f_code.co_name == "fit" else {}
    if "epoch" not in names:
        return None
    is_restored = bool(getattr(names.get("self"), "_initial_epoch", None))
    return Fit(names.get("initial_epoch", 0), names.get("steps_per_epoch"), is_restored)


def set_epoch_length(steps: int) -> None:
    """Keras counts a data set's batches once. Call it as an epoch begins, with the steps of the next pass."""
    iterator = caller("keras.src.trainers.", "EpochIterator")
    is_in_mid_pass = getattr(iterator, "steps_per_epoch", None) and getattr(iterator, "_steps_seen", 0)
    if iterator is not None and not (is_in_mid_pass and iterator._current_iterator is not None):
        iterator._num_batches = steps


def is_evaluating() -> bool:
    call = keras_call()
    return call is not None and call.f_code.co_name != "fit"


def is_inside_fit() -> bool:
    return any(frame.f_code.co_name == "fit" for frame in frames("keras.src.backend."))


def is_resetting() -> bool:
    """Before its first epoch, Keras ends one that it never began."""
    return any(frame.f_code.co_name == "reset" for frame in frames("keras.src.trainers."))


def is_building_model() -> bool:
    """Keras begins an epoch, and takes some batches, only to learn their shapes."""
    return any(frame.f_code.co_name.endswith("_symbolic_build") for frame in frames("keras.src."))
