"""Recent popularity, and the half-life that suits a log. Each user counts once for an item."""

import numpy as np

from pipeline.data.cuts import rolling_cuts
from pipeline.data.log import DAY, UNKNOWN, Array, EventLog
from pipeline.kernels.order import pairs_among
from pipeline.kernels.threads import kernel
from pipeline.models.histories import Histories
from pipeline.models.ndcg import ndcg

HALF_LIVES_DAYS = 2.0 ** np.arange(-4, 12)  # Each must be twice the one before.
_USUAL_HALF_LIFE_DAYS = 32.0
_NEARLY = 0.975
_MOST_USERS = 3000


def present(log: EventLog) -> int:
    """Return the log's "now". Its last thousandth is ignored, so that stray rows far ahead cannot move it."""
    return int(log.time[max(0, len(log) - 2 - len(log) // 1000)])


def ages(time: Array) -> Array:
    """Return for each of these sorted times the share of them that are later."""
    ends = np.append(np.flatnonzero(time[1:] != time[:-1]) + 1, len(time))
    return np.repeat((1 - ends / len(time)).astype(np.float32), np.diff(ends, prepend=0))


def recency_weights(time: Array, half_life: float) -> Array:
    """Weigh events at these sorted times. A weight halves with each `half_life`, a share of all events."""
    return np.asarray(np.exp2(-ages(time) / np.float32(half_life)))


def recent_popularity(log: EventLog, half_life_days: float) -> Array:
    """Count each item's users.

    A user counts half as much for every half-life since their last event with it.
    """
    log = log.latest()
    return np.asarray(_decayed_counts(log.item, _days_old(log) / half_life_days, len(log.items), 1)[:, 0])


def _days_old(log: EventLog) -> Array:
    return np.asarray(np.maximum(present(log) - log.time, 0) / DAY)


@kernel
def _decayed_counts(item: Array, halvings: Array, items: int, half_lives: int) -> Array:
    """Return counts as items × half-lives. The half-lives double, up to the one that gave `halvings`."""
    counts = np.zeros((items, half_lives))
    for event in range(len(item)):
        share = np.exp2(-halvings[event])
        for column in range(half_lives - 1, -1, -1):
            # The lower bound keeps items that are long forgotten in order of their counts.
            share = max(share, 2.0**-40)
            counts[item[event], column] += share
            share *= share
    return counts


def choose_half_lives(log: EventLog, exclude_seen: bool) -> tuple[float, float]:
    """Return the two half-lives that would have given the best lists in the last windows of the log.

    One is for users with a history, and one for newcomers. The other group only breaks near-ties.
    """
    gains = np.zeros((len(HALF_LIVES_DAYS), 2))
    for age, cut in enumerate(reversed(rolling_cuts(log, 3, 0.1))):
        is_new, scores = _window_ndcg(*cut.split(log), exclude_seen)
        gains += 0.7**age * scores @ np.where(is_new[:, None] == [False, True], 1, 0.05)
    return _best(gains[:, 0]), _best(gains[:, 1])


def _best(gains: Array) -> float:
    if not gains.any():
        return _USUAL_HALF_LIFE_DAYS
    # Neighbouring half-lives give much the same lists, so averaging them takes out noise.
    smooth = np.convolve(np.pad(gains, 1, mode="edge"), [1, 2, 1], mode="valid")
    # Of those that come close the longer wins: it rests on more events, and goes stale later.
    best = int(np.argmax(smooth))
    close = slice(best, best + 3)
    return float(HALF_LIVES_DAYS[close][smooth[close] >= _NEARLY * smooth[best]][-1])


def _window_ndcg(past: EventLog, future: EventLog, exclude_seen: bool) -> tuple[Array, Array]:
    """Return whether each of the window's users is new, and their NDCG at each half-life."""
    future = future.take(future.some_users(_MOST_USERS)).latest()
    past, item = past.latest(), past.items.lookup(future.items.ids)[future.item]
    user = past.users.lookup(future.users.ids)
    seen = Histories.of(past, np.isin(past.user, user) & exclude_seen).take(user)
    wanted = ~pairs_among(future.user, item, seen.row, seen.item)
    targets = np.bincount(future.user[wanted], minlength=len(user))
    lists = np.full((len(HALF_LIVES_DAYS), len(user), 10), UNKNOWN, dtype=np.int32)
    counts = _decayed_counts(past.item, _days_old(past) / HALF_LIVES_DAYS[-1], len(past.items), len(lists))
    for own, column in zip(lists, counts.T, strict=True):
        first_unseen(np.argsort(-column, kind="stable"), seen.start, seen.item, own)
    row, known = np.broadcast_to(np.arange(len(user))[:, None], lists.shape), wanted & (item != UNKNOWN)
    hits = pairs_among(row.ravel(), lists.ravel(), future.user[known], item[known]).reshape(lists.shape)
    return user == UNKNOWN, np.array([ndcg(own, targets) for own in hits])


@kernel
def first_unseen(order: Array, start: Array, seen: Array, lists: Array) -> None:
    """Fill each row of `lists` with the first items of `order` that are not among the row's `seen`."""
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
