"""NDCG, for the metrics and for the choices that models make on their own training log."""

import numpy as np

from pipeline.data.log import Array


def ndcg(hits: Array, targets: Array, n: int = 10) -> Array:
    """Return each list's NDCG at `n`.

    `hits` is lists × ranks, and `targets` counts what each list should hold.
    """
    discounts = 1 / np.log2(np.arange(n) + 2)
    hits = hits[:, :n]
    return np.asarray(hits @ discounts[: hits.shape[1]] / np.cumsum(discounts)[np.clip(targets, 1, n) - 1])
