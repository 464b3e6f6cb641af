"""Real ranks on gloo. Each has the environment that torchrun would give it, because torchrun is slow to start."""

import os
import subprocess
import sys
from contextlib import contextmanager

from tests.loopback import free_port

ON_THE_CPU = {"JAX_PLATFORMS": "cpu", "ACCELERATE_USE_CPU": "true", "OMP_NUM_THREADS": "1"}


@contextmanager
def started(script, *arguments, ranks=1, **options):
    """The processes, which are killed at the end of the block."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": str(ranks)}
    shared |= {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "LOCAL_WORLD_SIZE": str(ranks)}
    environments = (os.environ | ON_THE_CPU | shared | {"RANK": str(n), "LOCAL_RANK": str(n)} for n in range(ranks))
    command = [sys.executable, script, *map(str, arguments)]
    running = [
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=each, **options) for each in environments
    ]
    try:
        yield running
    finally:
        for process in running:
            process.kill()
            process.communicate()


def run(script, *arguments, **options):
    """What each rank prints."""
    with started(script, *arguments, **options) as running:
        printed = [process.stdout.read() for process in running]
        assert [process.wait() for process in running] == [0] * len(running)
    return printed
