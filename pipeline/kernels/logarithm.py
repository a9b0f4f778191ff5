"""The logarithm of a block of scores, several times as fast as NumPy's."""

import numpy as np

from pipeline.kernels import Array
from pipeline.kernels.threads import kernel

_FRACTION_BITS = 23
_ROOT_HALF = np.float32(0.5**0.5).view(np.int32)
_LOG_2 = np.float32(np.log(2))
_A, _B, _C, _D = (np.float32(2 / power) for power in (1, 3, 5, 7))


@kernel
def log_in_place(values: Array) -> Array:
    """Replace positive, contiguous float32 `values` by their logarithms.

    The error is a few units in the last place.
    """
    flat, one = values.reshape(-1), np.float32(1)
    for at in range(len(flat)):
        # value = 2^exponent × rest, and log(rest) = 2 artanh(z), for which four terms do so near 1.
        bits = np.float32(flat[at]).view(np.int32)
        exponent = np.int32(bits - _ROOT_HALF) >> _FRACTION_BITS
        rest = np.int32(bits - (exponent << _FRACTION_BITS)).view(np.float32)
        z = (rest - one) / (rest + one)
        square = z * z
        series = z * (_A + square * (_B + square * (_C + square * _D)))
        flat[at] = np.float32(np.int32(exponent)) * _LOG_2 + series
    return values
