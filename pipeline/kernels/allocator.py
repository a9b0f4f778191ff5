"""Keeps the C library from giving a block's memory back to the system, only to ask for it again."""

from functools import cache

import numpy as np

_BYTES = 30 << 20  # just under the most that glibc adapts to


@cache
def keep_freed_memory() -> None:
    """Free one large array that was never written to, and so never took memory.

    glibc then keeps up to twice its size for reuse (see M_MMAP_THRESHOLD in mallopt(3)). Otherwise a thread
    spends a tenth of each block of lists on page faults. With another C library this does nothing.
    """
    np.empty(_BYTES, np.uint8)
