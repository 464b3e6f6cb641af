"""The cores and the memory that this process may use, which in a container are fewer than the machine has."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

try:
    import resource
except ImportError:  # On Windows.
    resource = None  # type: ignore[assignment]

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def cores() -> int:
    """The cores that this process may run on, or its CPU quota rounded up if that is less."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # Version 2, and version 1.
            with suppress(OSError, ValueError):  # No quota is written as "max", or as -1.
                quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
                counts += [math.ceil(quota / period)] if quota > 0 else []
    return min(counts)


def free_memory() -> int:
    """The bytes that this process could use without swapping or passing a limit. The page cache counts as free."""
    import psutil  # Slow to import.

    sizes = [psutil.virtual_memory().available]
    for group in _groups("memory"):
        for limit, used in (("memory.max", "anon"), ("memory.high", "anon"), ("memory.limit_in_bytes", "total_rss")):
            with suppress(OSError, ValueError, KeyError):
                stat = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                sizes.append(int((group / limit).read_text()) - int(stat[used]))
    return int(min(sizes))


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it. In a container, only the top may exist."""
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (_CGROUPS / (controllers and controller) / level for level in (own, *own.parents))


def ranks_here() -> int:
    """How many ranks the launcher has started on this machine, or 0 if it does not say."""
    count = os.environ.get("LOCAL_WORLD_SIZE", "")
    return int(count) if count.isdecimal() else 0


def disk_activity() -> int:
    """A count that grows whenever this thread reads from disk."""
    if resource is None:
        return 0
    usage = resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF))
    return usage.ru_inblock + usage.ru_majflt
