"""Random clips of 5 seconds from FLAC files of 10 minutes, beside soundfile seeking in the files: time on one thread.

Checksums are on. A loader compares a whole recording with its checksum when it first meets it, so there are two rows:
for a loader that has met the recordings, and for a new loader that takes one clip of each.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

import shardfmt
from benchmarks import tables
from benchmarks.timing import drain, take_turns, timed

SECONDS = 5
TARGET = 5
KINDS = {"16 kHz mono": (16_000, 1), "44.1 kHz stereo": (44_100, 2)}


def write_recording(path: Path, rate: int, channels: int, minutes: float, seed: int) -> None:
    """A tone in noise, which FLAC shrinks to about 60%, as it does speech and music."""
    rng = np.random.default_rng(seed)
    tone = 5000 * np.sin(np.arange(rate)[:, None] * 2 * np.pi * 220 / rate)
    with soundfile.SoundFile(path, "w", rate, channels, "PCM_16") as file:
        for _ in range(round(60 * minutes)):
            file.write((tone + rng.integers(-256, 256, (rate, channels))).astype(np.int16))


def seek_in_files(paths: list[Path], rng: np.random.Generator) -> None:
    for path in paths:
        with soundfile.SoundFile(path) as file:
            length = SECONDS * file.samplerate
            file.seek(rng.integers(file.frames - length + 1))
            file.read(length, "float32")


def rows(root: Path, kind: str, files: int, minutes: float, rounds: int) -> Iterator[list[str]]:
    rate, channels = KINDS[kind]
    paths = [root / "sounds" / f"{number}.flac" for number in range(files)]
    paths[0].parent.mkdir()
    for seed, path in enumerate(paths):
        write_recording(path, rate, channels, minutes, seed)
    shardfmt.pack(root / "sounds", root / "packed")
    rng = np.random.default_rng(0)

    def new_loader() -> shardfmt.Loader:
        options = {"clip": {"seconds": SECONDS}, "mono": channels == 1, "threads": 0}
        return shardfmt.Loader(root / "packed", batch_size=files, shuffle=True, seed=rng.integers(2**31), **options)

    def one_pass(loader: shardfmt.Loader) -> float:
        return timed(lambda: drain(loader))

    used = new_loader()
    trials = {
        "soundfile": lambda: timed(lambda: seek_in_files(paths, rng)),
        "later clips": lambda: one_pass(used),
        "first clip": lambda: one_pass(new_loader()),
    }
    medians = take_turns(trials, rounds)
    theirs = medians.pop("soundfile")
    for name, ours in medians.items():
        yield [
            f"{SECONDS} s of a FLAC of {minutes:g} minutes, {kind}, {name}: time / soundfile seeking in the file",
            f"{files / ours:,.0f} / {files / theirs:,.0f}",
            f"{ours / theirs:.2f}",
            f"at most {TARGET}",
            "met" if ours <= TARGET * theirs else "missed",
        ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sound", description=__doc__)
    parser.add_argument("--files", type=int, default=4)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    found = []
    for kind in KINDS:
        with tempfile.TemporaryDirectory() as root:
            found += rows(Path(root), kind, args.files, args.minutes, args.rounds)
    tables.show(found)


if __name__ == "__main__":
    main()
