"""Inner products with chosen rows of a table."""

import numpy as np

from pipeline.kernels import Array
from pipeline.kernels.simd import LANES, prefetch
from pipeline.kernels.threads import kernel

# Up to so many vectors, each gets exactly the products that it would get alone. With more, BLAS is faster.
FEW = 8
_AHEAD = 6  # rows


def inner_products(vectors: Array, table: Array, rows: Array | slice) -> Array:
    """Return `vectors @ table[rows].T`, for float32."""
    if isinstance(rows, slice):
        return np.asarray(vectors @ table[rows].T)
    if len(vectors) > FEW:
        return np.asarray(vectors @ table.take(rows, axis=0).T)
    return _in_place(np.ascontiguousarray(vectors), table, rows.astype(np.int64, copy=False))


@kernel
def _in_place(vectors: Array, table: Array, rows: Array) -> Array:
    products = np.empty((len(vectors), len(rows)), dtype=np.float32)
    for at in range(len(rows)):
        row = rows[at]
        if not -len(table) <= row < len(table):
            raise IndexError("A row lies outside the table.")
        for k in range(0, table.shape[1], LANES):
            prefetch(table, rows[min(at + _AHEAD, len(rows) - 1)] * table.shape[1] + k)
        for vector in range(len(vectors)):
            product = np.float32(0)
            for k in range(table.shape[1]):
                product += vectors[vector, k] * table[row, k]
            products[vector, at] = product
    return products
