"""The processor time that each thread has spent in the kernel's checking passes, for a loader's statistics."""

import threading


class _Clock(threading.local):
    seconds = 0.0


checking = _Clock()
