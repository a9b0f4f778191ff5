"""What can be said about anyone: recent popularity for lists, and biases for ratings."""

import numpy as np

from pipeline.data.log import DAY, UNKNOWN, Array, EventLog
from pipeline.models.histories import Histories
from pipeline.models.threads import kernel
from pipeline.models.windows import last_windows, present

HALF_LIVES_DAYS = 2.0 ** np.arange(-4, 12)
_USUAL_HALF_LIFE_DAYS = 32.0
_NEARLY = 0.975
_USER_SHRINKAGE, _ITEM_SHRINKAGE = 4.0, 4.0
_BIAS_ROUNDS = 12


def recent_popularity(log: EventLog, half_life_days: float) -> Array:
    """Each item's events, an event counting half as much for every half-life of its age."""
    halvings = np.maximum(present(log) - log.time, 0) / (half_life_days * DAY)
    # The floor keeps items that are long forgotten in order of their counts.
    return np.bincount(log.item, np.exp2(-np.minimum(halvings, 40)), len(log.items))


def choose_half_life(log: EventLog, exclude_seen: bool, newcomers: bool = False) -> float:
    """The half-life that would have given the best lists in the last windows of the log.

    It is chosen for users with a history, or for `newcomers`. The other group only breaks near-ties.
    """
    gains = np.zeros(len(HALF_LIVES_DAYS))
    for age, window in enumerate(last_windows(log, 3, 0.1, exclude_seen, most_users=3000)):
        histories = window.histories
        weight = np.where((histories.lengths == 0) == newcomers, 1, 0.05) * 0.7**age
        start = histories.start if exclude_seen else np.zeros_like(histories.start)
        for at, half_life in enumerate(HALF_LIVES_DAYS):
            order = np.argsort(-recent_popularity(window.past, half_life), kind="stable")
            lists = np.full((len(histories), 10), UNKNOWN, dtype=np.int32)
            _first_unseen(order, start, histories.item, lists)
            gains[at] += weight @ window.ndcg(lists)
    if not gains.any():
        return _USUAL_HALF_LIFE_DAYS
    # Neighbouring half-lives give much the same lists, so averaging them takes out noise.
    smooth = np.convolve(np.pad(gains, 1, mode="edge"), [1, 2, 1], mode="valid")
    # Of close rivals the longer wins: it rests on more events, and goes stale later.
    best = int(np.argmax(smooth))
    rivals = slice(best, best + 3)
    return float(HALF_LIVES_DAYS[rivals][smooth[rivals] >= _NEARLY * smooth[best]][-1])


@kernel
def _first_unseen(order: Array, start: Array, seen: Array, lists: Array) -> None:
    seen_by = np.full(len(order), -1)
    for row in range(len(lists)):
        for event in range(start[row], start[row + 1]):
            seen_by[seen[event]] = row
        filled = 0
        for item in order:
            if seen_by[item] != row:
                lists[row, filled] = item
                filled += 1
                if filled == lists.shape[1]:
                    break


def fit_biases(log: EventLog) -> dict[str, Array]:
    """Rating ≈ mean + user's bias + item's bias, by ridge regression."""
    log = log.latest()
    assert log.rating is not None
    mean = log.rating.mean()
    rest = log.rating - mean
    user_weight = np.bincount(log.user) + _USER_SHRINKAGE
    item_weight = np.bincount(log.item) + _ITEM_SHRINKAGE
    user_bias = np.zeros(len(log.users))
    for _ in range(_BIAS_ROUNDS):
        item_bias = np.bincount(log.item, rest - user_bias[log.user]) / item_weight
        user_bias = np.bincount(log.user, rest - item_bias[log.item]) / user_weight
    return {"fallback.mean": np.array(mean), "fallback.item_bias": item_bias}


def user_biases(arrays: dict[str, Array], rated: Histories) -> Array:
    """Solved from each row's ratings and not stored, so that fresh events count."""
    rest = rated.rating - arrays["fallback.mean"] - arrays["fallback.item_bias"][rated.item]
    return np.asarray(np.bincount(rated.row, rest, len(rated)) / (rated.lengths + _USER_SHRINKAGE))


def predict_by_biases(arrays: dict[str, Array], histories: Histories, row: Array, item: Array) -> Array:
    """An unknown user or item has no bias."""
    item_bias = np.where(item == UNKNOWN, 0, arrays["fallback.item_bias"][item])
    return np.asarray(arrays["fallback.mean"] + user_biases(arrays, histories.latest())[row] + item_bias)
