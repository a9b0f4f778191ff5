"""Gives the memory of replaced models back to the system."""

import ctypes
import gc

import pyarrow as pa


def free_memory() -> None:
    """Free what nothing refers to any more, and return the free pages to the system.

    A model's caches form reference cycles. Python seldom looks for those among old objects, and never among
    those that the server froze at its start.
    """
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    pa.default_memory_pool().release_unused()
    # By itself, glibc returns only the end of each thread's heap.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
