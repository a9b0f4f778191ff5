"""Items as short vectors: the leading singular directions of a users × items matrix."""

import numpy as np
from scipy.sparse import csr_array

from pipeline.data.log import Array
from pipeline.kernels.sparse import with_values
from pipeline.models.base import unit_rows
from pipeline.models.histories import Histories
from pipeline.models.sparse import interaction_matrix

ROWS_PER_DIMENSION = 8
# Dividing by this power of both counts keeps heavy users and popular items from filling the directions.
_DAMPING = 0.3


def damping(count: Array) -> Array:
    return np.asarray(count**-_DAMPING, dtype=np.float32)


def whitening(columns: Array) -> Array:
    """Return the triangular matrix that orthonormalises the columns in order. Redundant ones become 0."""
    wide = columns.astype(np.float64)
    gram = wide.T @ wide
    gram[np.diag_indices_from(gram)] += 1e-7 * np.diag(gram) + 1e-9
    return np.linalg.inv(np.linalg.cholesky(gram)).T.astype(columns.dtype)


def whitened(rows: Array, most: int) -> Array:
    """Project vectors on up to `most` principal axes, each scaled to the same spread.

    Every column of the input weighs the same.
    """
    gram = (rows.T @ rows).astype(np.float64)
    scale = (np.diag(gram) + 1e-9) ** -0.5
    variance, axes = np.linalg.eigh(gram * scale * scale[:, None])
    axes = axes[:, -most:] * scale[:, None] / np.sqrt(variance[-most:].clip(0.01))
    return np.asarray(rows @ axes.astype(rows.dtype))


def damped(matrix: csr_array) -> csr_array:
    lengths, counts = np.diff(matrix.indptr), np.bincount(matrix.indices)
    scale = np.repeat(damping(lengths.clip(1)), lengths) * damping(counts.clip(1))[matrix.indices]
    return with_values(matrix, matrix.data * scale)


def audience_directions(everyone: Histories, items: int, most: int) -> Array:
    """Return a unit vector for each item. Two are near if the same users interacted with both."""
    return unit_rows(item_directions(damped(interaction_matrix(everyone, items)), most, rounds=3))


def item_directions(matrix: csr_array, most: int, rounds: int) -> Array:
    """Return items × up to `most` orthonormal columns, by power iteration."""
    size = min(most, min(matrix.shape) // ROWS_PER_DIMENSION)
    columns = np.random.default_rng(0).standard_normal((matrix.shape[1], size), dtype=np.float32)
    for _ in range(rounds):
        columns = matrix.T @ (matrix @ columns)
        columns = columns @ whitening(columns)
    return columns
