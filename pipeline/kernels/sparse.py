"""Row-wise operations on sparse matrices."""

from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from pipeline.kernels import Array


def with_values(matrix: csr_array, values: Array) -> csr_array:
    return csr_array((values.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)


def entry_rows(matrix: csr_array) -> Array:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def row_lengths(matrix: csr_array) -> Array:
    return np.sqrt(np.bincount(entry_rows(matrix), matrix.data**2, matrix.shape[0]))


def strongest(matrix: csr_array, count: int) -> csr_array:
    """Keep each row's `count` largest entries, as far as they are positive."""
    kept = matrix.data > 0
    for first, last in pairwise(matrix.indptr.tolist()):
        if last - first > count:
            kept[first + np.argpartition(matrix.data[first:last], -count)[:-count]] = False
    start = np.r_[0, np.cumsum(kept)][matrix.indptr]
    return csr_array((matrix.data[kept], matrix.indices[kept], start), matrix.shape)


def summing_to_one(matrix: csr_array) -> csr_array:
    totals = np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr))
    return with_values(matrix, matrix.data / totals)
