"""Splits that let the future leak in: a model is trained on events later than some that it is tested on.

Papers use them. Nothing that decides what ships does.
"""

import numpy as np

from pipeline.data.log import Array, EventLog
from pipeline.models.dlda.sessions import segment
from pipeline.models.histories import Histories


def last_session_split(log: EventLog, delta_days: float) -> tuple[EventLog, EventLog]:
    """Hold out the last session of each user who has more than one."""
    histories = Histories.of(log)
    session = segment(histories, delta_days)
    first, last = session[histories.start[:-1]], session[histories.start[1:] - 1]
    held = (session == last[histories.row]) & (last > first)[histories.row]
    opens = np.full(len(histories), np.iinfo(np.int64).max)
    np.minimum.at(opens, histories.row[held], histories.time[held])
    return _parted(log, log.time >= opens[log.user])


def random_split(log: EventLog, share: float, seed: int) -> tuple[EventLog, EventLog]:
    """Hold out a random `share` of the events."""
    return _parted(log, np.random.default_rng(seed).permutation(len(log)) < round(share * len(log)))


def _parted(log: EventLog, held: Array) -> tuple[EventLog, EventLog]:
    return log.take(~held), log.take(held)
