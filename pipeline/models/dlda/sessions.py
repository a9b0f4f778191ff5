"""Cutting each user's history into sessions."""

from typing import Literal

import numpy as np

from pipeline.data.log import DAY, Array
from pipeline.models.histories import Histories
from pipeline.models.threads import kernel

Method = Literal["dynamic", "fixed", "single"]

# Clustering ends in a few rounds, except for a bot whose evenly spaced events let centres creep.
_MOST_ROUNDS = 100


def segment(histories: Histories, delta_days: float, method: Method = "dynamic") -> Array:
    """Each event's session. Sessions are numbered from 0 by row and then by time.

    Fresh events do not take part in dynamic clustering: they join its result by the online rule.
    """
    delta = max(1.0, delta_days * DAY)
    if method == "dynamic":
        within: Array = np.empty(len(histories.time), dtype=np.int64)
        _cluster_rows(histories.start, histories.time, histories.fresh, delta, within)
    else:
        within = histories.time // delta if method == "fixed" else histories.row
    order = np.lexsort((within, histories.row)) if histories.changed.any() else slice(None)
    row, within = histories.row[order], within[order]
    opens = np.zeros(len(row), dtype=bool)
    opens[1:] = (row[1:] != row[:-1]) | (within[1:] != within[:-1])
    session = np.empty(len(row), dtype=np.int32)
    session[order] = np.cumsum(opens)
    return session


def _cluster_rows(start: Array, time: Array, fresh: Array, delta: float, session: Array) -> None:
    since_first = (time - np.repeat(time[start[:-1].clip(max=len(time) - 1)], np.diff(start))).astype(float)
    trained = ~fresh
    trained_start = np.concatenate([[0], np.cumsum(trained)])[start]
    times = since_first[trained]
    density = _densities(trained_start, times, delta)
    row = np.repeat(np.arange(len(start) - 1), np.diff(trained_start))
    by_density = np.argsort((row << 32) - density, kind="stable")
    session[trained] = _cluster(trained_start, times, by_density, delta)
    if fresh.any():
        _join_online(start, since_first, fresh, delta, session)


@kernel
def _densities(start: Array, time: Array, delta: float) -> Array:
    density = np.empty(len(time), np.int64)
    for row in range(len(start) - 1):
        low = high = start[row]
        for event in range(start[row], start[row + 1]):
            while time[event] - time[low] >= delta:
                low += 1
            while high < start[row + 1] and time[high] - time[event] < delta:
                high += 1
            density[event] = high - low
    return density


@kernel
def _cluster(start: Array, time: Array, by_density: Array, delta: float) -> Array:
    """The paper's Algorithm 1, in time linear in the events for each round."""
    session = np.empty(len(time), np.int64)
    centre, size = np.empty(len(time)), np.empty(len(time))
    free, covered, seed = -1, -2, -3
    for row in range(len(start) - 1):
        first, last = start[row], start[row + 1]
        for event in range(first, last):
            session[event] = free
        for place in range(first, last):
            event = by_density[place]
            if session[event] == free:
                for step in (-1, 1):
                    near = event + step
                    while first <= near < last and abs(time[near] - time[event]) < delta:
                        session[near] = covered
                        near += step
                session[event] = seed
        count = 0
        for event in range(first, last):
            if session[event] == seed:
                centre[count] = time[event]
                count += 1
        for _ in range(_MOST_ROUNDS):
            moved = False
            nearest = 0
            for event in range(first, last):
                while (
                    nearest + 1 < count and centre[nearest + 1] - time[event] < time[event] - centre[nearest]
                ):
                    nearest += 1
                moved |= session[event] != nearest
                session[event] = nearest
            count = 0
            for event in range(first, last):
                if event == first or session[event] != session[event - 1]:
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
    return session


@kernel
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


@kernel
def _join_online(start: Array, time: Array, fresh: Array, delta: float, session: Array) -> None:
    """A fresh event joins the nearest session if its centre is less than δ away, or else opens one."""
    total, size = np.zeros(len(time)), np.zeros(len(time))
    for row in range(len(start) - 1):
        first, last = start[row], start[row + 1]
        end = first
        for event in range(first, last):
            if not fresh[event]:
                session[event] += first
                total[session[event]] += time[event]
                size[session[event]] += 1
                end = max(end, session[event] + 1)
        for event in range(first, last):
            if fresh[event]:
                nearest, distance = end, delta
                for candidate in range(first, end):
                    away = abs(total[candidate] / size[candidate] - time[event])
                    if away < distance:
                        nearest, distance = candidate, away
                session[event] = nearest
                total[nearest] += time[event]
                size[nearest] += 1
                end = max(end, nearest + 1)
        # A session opened late may lie early, so name each by its centre.
        for event in range(first, last):
            session[event] = round(total[session[event]] / size[session[event]])
