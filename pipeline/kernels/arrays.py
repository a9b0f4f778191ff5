"""Helpers for arrays that grow or go into a kernel, and for searching sorted ones inside it."""

import numpy as np

from pipeline.kernels import Array
from pipeline.kernels.threads import inlined


def writable(array: Array, dtype: type) -> Array:
    """Return the array, or a copy if it is not of this type, in C's order and writable."""
    if isinstance(array, np.ndarray) and array.dtype == dtype and array.flags.carray:
        return array  # `np.require` takes several times as long to find that out.
    return np.require(array, dtype, ["C", "W"])


def grown(array: Array, size: int, fill: float = 0) -> Array:
    """Return `array` with a last axis of at least `size`, and extra room so that growing stays rare."""
    length = array.shape[-1]
    if size <= length:
        return array
    larger = np.full((*array.shape[:-1], max(size, length + length // 4 + 64)), fill, dtype=array.dtype)
    larger[..., :length] = array
    return larger


@inlined
def first_from(values: Array, low: int, high: int, value: int) -> int:
    """Return the first place in the sorted values[low:high] that holds `value` or more."""
    if low == high or values[high - 1] < value:
        return high
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if values[middle] < value else (low, middle)
    return low
