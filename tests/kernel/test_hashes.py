"""Each function that hashes agrees with the `xxhash` package, at every length and with each instruction set."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from xxhash import xxh3_64_intdigest

from tests.support import ROOT

# The hash has a formula for each of several short lengths, then stripes of 64 bytes, and then blocks of 1,024.
LENGTHS = np.array([*range(4201), 2**16 - 1, 2**16, 2**16 + 1, 2**20 + 7])
DATA = np.random.default_rng(0).bytes(int(LENGTHS[-1]) + 64)
UNTOUCHED = 0xA5


def words(values):
    return np.array(values, np.uint64)


def aligned(data):
    """A copy that starts on a cache line, so that an offset in it is also an alignment."""
    spare = np.empty(len(data) + 64, np.uint8)
    copy = spare[-spare.ctypes.data % 64 :][: len(data)]
    copy[:] = np.frombuffer(data, np.uint8)
    return copy


def blank(size):
    return aligned(bytes([UNTOUCHED]) * int(size))


@pytest.fixture(scope="module", params=[0, 1, 7, 33])
def ranges(request):
    """A value of each length, at offsets that go through every alignment. Gives offsets, values and their hashes."""
    offsets = (LENGTHS * 5 + request.param) % 64
    values = [DATA[offset : offset + length] for offset, length in zip(offsets, LENGTHS, strict=True)]
    return offsets, values, list(map(xxh3_64_intdigest, values))


def test_ranges_of_every_length_hash_as_in_xxhash(kernel, ranges):
    offsets, _, hashes = ranges
    kernel.hash_ranges(aligned(DATA), offsets, LENGTHS, out := np.zeros(len(LENGTHS), np.uint64))
    assert out.tolist() == hashes


@pytest.mark.parametrize("byte", [0, 255])
def test_runs_of_one_byte_hash_as_in_xxhash(kernel, byte):
    data = bytes([byte]) * len(DATA)
    kernel.hash_ranges(data, np.zeros_like(LENGTHS), LENGTHS, out := np.zeros(len(LENGTHS), np.uint64))
    assert out.tolist() == [xxh3_64_intdigest(data[:length]) for length in LENGTHS]


@pytest.mark.parametrize("verify", [True, False])
def test_values_of_every_length_are_checked_and_copied_with_no_byte_beside_them(kernel, ranges, verify):
    offsets, values, hashes = ranges
    slots = np.stack([words(offsets), words(LENGTHS), words(hashes)], axis=1)
    places = np.cumsum([0, *(LENGTHS + 3)])
    out = blank(places[-1])
    assert kernel.gather_values([aligned(DATA)], np.zeros_like(offsets), verify, ((slots, places, out),)) is None
    assert out.tobytes() == b"".join(value + bytes([UNTOUCHED]) * 3 for value in values)


def test_large_values_that_bypass_the_caches_are_checked_and_copied(kernel, ranges):
    for offset, value, digest in list(zip(*ranges, strict=True))[-4:]:
        out, slots = blank(len(value) + 3), words([[offset, len(value), digest]])
        assert kernel.gather_values([aligned(DATA)], words([0]), True, ((slots, words([0, len(value)]), out),)) is None
        assert out.tobytes() == value + bytes([UNTOUCHED]) * 3


def test_heads_of_every_length_are_checked_and_copied(kernel, ranges):
    for offset, head, digest in zip(*ranges, strict=True):
        size, tie = len(head), 2**64 - 1 - len(head)
        record = aligned(bytes(int(offset)) + head + ((digest + tie) % 2**64).to_bytes(8, "little"))
        out = blank(size + 6)
        found = kernel.gather_heads(
            [record.data], words([0]), words([offset]), words([tie]), size, ((0, size, out[3:-3]),)
        )
        assert found is None
        assert out.tobytes() == head.center(size + 6, bytes([UNTOUCHED]))


@pytest.mark.parametrize("alignment", [1, 8])
def test_a_heap_holds_values_of_every_length_and_their_hashes(kernel, ranges, alignment):
    _, values, hashes = ranges
    start, slots, out = 13, np.zeros((len(values), 4), np.uint64), blank(LENGTHS.sum() + 8 * len(values))
    column = (b"".join(values), np.cumsum([0, *LENGTHS]), None, alignment, slots)
    used = kernel.build_heap(len(values), (column,), start, out)
    file, expected = bytearray(start), []
    for value, digest in zip(values, hashes, strict=True):
        file += bytes(-len(file) % alignment)
        expected.append([len(file), len(value), digest, len(value)])
        file += value
    assert slots.tolist() == expected
    assert out[:used].tobytes() == file[start:]
    assert (out[used:] == UNTOUCHED).all()


def test_one_flipped_bit_anywhere_in_a_value_is_reported_with_its_row(kernel):
    for size in (1, 3, 8, 16, 128, 240, 241, 1024, 1025, 2113):
        intact = xxh3_64_intdigest(DATA[:size])
        slots, places, out = words([[0, size, intact]] * 3), np.arange(4) * size, blank(3 * size)
        for at in range(size):
            damaged = bytearray(DATA[:size])
            damaged[at] ^= 1 << at % 8
            found = kernel.gather_values([DATA, damaged], words([0, 1, 1]), True, ((slots, places, out),))
            assert found == (0, 1, xxh3_64_intdigest(damaged), intact)


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")),
    reason="needs Debian's gcc-aarch64-linux-gnu and qemu-user",
)
def test_neon_hashes_and_copies_every_length_as_xxhash_does(tmp_path):
    folder, program = ROOT / "shardfmt/kernel", tmp_path / "driver"
    sources = [Path(__file__).with_name("driver.c"), *(path for path in folder.glob("*.c") if path.stem != "module")]
    flags = ["-std=c11", "-O3", "-Wall", "-Wextra", "-Werror", "-static", f"-I{folder}"]
    subprocess.run(["aarch64-linux-gnu-gcc", *flags, *sources, "-o", program], check=True)
    (tmp_path / "data").write_bytes(DATA)
    cases = [((length * 5 + shift) % 64, length) for shift in (0, 1, 7, 33) for length in LENGTHS.tolist()]
    asked = "".join(f"{offset} {length}\n" for offset, length in cases)
    said = subprocess.check_output(["qemu-aarch64", program, tmp_path / "data"], input=asked, text=True)
    hashes = [xxh3_64_intdigest(DATA[offset : offset + length]) for offset, length in cases]
    assert said.splitlines() == ["neon", *(f"{digest} {digest} {digest}" for digest in hashes)]
