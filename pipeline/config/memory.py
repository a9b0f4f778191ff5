"""The memory that a run may use."""

import os
from pathlib import Path

# What a run needs before it holds any event: Python, the libraries and the kernels.
FIXED_GB = 1.5
LEAST_DEFAULT_GB, MOST_DEFAULT_GB = 4.0, 8.0
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def default_memory() -> float:
    """Return a third of the gigabytes of this machine or container, as tasks run side by side."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        total = min(total, int(limit))
    return min(max(float(total // 3e9), LEAST_DEFAULT_GB), MOST_DEFAULT_GB)
