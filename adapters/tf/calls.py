"""Calls from TensorFlow's threads into Python, and a clean exit while a pipeline is still reading ahead.

An interpreter that is shutting down ends any thread that asks for the GIL, and TensorFlow then waits for that thread
forever. So at exit every call reports the end of its input, and the exit waits until the calls have stopped.
"""

import atexit
import ctypes
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

_QUIET = 0.25  # Seconds without a call, after which no more is expected.
_LONGEST_WAIT = 30

plain = tf.autograph.experimental.do_not_convert


class _Calls:
    def __init__(self) -> None:
        self.running: set[int] = set()
        self.last = -_QUIET
        self.draining = False

    def drain(self) -> None:
        self.draining = True
        deadline = time.monotonic() + _LONGEST_WAIT
        if self.last > 0:  # The program may have just taken an element, which wakes a reader.
            self.last = time.monotonic()
        while (self.running or time.monotonic() < self.last + _QUIET) and time.monotonic() < deadline:
            time.sleep(0.01)


_calls = _Calls()
atexit.register(_calls.drain)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_calls.running.clear)


_libm = ctypes.PyDLL(None) if os.name == "posix" else ctypes.PyDLL("ucrtbase")


def _float_modes() -> "ctypes.Array[ctypes.c_uint64]":
    modes = (ctypes.c_uint64 * 8)()
    _libm.fegetenv(modes)
    return modes


_USUAL_MODES = _float_modes()


@contextmanager
def _exact_floats() -> Iterator[None]:
    """TensorFlow's threads round the smallest floats to zero, which would change JSON, casts and transforms."""
    theirs = _float_modes()
    _libm.fesetenv(_USUAL_MODES)
    try:
        yield
    finally:
        _libm.fesetenv(theirs)


def call(function: Callable[..., Any], inputs: Sequence[tf.Tensor], dtypes: Sequence[tf.DType]) -> Any:
    """`tf.numpy_function`, for a function whose result depends on its inputs alone."""

    def watched(*arguments: Any) -> Any:
        thread = threading.get_ident()
        _calls.running.add(thread)
        try:
            if _calls.draining:
                raise StopIteration
            with _exact_floats():
                return function(*arguments)
        except RuntimeError:
            if threading.main_thread().is_alive():
                raise
            raise StopIteration from None  # Thread pools stop taking work before `drain` is called.
        finally:
            _calls.last = time.monotonic()
            _calls.running.discard(thread)

    return tf.numpy_function(watched, inputs, dtypes, stateful=False)
