"""Rolling cuts in time."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pipeline.data.log import Array, EventLog


class Cut(NamedTuple):
    """Train on the events up to `time`, and test on those after it, up to `until`."""

    time: int
    until: int

    def split(self, log: EventLog) -> tuple[EventLog, EventLog]:
        return log.until(self.time), log.between(self.time, self.until)


def rolling_cuts(log: EventLog, count: int, window: float, counted: Array | None = None) -> list[Cut]:
    """Return the last `count` windows, each with about `window` of the events, or of the `counted` times.

    A cut never parts events that share a timestamp, so a log with few distinct times gets fewer cuts.
    """
    time = log.time if counted is None else counted
    before_end = int(np.searchsorted(time, time[-1]))
    if before_end == 0:
        return []
    kept = (round(len(time) * (1 - window * back)) for back in range(1, count + 1))
    times = {int(time[min(max(rows, 1), before_end) - 1]) for rows in kept}
    return [Cut(*bounds) for bounds in pairwise([*sorted(times), int(log.time[-1])])]
