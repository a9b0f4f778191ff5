"""Boosts divide an item's rank by a factor. Ranks mean the same in every kind of list, and scores do not."""

import numpy as np

from pipeline.data.log import Array

_STRONGEST = 1e9


def log_boosts(factors: Array) -> Array | None:
    """Return the logs of the factors, or None if they are all equal. NaN counts as 1, and 0 as nearly 0."""
    logs = np.log(np.nan_to_num(factors, nan=1).clip(1 / _STRONGEST, _STRONGEST)).astype(np.float32)
    return logs if np.ptp(logs) else None


def as_log_odds(scores: Array) -> Array:
    """Convert scores of an unknown scale, taking the k-th best to be 1 / k as likely as the best."""
    odds = np.empty(scores.shape, np.float32)
    by_rank = -np.log(np.arange(1, scores.shape[1] + 1, dtype=np.float32))
    odds[np.arange(len(scores))[:, None], np.argsort(-scores, axis=1, kind="stable")] = by_rank
    odds[scores == -np.inf] = -np.inf
    return odds
