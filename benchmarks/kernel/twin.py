"""What an install without a compiler costs: `Loader` on the kernel's NumPy twin, compared with the C kernel."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from benchmarks.kernel.case import Case
from benchmarks.tables import compared
from benchmarks.timing import interleave

# A process has one kernel, chosen when shardfmt is imported.
READER = """
import pickle, sys, shardfmt

def send(value):
    pickle.dump(value, sys.stdout.buffer)
    sys.stdout.buffer.flush()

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
    with _reader(case, "numpy") as ours, _reader(case, "c") as theirs:
        seconds = interleave({"ours": ours, "theirs": theirs}, case.rounds)
    yield compared(f"{case.workload.name}: the NumPy twin / the C kernel", case.workload.records, **seconds)


@contextmanager
def _reader(case: Case, kernel: str) -> Iterator[Callable[[], None]]:
    """Start a process with this kernel, and check its first epoch. Gives a function that has it read another."""
    command = [sys.executable, "-c", READER, case.packed().resolve(), str(case.workload.batch_size)]
    env = os.environ | {"SHARDFMT_KERNEL": kernel}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as process:

        def epoch() -> None:
            os.write(process.stdin.fileno(), b".")
            pickle.load(process.stdout)

        case.check(iter(lambda: pickle.load(process.stdout), None))
        yield epoch
