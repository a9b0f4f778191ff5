"""Features of the user alone. They lift no item by themselves, but change how the other features count."""

import numpy as np

from pipeline.data.log import DAY, SECOND, Array
from pipeline.kernels.arrays import first_from
from pipeline.kernels.threads import kernel
from pipeline.ranking.candidates.base import Candidates
from pipeline.ranking.features.base import FeatureGroup
from pipeline.ranking.queries import ItemSets, Queries
from pipeline.ranking.state.counts import FIRST_INDEX, USERS
from pipeline.ranking.state.history import History

_COUNTS = np.array([USERS, FIRST_INDEX])
_LONGEST_TENURE_DAYS = 3650


class Habits(FeatureGroup):
    """How active the user is, and what kind of items they choose.

    Features:
        events: The log of the number of the user's events.
        recent_events: The same, within the last sixteenth of the training log's length.
        idle: The log of everyone's interactions since the user's last event, as a share of the log.
        idle_time: The log of the seconds since the user's last event.
        tenure: The log of the days from their first event to their last.
        session_length: The log of the number of events in their last session.
        item_popularity: The mean log popularity of their items.
        item_age: The mean age of their items, as a share of the log.
        sessions_per_item: The mean number of sessions in which they chose each of their items.
    """

    name = "habits"
    is_always_finite = True
    features = (
        "events",
        "recent_events",
        "idle",
        "idle_time",
        "tenure",
        "session_length",
        "item_popularity",
        "item_age",
        "sessions_per_item",
    )

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        history, timelines = queries.history, queries.timelines
        users, first_index = queries.read_counts(_COUNTS, ItemSets(history.own.start, history.own.item))
        clock = self.state.counts.clock, queries.moments.event_index, max(self.state.fitted_interactions, 1)
        _compute(timelines.start, timelines.time, queries.now, history, users, first_index, *clock, out)


@kernel
def _compute(
    start: Array,
    times: Array,
    now: Array,
    history: History,
    users: Array,
    first_index: Array,
    clock: Array,
    index: Array,
    fitted: int,
    out: Array,
) -> None:
    own = history.own
    for query in range(len(now)):
        time, items = times[start[query] : start[query + 1]], range(own.start[query], own.start[query + 1])
        if not len(time):
            continue
        sessions = popularity = age = 0.0
        for at in items:
            sessions += own.sessions[at]
            popularity += np.log((users[at] + 1) / fitted)
            age -= first_index[at] / fitted
        lately = clock[max(0, index[query] - 1 - fitted // 16)]
        values = (
            np.log(len(time)),
            np.log(1 + len(time) - first_from(time, 0, len(time), lately)),
            np.log((1 + index[query] - first_from(clock, 0, index[query], time[-1])) / fitted),
            np.log(1 + max(now[query] - time[-1], 0) / SECOND),
            np.log(min((time[-1] - time[0]) / DAY, _LONGEST_TENURE_DAYS) + 0.1),
            np.log(history.session_length[query]),
            popularity / len(items),
            age / len(items),
            sessions / len(items),
        )
        for feature in range(len(values)):
            for place in range(out.shape[2]):
                out[feature, query, place] = values[feature]
