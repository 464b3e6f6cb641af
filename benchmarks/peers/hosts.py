"""Running trials apart: a process imports each library once, and forks for each trial."""

import atexit
import gc
import importlib
import multiprocessing
import os
import signal
import traceback
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

TIMEOUT = 240
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "TRANSFORMERS_OFFLINE": "1",
}
CACHES = ("DATA_OPTIMIZER_CACHE_FOLDER", "DATA_OPTIMIZER_DATA_CACHE_FOLDER", "HF_HOME", "LITDATA_CACHE_DIR", "TMPDIR")


class TrialFailed(Exception):
    pass


class Hosts:
    """A process for each module. What they and their trials print goes to a log in `scratch`."""

    def __init__(self, modules: Iterable[str], scratch: Path) -> None:
        context, self._pipes, self._processes = multiprocessing.get_context("spawn"), {}, []
        for module in modules:
            self._pipes[module], theirs = context.Pipe()
            self._processes.append(context.Process(target=_serve, args=(module, theirs, scratch)))
            self._processes[-1].start()
            theirs.close()

    def wait(self) -> None:
        """Until all have imported their libraries, which would disturb a trial."""
        for module in self._pipes:
            self._answer(module)

    def run(self, trial: Callable[..., Any], function: str, *arguments: Any, timeout: float = TIMEOUT) -> Any:
        """`trial(f, *arguments)` in a fresh process, where `function` names f as "module:f"."""
        module, name = function.split(":")
        self._pipes[module].send((trial, name, arguments, timeout))
        return self._answer(module, timeout)

    def close(self) -> None:
        for pipe in self._pipes.values():
            pipe.close()
        for process in self._processes:
            process.terminate()
            process.join()

    def _answer(self, module: str, timeout: float = TIMEOUT) -> Any:
        if not self._pipes[module].poll(timeout + 30):
            raise TimeoutError(f"The process of {module} does not answer.")
        if isinstance(answer := self._pipes[module].recv(), TrialFailed):
            raise answer
        return answer


def _serve(name: str, pipe: Connection, scratch: Path) -> None:
    os.environ.update(OFFLINE)
    for cache in CACHES:
        (scratch / cache).mkdir(exist_ok=True)
        os.environ[cache] = str(scratch / cache)
    with (scratch / f"{name}.log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    warnings.simplefilter("ignore")
    multiprocessing.set_start_method("fork", force=True)  # Loaders would inherit "spawn" from this process.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that a running trial is ended too.
    try:
        module = importlib.import_module(f"benchmarks.peers.readers.{name}")
        gc.freeze()  # A collection in a fork would copy every page of the libraries' objects.
        pipe.send(None)
        while True:
            pipe.send(_fork(module, *pipe.recv()))
    except Exception:
        pipe.send(TrialFailed(traceback.format_exc()))
    finally:
        os._exit(0)


def _fork(module: ModuleType, trial: Callable[..., Any], name: str, arguments: tuple, timeout: float) -> Any:
    """Forking is safe because the host only imports: no library has started its threads."""
    ours, theirs = multiprocessing.Pipe()
    if not (child := os.fork()):
        try:
            os.setpgid(0, 0)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            atexit._clear()
            try:
                answer = trial(getattr(module, name), *arguments)
            except Exception:
                answer = TrialFailed(traceback.format_exc())
            atexit._run_exitfuncs()  # MosaicML frees its shared memory here. A full exit would hang on its threads.
            theirs.send(answer)
        finally:
            os._exit(0)
    theirs.close()
    try:
        os.setpgid(child, child)
        return ours.recv() if ours.poll(timeout) else TrialFailed(f"No result in {timeout} s.")
    except EOFError:
        return TrialFailed("The process died.")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)  # With its workers, and any thread that still reads ahead.
        os.waitpid(child, 0)
