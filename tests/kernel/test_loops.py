"""The compiled kernel does what its twin does, and no argument makes it leave its buffers."""

import inspect
import sys
from random import Random

import numpy as np
import pytest

from shardfmt.kernel import twin
from tests.kernel import calls

NAMES = [
    name
    for name, function in inspect.getmembers(twin, inspect.isfunction)
    if function.__module__ == twin.__name__ and not name.startswith("_")
]
ABSURD = [0, 1, 3, 255, calls.FILE_SIZE, 2**31, 2**32, 2**48, 2**62, 2**63 - 8, 2**63 - 1, -(2**63), -8, -1]

# The arguments whose entries come from a file, or are computed from one, by their position.
FROM_FILES = {
    "advise": [1, 2, 3],
    "advise_file": [1, 2],
    "build_heads": [1],
    "build_heap": [1],
    "count_byte": [],
    "count_up": [0, 1, 2],
    "feistel": [1, 2, 3],
    "gather_fields": [1, 2, 3, 5, 6, 7],
    "gather_heads": [1, 2, 3],
    "gather_values": [1, 3],
    "hash_ranges": [1, 2],
    "locate": [0, 2, 3, 4],
    "measure": [0],
    "natural_keys": [1],
    "number_texts": [1, 3, 5],
    "pad": [1],
    "parse_integers": [],
    "permute": [0, 2],
    "read_ranges": [1, 2],
    "split": [1],
    "split_cells": [],
}


@pytest.fixture(scope="module")
def descriptor(tmp_path_factory):
    (path := tmp_path_factory.mktemp("kernel") / "data").write_bytes(Random(0).randbytes(calls.FILE_SIZE))
    with path.open("rb") as file:
        yield file.fileno()


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, tuple | list) else [value]


def contents(arguments):
    return [leaf.tobytes() for leaf in leaves(arguments) if isinstance(leaf, np.ndarray | memoryview)]


def outcome(kernel, name, arguments):
    """What a call gives and leaves in its arrays. After a refusal, what the arrays hold is not defined."""
    try:
        result = getattr(kernel, name)(*arguments)
    except UnicodeDecodeError as error:
        return "invalid text", error.object, error.start
    except (ValueError, OSError):
        return "refused"
    if name == "read_ranges" and not result:
        return "refused"
    if name == "natural_keys":  # These two leave anything between and behind the texts that they lay out.
        return result, result and (twin.split(*arguments[2:4], False), arguments[4].tolist())
    if name == "parse_integers":
        return result, result and arguments[2].tolist()
    if name == "split_cells":
        out, places, offsets = arguments[5:]
        return result, result is not None and [twin.split(out, row, False) for row in places[:, None] + offsets]
    return result, None if name == "measure" and result[0] is not None else contents(arguments)


def change_a_word(rng, arguments):
    arrays = [leaf for leaf in leaves(arguments) if getattr(leaf, "dtype", None) == np.int64 and leaf.size]
    if arrays:
        words = rng.choice(arrays).reshape(-1)
        at = rng.randrange(len(words))
        words[at] = rng.choice(ABSURD) if rng.random() < 0.7 else int(words[at]) ^ 1 << rng.randrange(12)


def malformed(rng, value):
    """`value`, with one thing in it of the wrong type, size or layout."""
    if isinstance(value, tuple | list) and value and rng.random() < 0.9:
        at = rng.randrange(len(value))
        items = [*value[:at], malformed(rng, value[at]), *value[at + 1 :]]
        return items if isinstance(value, list) else tuple(items)
    choices = [None, "text", 1.5, (), [], b"", b"abc", 2**64]
    if isinstance(value, tuple | list):
        choices += [value[:-1], value * 2, list(value), tuple(value)] * 2
    elif isinstance(value, int):
        choices += [*ABSURD, value - 1, value + 1]
    elif isinstance(value, np.ndarray | memoryview):
        array = np.asarray(value).reshape(-1)
        shifted = np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1)
        choices += [array[:-1].copy(), array[: len(array) // 2].copy(), array[:0], array.repeat(2)] * 3
        choices += [shifted, array[::-1], array.tobytes(), array.byteswap()]
        choices += [array.astype(dtype) for dtype in (bool, np.int32, np.float64)]
    return rng.choice(choices)


@pytest.mark.parametrize("name", NAMES)
def test_the_kernel_and_its_twin_give_the_same_bytes_and_report_the_same_damage(native, descriptor, name):
    for seed in range(200):
        ours, theirs = (
            outcome(kernel, name, getattr(calls, name)(Random(seed), descriptor)) for kernel in (native, twin)
        )
        assert ours == theirs != "refused", seed


@pytest.mark.parametrize("name", NAMES)
def test_the_kernel_and_its_twin_refuse_the_same_absurd_offsets_and_lengths(native, descriptor, name):
    def attempt(kernel, seed):
        arguments = getattr(calls, name)(rng := Random(seed), descriptor)
        for _ in range(rng.randint(1, 3)):
            change_a_word(rng, [arguments[at] for at in FROM_FILES[name]])
        result = outcome(kernel, name, arguments)
        return "refused" if result[0] == "invalid text" else result  # Of two errors, either may come first.

    for seed in range(500):
        assert attempt(native, seed) == attempt(twin, seed), seed


@pytest.mark.parametrize("name", NAMES)
def test_malformed_arguments_neither_crash_the_kernel_nor_stay_referenced(native, descriptor, name):
    refused = 0
    for seed in range(1000):
        arguments = list(getattr(calls, name)(rng := Random(seed), descriptor))
        if rng.random() < 0.3:
            change_a_word(rng, arguments)
        at = rng.randrange(name in ("advise_file", "read_ranges"), len(arguments))  # Never another file's descriptor.
        arguments[at] = malformed(rng, arguments[at])
        buffers = [leaf for leaf in leaves(arguments) if isinstance(leaf, np.ndarray | memoryview)]
        before = list(map(sys.getrefcount, buffers))
        try:
            getattr(native, name)(*arguments)
        except (TypeError, ValueError, OverflowError, BufferError, OSError):
            refused += 1
        assert list(map(sys.getrefcount, buffers)) == before, seed
    assert refused > 500


def test_integers_of_every_length_are_parsed_as_python_parses_them(kernel):
    numbers = [sign * (10**digits - less) for digits in range(18) for less in (0, 1) for sign in (1, -1)]
    numbers += [10**18 - 1, 12345678, -87654321, 7]
    cells = [str(number).encode() for number in numbers]
    out = np.zeros(len(cells), np.int64)
    assert kernel.parse_integers(b"".join(cells), np.cumsum([0, *map(len, cells)], dtype=np.int32), out)
    assert out.tolist() == numbers


@pytest.mark.parametrize("offsets", [[0, 4], [2, 1], [-1, 2], [4, 4]])
def test_an_integer_outside_its_text_is_refused(kernel, offsets):
    with pytest.raises(ValueError, match="outside"):
        kernel.parse_integers(b"123", np.array(offsets, np.int32), np.zeros(1, np.int64))


def test_a_read_that_the_system_refuses_raises_its_error(kernel, tmp_path):
    with (tmp_path / "data").open("wb") as file, pytest.raises(OSError, match="Bad file descriptor"):
        kernel.read_ranges(file.fileno(), np.array([0]), np.array([1]), np.zeros(1, np.uint8))


def test_a_file_that_ends_too_soon_is_reported(kernel, descriptor):
    def read(size):
        return kernel.read_ranges(descriptor, np.array([calls.FILE_SIZE - 4]), np.array([size]), np.zeros(size, "u1"))

    assert read(4) is True
    assert read(5) is False


def test_short_texts_that_repeat_or_nearly_do_are_each_split_right(native):
    rng = Random(0)
    texts = ["".join(rng.choices("a\0é", [20, 1, 1], k=rng.randint(0, 18))) for _ in range(20_000)]
    values = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, values)])
    assert native.split(np.frombuffer(b"".join(values), np.uint8), offsets, True) == texts
