"""The events that a request is answered from: the state's, the request's own, and its basket."""

from dataclasses import replace

import numpy as np

from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.data.visitors import Visitors
from pipeline.kernels.order import offsets
from pipeline.ranking.earlier import with_earlier
from pipeline.ranking.feedback.event_types import Meaning
from pipeline.ranking.live_state import with_dropped
from pipeline.ranking.state.state import State
from pipeline.ranking.state.timelines import NEVER, Events, Timelines


class OwnEvents:
    """Events that came with a request, and inform only their own users' answers."""

    def __init__(self, log: EventLog | None, visitors: Visitors) -> None:
        self._log, self._visitors, self._logins = log, visitors, visitors.logins
        self._last: tuple[State, Timelines] | None = None

    def timelines(self, state: State, users: list[str]) -> Timelines:
        """Return all of these users' events, with those from before their logins. A repeat counts once."""
        timelines = self._recorded_under(state, users)
        spans = [self._logins.spans(user) for user in users] if self._logins else []
        if not any(spans):
            return timelines
        ids, after, until = zip(*(span for own in spans for span in own), strict=True)
        others = self._recorded_under(state, list(ids))
        others = others.only(
            (others.time > np.take(after, others.row)) & (others.time <= np.take(until, others.row))
        )
        start = others.start[offsets(np.array([len(own) for own in spans]))]
        # The fit never saw these events as the member's.
        fresh = np.ones(len(others.item), bool)
        return timelines.joined(replace(others, user=timelines.user, start=start, fresh=fresh))

    def _recorded_under(self, state: State, users: list[str]) -> Timelines:
        ids = self._visitors.unless_forgotten(users)
        timelines = with_earlier(state, state.timelines(state.users.lookup(ids)), ids)
        timelines, last = with_dropped(state, timelines, ids), self._last
        if self._log is None:
            return timelines
        if not last or last[0] is not state:
            last = self._last = state, state.timelines_of(self._log)
        is_all = users == self._log.users.ids[: len(users) + 1].tolist()
        more = last[1] if is_all else last[1].take(self._log.users.lookup(users))
        return timelines.joined(more) if len(more.item) else timelines


def until(timelines: Timelines, moment: int) -> Timelines:
    """Return the timelines without their events after `moment`.

    What a model stored for a user was learned from all of their training events. So a user who loses one of
    those becomes a new user, whose remaining events are fresh.
    """
    is_later = timelines.time > moment
    if not is_later.any():
        return timelines
    is_new = np.bincount(timelines.row[is_later & ~timelines.fresh], minlength=len(timelines)) > 0
    user = np.where(is_new, UNKNOWN, timelines.user).astype(np.int32)
    return replace(timelines, user=user, fresh=timelines.fresh | is_new[timelines.row]).only(~is_later)


def last_times(timelines: Timelines) -> Array:
    """Return the time of each row's newest event, or NEVER for an empty row."""
    times, has_events = np.full(len(timelines), NEVER), timelines.lengths > 0
    times[has_events] = timelines.time[timelines.start[1:][has_events] - 1]
    return times


def with_basket(timelines: Timelines, items: Array, now: Array) -> Timelines:
    """Add to each row a fresh event for each of the known `items`, at that row's time in `now`."""
    items, rows = items[items != UNKNOWN], len(timelines)
    count, start = rows * len(items), np.arange(rows + 1) * len(items)
    events = Events(
        item=np.tile(items, rows),
        time=now.repeat(len(items)),
        rating=np.full(count, np.nan),
        weight=np.ones(count, np.float32),
        seen=np.ones(count, bool),
        meaning=np.full(count, Meaning.CART, np.int8),
        details=np.zeros(count, np.uint32),
    )
    return timelines.joined(Timelines.of_events(timelines.user, start, events, np.ones(count, bool)))
