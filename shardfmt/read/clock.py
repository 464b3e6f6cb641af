"""The time that each thread has spent on checksums, for a loader's statistics."""

import threading


class _Clock(threading.local):
    seconds = 0.0


checking = _Clock()
