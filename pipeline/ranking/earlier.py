"""Brings in what users did before the window that a model was fitted on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.data.log import Array, EventLog
from pipeline.kernels.order import grouped
from pipeline.kernels.threads import blocks
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.state.state import State
from pipeline.ranking.state.timelines import Timelines

_USERS_AT_ONCE = 2000


def with_earlier(state: State, timelines: Timelines, users: Sequence[str]) -> Timelines:
    """Return the timelines of these users with their earlier events. Those are not `fresh`."""
    if state.log.earlier is None or not len(log := state.log.earlier.of_users(users, state.items)):
        return timelines
    earlier = state.timelines_of(log)
    return timelines.joined(replace(earlier, fresh=~earlier.fresh))


def past_of(past: EventLog, log: EventLog, feedback: Feedback) -> tuple[Array, Array]:
    """Return what `past` and its earlier events say of a later `log`.

    That is each user's number of events that show interest, and for each event whether its user has seen its
    item.
    """
    user, item = past.users.lookup(log.users.ids), past.items.lookup(log.items.ids)
    interest = np.bincount(past.user, feedback.weight(past) > 0).astype(np.int64)
    interest = np.append(interest, 0)[user]  # UNKNOWN is the last.
    is_seen = feedback.has_seen(past, user[log.user], item[log.item])
    if past.earlier is None:
        return interest, is_seen
    start, by_user = grouped(log.user, np.arange(len(log)), len(log.users))
    for users in blocks(len(log.users), _USERS_AT_ONCE):
        own = past.earlier.of_users(log.users.ids[users].tolist(), log.items)
        rows = by_user[start[users.start] : start[users.stop]]
        interest[users] += np.bincount(own.user[feedback.weight(own) > 0], minlength=len(own.users))
        is_seen[rows] |= feedback.has_seen(own, log.user[rows] - users.start, log.item[rows])
    return interest, is_seen
