"""Gathers the impressions of users who have had several ids, as a member has after a login."""

from collections.abc import Sequence

import numpy as np

from pipeline.data.log import Array
from pipeline.data.logins import Span
from pipeline.ranking.state.state import State
from pipeline.ranking.state.timelines import Store, TimelineStore


def joined_impressions(state: State, spans: Sequence[Sequence[Span]]) -> tuple[Store, Store, Array]:
    """Return stores of the impressions and of the looks in each user's spans, and the users' codes there."""
    users = np.arange(len(spans), dtype=np.int32)
    owner = users.repeat([len(own) for own in spans])
    ids, after, until = zip(*(span for own in spans for span in own), strict=True)
    codes = state.users.lookup(list(ids))

    def joined(source: TimelineStore) -> Store:
        found = source.timelines(codes, np.array(until) + 1)
        rows = np.flatnonzero(found.time > np.take(after, found.row))
        rows = rows[np.argsort(found.time[rows], kind="stable")]
        store = TimelineStore(found.events_as_tuple)
        store.append(owner[found.row[rows]], found.events_as_tuple.take(rows))
        return store.arrays

    return joined(state.impressions.store), joined(state.impressions.looks), users
