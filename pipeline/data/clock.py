"""Reads this machine's clock."""

import time


def now() -> int:
    """Return the clock's time in microseconds."""
    return time.time_ns() // 1000
