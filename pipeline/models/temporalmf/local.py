"""A correction from the errors on the user's most similar items, for what a linear model misses."""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import Array
from pipeline.kernels.threads import kernel

_SHARE, _LONG_HISTORY = 1.15, 30  # a short history gives too little to go by
_SHRINKAGE = 1.0  # as much as one identical item without error
_MOST_RATINGS = 2000


class Residuals(NamedTuple):
    """Row r rated item[start[r]:start[r + 1]], in order of time."""

    start: Array
    item: Array
    residual: Array


@kernel
def corrections(
    start: Array, rated: Array, residual: Array, likeness: Array, row: Array, item: Array
) -> Array:
    """Return for each pair the mean residual of the row's latest ratings, weighted by cosine⁶."""
    found = np.zeros(len(row))
    for pair in range(len(row)):
        if item[pair] < 0 or row[pair] < 0:
            continue
        wanted, end = likeness[item[pair]], start[row[pair] + 1]
        errors, weights = 0.0, _SHRINKAGE
        for at in range(max(start[row[pair]], end - _MOST_RATINGS), end):
            cosine = np.float32(0)
            for k in range(len(wanted)):
                cosine += wanted[k] * likeness[rated[at], k]
            weight = max(float(cosine), 0.0) ** 6
            errors += weight * float(residual[at])
            weights += weight
        count = end - start[row[pair]]
        found[pair] = _SHARE * count / (count + _LONG_HISTORY) * errors / weights
    return found
