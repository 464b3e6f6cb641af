"""The NumPy twin of the kernel, compared with the `Loader` of another release on the same files."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import shardfmt
from benchmarks.kernel.case import Case
from benchmarks.tables import compared
from benchmarks.timing import interleave

TARGET = 0.5
# Two versions of a package cannot share a process. This uses only the public API, which every release has.
READER = """
import pickle, sys, shardfmt

def send(value):
    pickle.dump(value, sys.stdout.buffer)
    sys.stdout.buffer.flush()

send(shardfmt.__file__)
loader = shardfmt.Loader(sys.argv[1], batch_size=int(sys.argv[2]), shuffle=True)
for batch in loader:
    send(batch)
send(None)
while sys.stdin.buffer.read(1):
    for batch in loader:
        pass
    send(None)
"""


def twin(case: Case) -> Iterator[list[str]]:
    here = Path(shardfmt.__file__).resolve().parents[1]
    with _reader(case, here, "numpy") as ours, _reader(case, case.against.resolve(), "") as theirs:
        seconds = interleave({"ours": ours, "theirs": theirs}, case.rounds)
    what = f"{case.workload.name}: the NumPy twin / the other release"
    yield compared(what, case.workload.records, **seconds, target=TARGET)


@contextmanager
def _reader(case: Case, checkout: Path, kernel: str) -> Iterator[Callable[[], None]]:
    """Start a process on this checkout, and check its first epoch. Gives a function that has it read another."""
    command = [sys.executable, "-c", READER, case.packed().resolve(), str(case.workload.batch_size)]
    env = os.environ | {"PYTHONPATH": str(checkout), "SHARDFMT_KERNEL": kernel}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=checkout, env=env) as process:

        def epoch() -> None:
            os.write(process.stdin.fileno(), b".")
            pickle.load(process.stdout)

        if Path(found := pickle.load(process.stdout)).resolve().parents[1] != checkout:
            raise SystemExit(f"Expected the shardfmt of {checkout}, but Python imported {found}.")
        case.check(iter(lambda: pickle.load(process.stdout), None))
        yield epoch
