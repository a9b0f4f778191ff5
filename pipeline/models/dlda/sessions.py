"""Cutting each user's history into sessions."""

from typing import Literal

import numpy as np

from pipeline.data.log import DAY, Array
from pipeline.kernels.threads import kernel, subroutine
from pipeline.models.histories import Histories

Method = Literal["dynamic", "fixed", "single"]

# Clustering ends in a few rounds, except for a bot whose evenly spaced events let centres creep.
_MOST_ROUNDS = 100


def segment(histories: Histories, delta_days: float, method: Method = "dynamic") -> Array:
    """Return each event's session. Sessions are numbered from 0 by row and then by time.

    Fresh events do not take part in dynamic clustering: they join its result by the online rule.
    """
    delta = max(1.0, delta_days * DAY)
    if method == "dynamic":
        return _cluster_rows(histories.start, histories.time, histories.fresh, delta)
    row, window = histories.row, histories.time // delta if method == "fixed" else histories.row
    opens = np.zeros(len(row), dtype=bool)
    opens[1:] = (row[1:] != row[:-1]) | (window[1:] != window[:-1])
    return np.cumsum(opens, dtype=np.int32)


@kernel
def _cluster_rows(start: Array, time: Array, fresh: Array, delta: float) -> Array:
    session, earlier = np.empty(len(time), np.int32), 0
    trained, within = np.empty(len(time)), np.empty(len(time), np.int64)
    centre, size = np.empty(len(time)), np.empty(len(time))
    for row in range(len(start) - 1):
        first, last, count = start[row], start[row + 1], 0
        for event in range(first, last):
            if not fresh[event]:
                trained[count] = time[event] - time[first]
                count += 1
        _cluster(trained[:count], delta, within, centre, size)
        own = session[first:last]
        sessions = _join_online(time[first:last], fresh[first:last], within, delta, centre, size, own)
        for event in range(first, last):
            session[event] += earlier
        earlier += sessions
    return session


@subroutine
def _by_density(time: Array, delta: float) -> Array:
    """Return the events by falling density, the earliest first among equals. It is a counting sort."""
    sparsity, order = np.empty(len(time), np.int64), np.empty(len(time), np.int64)
    place, low, high = np.zeros(len(time) + 1, np.int64), 0, 0
    for event in range(len(time)):
        while time[event] - time[low] >= delta:
            low += 1
        while high < len(time) and time[high] - time[event] < delta:
            high += 1
        sparsity[event] = len(time) - (high - low)
        place[sparsity[event] + 1] += 1
    for at in range(len(time)):
        place[at + 1] += place[at]
    for event in range(len(time)):
        order[place[sparsity[event]]] = event
        place[sparsity[event]] += 1
    return order


@subroutine
def _cluster(time: Array, delta: float, session: Array, centre: Array, size: Array) -> None:
    """Run the paper's Algorithm 1 for one user, in time linear in the events for each round."""
    free, covered, seed = -1, -2, -3
    for event in range(len(time)):
        session[event] = free
    for event in _by_density(time, delta):
        if session[event] == free:
            for step in (-1, 1):
                near = event + step
                while 0 <= near < len(time) and abs(time[near] - time[event]) < delta:
                    session[near] = covered
                    near += step
            session[event] = seed
    count = 0
    for event in range(len(time)):
        if session[event] == seed:
            centre[count] = time[event]
            count += 1
    for _ in range(_MOST_ROUNDS):
        moved = False
        nearest = 0
        for event in range(len(time)):
            while nearest + 1 < count and centre[nearest + 1] - time[event] < time[event] - centre[nearest]:
                nearest += 1
            moved |= session[event] != nearest
            session[event] = nearest
        count = 0
        for event in range(len(time)):
            if event == 0 or session[event] != session[event - 1]:
                centre[count] = size[count] = 0
                count += 1
            centre[count - 1] += time[event]
            size[count - 1] += 1
        for at in range(count):
            centre[at] /= size[at]
        merged = _merge_close(centre, size, count, delta)
        if merged == count and not moved:
            break
        count = merged


@subroutine
def _merge_close(centre: Array, size: Array, count: int, delta: float) -> int:
    """Merge centres less than δ apart, the closest first, and return how many are left.

    A merge only widens the gaps beside it, so taking any gap that is smaller than its two neighbours
    ends the same way as always taking the smallest of all.
    """
    kept = waiting = 0
    while waiting < count:
        centre[kept], size[kept] = centre[waiting], size[waiting]
        kept += 1
        waiting += 1
        if kept < 2:
            continue
        left, right = kept - 2, kept - 1
        gap = centre[right] - centre[left]
        if gap < delta and (waiting == count or gap <= centre[waiting] - centre[right]):
            both = size[left] + size[right]
            waiting -= 1
            centre[waiting] = (centre[left] * size[left] + centre[right] * size[right]) / both
            size[waiting] = both
            kept -= 2
            if kept:
                kept -= 1
                waiting -= 1
                centre[waiting], size[waiting] = centre[kept], size[kept]
    return kept


@subroutine
def _join_online(
    time: Array, fresh: Array, clustered: Array, delta: float, total: Array, size: Array, session: Array
) -> int:
    """Fill in one user's `session`, and return how many there are. `clustered` holds the trained events'.

    A fresh event joins the nearest session if its centre is less than δ away, or else opens one.
    """
    count = trained = 0
    for event in range(len(time)):
        total[event] = size[event] = 0
    for event in range(len(time)):
        if not fresh[event]:
            count += trained == 0 or clustered[trained] != clustered[trained - 1]
            trained += 1
            session[event] = count - 1
            total[count - 1] += time[event] - time[0]
            size[count - 1] += 1
    old, near = count, 0
    for event in range(len(time)):
        if fresh[event]:
            # Events come in order of time, so the nearest is a trained session beside it or the last opened.
            moment = time[event] - time[0]
            while near + 1 < old and total[near + 1] / size[near + 1] <= moment:
                near += 1
            nearest, distance = count, delta
            for candidate in (near, near + 1, count - 1):
                if 0 <= candidate < count and abs(total[candidate] / size[candidate] - moment) < distance:
                    nearest, distance = candidate, abs(total[candidate] / size[candidate] - moment)
            session[event] = nearest
            total[nearest] += moment
            size[nearest] += 1
            count = max(count, nearest + 1)
    if count > old:
        # A session opened late may lie early, so merge the two runs by their centres.
        number, one, other = np.empty(count, np.int32), 0, old
        for place in range(count):
            if other == count or (one < old and total[one] / size[one] <= total[other] / size[other]):
                number[one], one = place, one + 1
            else:
                number[other], other = place, other + 1
        for event in range(len(time)):
            session[event] = number[session[event]]
    return count
