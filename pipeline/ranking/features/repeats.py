"""Features of the user's own past with a candidate."""

from collections.abc import Sequence

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.threads import kernel
from pipeline.ranking.candidates.base import Candidates
from pipeline.ranking.features.base import FeatureGroup, Listed
from pipeline.ranking.queries import Queries
from pipeline.ranking.state.history import SESSION_DECAY, History

_PRIOR = {"is_own": 1.0, "recency": 1.0, "negatives": -2.0}
_MOST_NEGATIVES = 3


class Repeats(FeatureGroup):
    """How often and how lately the user interacted with the item, and how often its users come back to it.

    Features:
        is_own: Whether the user has shown interest in it.
        sessions: The log of the number of the user's sessions with it.
        frequency: The share of the user's sessions with it, the recent ones counting more.
        recency: The log of the number of those sessions, each fading with its age.
        last_time: A value that falls with the time since the last of them.
        due: The log of that time over the user's usual gap for the item.
        weight: The weight of the user's strongest event on it.
        negatives: The number of the user's events that speak against it, up to three.
        repeat_rate: The log of the share of its users who came back to it.
    """

    name = "repeats"
    is_always_finite = True
    features = (
        "is_own",
        "sessions",
        "frequency",
        "recency",
        "last_time",
        "due",
        "weight",
        "negatives",
        "repeat_rate",
    )
    item_features = ("repeat_rate",)
    priors = {"later": _PRIOR, "next": _PRIOR}
    absent_at_zero = True

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        counts = candidates.counts
        _compute(queries.history, candidates.item, queries.slots, out)
        np.log(0.1 + counts.returned / (counts.users + 5), out=out[-1])

    def explain(self, listed: Listed) -> Sequence[str | None]:
        return ["chosen before" if is_own else None for is_own in listed.values["repeats.is_own"]]


@kernel
def _compute(history: History, items: Array, slots: Array, out: Array) -> None:
    is_own, log_sessions, frequency, recency, last_time, due, weight, negatives = range(8)
    own = history.own
    for query in range(len(items)):
        all_sessions = (1 - SESSION_DECAY ** history.sessions[query]) / (1 - SESSION_DECAY)
        for at in range(own.start[query], own.start[query + 1]):
            slots[own.item[at]] = at
        for place, item in enumerate(items[query]):
            at = UNKNOWN if item == UNKNOWN else slots[item]
            if at == UNKNOWN:
                continue
            sessions, last, first = own.sessions[at], own.last_age[at], own.first_age[at]
            out[negatives, query, place] = min(own.negatives[at], _MOST_NEGATIVES)
            if sessions:
                out[is_own, query, place] = 1
                out[log_sessions, query, place] = np.log(1 + sessions)
                out[frequency, query, place] = own.frequency[at] / all_sessions
                out[recency, query, place] = np.log(1 + own.recency[at])
                out[last_time, query, place] = max(0.1, 21 - np.log(60 + last)) / 5
                out[due, query, place] = np.log(1 + last * (sessions - 1) / (first - last + 60))
                out[weight, query, place] = own.weight[at]
        for at in range(own.start[query], own.start[query + 1]):
            slots[own.item[at]] = UNKNOWN
