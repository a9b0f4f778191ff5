"""A quick stable sort of codes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def stable_order(codes: NDArray[Any]) -> NDArray[Any]:
    """As a stable `argsort`, for codes of 0 or more. NumPy sorts values several times quicker than places."""
    bits = len(codes).bit_length()
    if int(codes.max(initial=0)).bit_length() + bits > 63:
        return np.argsort(codes, kind="stable")
    packed = codes.astype(np.int64) << bits
    packed |= np.arange(len(codes))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed
