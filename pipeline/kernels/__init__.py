"""Compiled helpers that know nothing of recommending: threads, SIMD, grouping, sparse matrices."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
