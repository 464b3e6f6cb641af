"""Whether a file should be mapped or read: how `io="auto"` decides."""

import os
import sys
from contextlib import suppress
from functools import cache

from shardfmt.storage import memory
from shardfmt.storage.local_file import MappedFile

# Mapping is bad on these: a lost connection raises SIGBUS, each page fault is a round trip, and maps may be limited.
_REMOTE = (
    *("9p", "afpfs", "afs", "beegfs", "ceph", "cifs", "daos", "davfs", "gfs2", "glusterfs", "gpfs", "lustre", "ncpfs"),
    *("nfs", "ocfs2", "orangefs", "panfs", "pvfs2", "smb", "vboxsf", "virtiofs", "webdav", "wekafs"),
)
_USUAL_MAPS = 65_530

_remote_devices: dict[int, bool] = {}


def may_map(path: str, device: int) -> bool:
    if len(MappedFile.live) >= map_budget():
        return False
    if device not in _remote_devices:
        _remote_devices[device] = is_remote(path)
    return not _remote_devices[device]


def map_budget() -> int:
    """How many shards this process may have mapped at once, leaving room for the rest of the program."""
    if sys.platform == "win32":
        return _USUAL_MAPS // 2
    import resource

    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        return 0  # Maps would count against the limit, and some later allocation would be the one to fail.
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if memory.maps_hold_descriptors() and descriptors != resource.RLIM_INFINITY:
        return min(descriptors // 4, _most_maps() // 2)
    return _most_maps() // 2


@cache
def _most_maps() -> int:
    with suppress(OSError, ValueError), open("/proc/sys/vm/max_map_count", "rb") as file:
        return int(file.read())
    return _USUAL_MAPS


def is_remote(path: str) -> bool:
    """Whether a file lies on a network or FUSE file system."""
    import psutil  # Slow to import.

    path = os.path.realpath(path)
    if path.startswith("\\\\"):  # A Windows share.
        return True
    try:
        mounts = [m for m in psutil.disk_partitions(all=True) if path.startswith(os.path.join(m.mountpoint, ""))]
    except OSError:
        return False
    mount = max(reversed(mounts), key=lambda m: len(m.mountpoint), default=None)  # The last hides those beneath it.
    if mount is None:
        return False
    kind = mount.fstype.lower()
    return kind.startswith(_REMOTE) or "fuse" in kind or "remote" in mount.opts.split(",")
