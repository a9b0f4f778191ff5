"""Measures a log by what its users did, and not by what they were shown.

Impressions may begin lately and outnumber all other events. Windows that counted them would hold hardly
anything to learn from or to test on.
"""

import numpy as np

from pipeline.data.cuts import Cut, rolling_cuts
from pipeline.data.log import Array, EventLog
from pipeline.ranking.feedback import weight_by_name


def activity_times(log: EventLog) -> Array:
    """Return the times of the events that are not named like impressions, or of all if there is no other."""
    if log.event is None:
        return log.time
    is_active = np.array([weight_by_name(name) != 0 for name in log.event.vocabulary.ids], bool)
    times = log.time if is_active.all() else log.time[is_active[log.event.codes]]
    return times if len(times) else log.time


def activity_cuts(log: EventLog, count: int, window: float) -> list[Cut]:
    """Return the last `count` windows, each with about `window` of the events other than impressions."""
    return rolling_cuts(log, count, window, activity_times(log))
