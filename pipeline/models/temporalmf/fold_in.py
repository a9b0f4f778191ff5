"""Fresh ratings: one Gaussian update of each user's vector, and of their mood, a passing shift in bias."""

import numpy as np

from pipeline.data.log import Array
from pipeline.kernels.threads import kernel, subroutine

_MOST_MOOD_TIMES = 32


@kernel
def update_vectors(
    start: Array,
    item: Array,
    time: Array,
    fresh: Array,
    value: Array,
    trust: Array,
    items: Array,
    item_drift: Array,
    covariance: Array,
    scales: Array,
    variances: Array,
    vectors: Array,
) -> tuple[Array, Array]:
    """Update `vectors` with fresh ratings. The more older ratings a user has, the less the vector moves.

    Returns each row's mood over its variance, and each rating's residual.
    """
    size = vectors.shape[1]
    mood, residual = np.zeros(len(vectors)), np.empty(len(item), dtype=np.float32)
    prior, mood_times = np.zeros((size + 1, size + 1)), np.empty(_MOST_MOOD_TIMES, dtype=np.int64)
    for k in range(size):
        for m in range(size):
            prior[k, m] = covariance[k, m]
    for row in range(len(vectors)):
        begin, count = start[row], start[row + 1] - start[row]
        if not count:
            continue
        times = _mood_times(time, fresh, begin, begin + count, mood_times)
        prior[size, size] = 0
        for moment in times:
            prior[size, size] += _covariance(moment, times, scales, variances) / len(times)
        # Each rating is scaled by the root of its trust.
        design, errors, surprise = np.empty((count, size + 1)), np.empty(count), np.zeros(size + 1)
        for entry in range(count):
            at = begin + entry
            root, error = np.sqrt(trust[at]), value[at] - item_drift[at] * vectors[row, 1]
            for k in range(size):
                design[entry, k] = root * items[item[at], k]
                error -= items[item[at], k] * vectors[row, k]
            design[entry, 1] += root * item_drift[at]
            design[entry, size], errors[entry] = root * fresh[at], root * error
            for k in range(size + 1 if fresh[at] else 0):
                surprise[k] += errors[entry] * design[entry, k]
        firmness = prior @ (design.T @ design)
        for k in range(size + 1):
            firmness[k, k] += 1
        change = prior @ surprise
        _solve(firmness, change)
        explained = design @ change
        for entry in range(count):
            residual[begin + entry] = (errors[entry] - explained[entry]) / np.sqrt(trust[begin + entry])
        for k in range(size):
            vectors[row, k] += change[k]
        mood[row] = change[size] / prior[size, size] if prior[size, size] else 0.0
    return mood, residual


@kernel
def mood_covariances(
    start: Array, time: Array, fresh: Array, scales: Array, variances: Array, row: Array, pair_time: Array
) -> Array:
    """Return for each pair the covariance of its row's drift at `pair_time` with the row's fresh mood."""
    found, mood_times = np.zeros(len(row)), np.empty(_MOST_MOOD_TIMES, dtype=np.int64)
    for pair in range(len(row)):
        times = _mood_times(time, fresh, start[row[pair]], start[row[pair] + 1], mood_times)
        found[pair] = _covariance(pair_time[pair], times, scales, variances)
    return found


@subroutine
def _mood_times(time: Array, fresh: Array, begin: int, end: int, out: Array) -> Array:
    """Return an even sample of the fresh ratings' times. The mood is the mean drift over them."""
    count = seen = kept = 0
    for at in range(begin, end):
        count += fresh[at]
    for at in range(begin, end):
        if fresh[at]:
            if seen % (count // _MOST_MOOD_TIMES + 1) == 0:
                out[kept] = time[at]
                kept += 1
            seen += 1
    return out[:kept]


@subroutine
def _covariance(moment: int, times: Array, scales: Array, variances: Array) -> float:
    total = 0.0
    for time in times:
        for state in range(len(scales)):
            total += variances[state] * np.exp(-abs(moment - time) / scales[state]) / len(times)
    return total


@subroutine
def _solve(matrix: Array, vector: Array) -> None:
    """Solve by Gaussian elimination in place, with row pivots. `np.linalg.solve` takes seconds to compile."""
    size = len(vector)
    for k in range(size):
        pivot = k
        for row in range(k + 1, size):
            if abs(matrix[row, k]) > abs(matrix[pivot, k]):
                pivot = row
        vector[k], vector[pivot] = vector[pivot], vector[k]
        for m in range(size):
            matrix[k, m], matrix[pivot, m] = matrix[pivot, m], matrix[k, m]
        for row in range(k + 1, size):
            factor = matrix[row, k] / matrix[k, k]
            vector[row] -= factor * vector[k]
            for m in range(size):
                matrix[row, m] -= factor * matrix[k, m]
    for k in range(size - 1, -1, -1):
        for m in range(k + 1, size):
            vector[k] -= matrix[k, m] * vector[m]
        vector[k] /= matrix[k, k]
