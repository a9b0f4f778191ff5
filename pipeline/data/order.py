"""A quick stable sort of codes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def stable_order(codes: NDArray[Any]) -> NDArray[Any]:
    """As a stable `argsort`, for codes of 0 or more. NumPy sorts 16 bits at a time without comparing."""
    order = np.argsort(codes.astype(np.uint16), kind="stable")
    for shift in range(16, int(codes.max(initial=0)).bit_length(), 16):
        order = order[np.argsort((codes >> shift).astype(np.uint16)[order], kind="stable")]
    return order
