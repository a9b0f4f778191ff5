"""Users' profiles, read off fitted topics."""

import numpy as np

from pipeline.data.log import Array
from pipeline.kernels.simd import LANES, add, in_lanes, load, multiply, spread, store, total
from pipeline.kernels.threads import blocks, kernel, run_jobs, subroutine
from pipeline.models.histories import Histories

_ROUNDS = 6
_ROWS_PER_JOB = 512


class Blender:
    """Computes one chain's part of a profile: a weighted sum of the sessions' topic mixes (Eq. 3 to 5).

    A mix depends only on its own session and on `emission`, P(item | topic), and involves no draw. So
    fresh events change the mixes of the sessions that they join, and no others.
    """

    def __init__(self, emission: Array, alpha: float, decay: bool) -> None:
        self._topics, self._alpha, self._decay = emission.shape[1], float(alpha), decay
        self._emission = in_lanes(emission)

    def profiles(self, histories: Histories, session: Array, count: Array, threads: int = 1) -> Array:
        """Return rows × topics, from each event's `session` and `count` of words. Each row sums to 1."""

        def blend(rows: slice) -> Array:
            events = histories.start[rows.start : rows.stop + 1], session, histories.item, count
            return _blend(*events, self._emission, self._topics, self._alpha, self._decay)

        jobs = blocks(len(histories), _ROWS_PER_JOB)
        return blend(jobs[0]) if len(jobs) == 1 else np.vstack(run_jobs(blend, jobs, threads))


@kernel
def _blend(
    start: Array,
    session: Array,
    item: Array,
    count: Array,
    emission: Array,
    topics: int,
    alpha: float,
    decay: bool,
) -> Array:
    """Sum each row's topic mixes, where session n of a user's T weighs exp(-(T - n) / T)."""
    width = emission.shape[1]
    profiles = np.zeros((len(start) - 1, topics), dtype=np.float32)
    mix, responsibility = np.empty(width, np.float32), np.empty(width, np.float32)
    for row in range(len(profiles)):
        if start[row] == start[row + 1]:
            continue
        bounds, events = _by_session(session, start[row], start[row + 1])
        sessions, weights = len(bounds) - 1, 0.0
        for number in range(sessions):
            tokens = 0
            for entry in range(bounds[number], bounds[number + 1]):
                tokens += count[events[entry]]
            for at in range(0, width, LANES):
                store(mix, at, spread(1))
            for _ in range(_ROUNDS if tokens > 1 else 1):  # One round is exact for a lone word.
                for at in range(0, width, LANES):
                    store(responsibility, at, spread(0))
                for entry in range(bounds[number], bounds[number + 1]):
                    word, sums = item[events[entry]] * width, spread(0)
                    for at in range(0, width, LANES):
                        sums = add(sums, multiply(load(mix, at), load(emission, word + at)))
                    scale = spread(np.float32(count[events[entry]]) / total(sums))
                    for at in range(0, width, LANES):
                        store(
                            responsibility,
                            at,
                            add(load(responsibility, at), multiply(scale, load(emission, word + at))),
                        )
                for at in range(0, width, LANES):
                    store(mix, at, add(multiply(load(mix, at), load(responsibility, at)), spread(alpha)))
            weight = np.exp((number + 1 - sessions) / sessions) if decay else 1.0
            weights += weight
            share = np.float32(weight / (tokens + topics * alpha))
            for k in range(topics):
                profiles[row, k] += share * mix[k]
        for k in range(topics):
            profiles[row, k] /= np.float32(weights)
    return profiles


@subroutine
def _by_session(session: Array, first: int, last: int) -> tuple[Array, Array]:
    """Group events by session. A row's n-th session holds events[bounds[n]:bounds[n + 1]]."""
    low = high = session[first]
    for event in range(first, last):
        low, high = min(low, session[event]), max(high, session[event])
    place, events = np.zeros(high - low + 3, np.int64), np.empty(last - first, np.uint32)
    for event in range(first, last):
        place[session[event] - low + 2] += 1
    for at in range(1, len(place)):
        place[at] += place[at - 1]
    for event in range(first, last):
        events[place[session[event] - low + 1]] = event
        place[session[event] - low + 1] += 1
    return place[:-1], events
