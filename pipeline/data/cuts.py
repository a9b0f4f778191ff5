"""Rolling cuts in time."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pipeline.data.log import EventLog


class Cut(NamedTuple):
    """Train on the events up to `time`, and test on those after it, up to `until`."""

    time: int
    until: int

    def split(self, log: EventLog) -> tuple[EventLog, EventLog]:
        return log.until(self.time), log.between(self.time, self.until)


def rolling_cuts(log: EventLog, count: int, window: float) -> list[Cut]:
    """The last `count` windows, each with about `window` of the events.

    A cut never parts events that share a timestamp, so a log with few distinct times gets fewer cuts.
    """
    end = int(log.time[-1])
    before_end = int(np.searchsorted(log.time, end))
    if before_end == 0:
        return []
    kept = (round(len(log) * (1 - window * back)) for back in range(1, count + 1))
    times = {int(log.time[min(max(rows, 1), before_end) - 1]) for rows in kept}
    return [Cut(*bounds) for bounds in pairwise([*sorted(times), end])]
