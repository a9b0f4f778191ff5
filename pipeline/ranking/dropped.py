"""What remains of the live events that a state has dropped: who has had which item."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline.data.ids import without_float
from pipeline.data.log import UNKNOWN, Array, Vocabulary
from pipeline.kernels.order import offsets
from pipeline.models.histories import spans
from pipeline.ranking.state.ids import Ids
from pipeline.ranking.state.state import State
from pipeline.ranking.state.timelines import Events, Timelines

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # It spreads small numbers over all 64 bits.


class Dropped(NamedTuple):
    """For each user and item, the newest target event and the newest negative one.

    Users are known by hashes of their ids, so the table needs no index in memory and can stay on disk.
    """

    user: Array  # in rising order
    events: Events  # with codes of `items`
    items: Array  # ids

    @classmethod
    def empty(cls, like: Events) -> "Dropped":
        return cls(np.zeros(0, np.uint64), like.take(np.zeros(0, int)), np.zeros(0, object))

    def plus(self, state: State, user: Array, events: Events) -> "Dropped":
        """Return a table that also has those of these events that bar an item. Codes are the state's."""
        user, events, items = user[events.seen], events.take(events.seen), Ids(Vocabulary(self.items))
        used, user = np.unique(user, return_inverse=True)
        user = np.concatenate([self.user, _hashes(state.users.ids[used])[user]])
        events = events._replace(item=recoded(events.item, state.items, items))
        events = Events(*map(np.concatenate, zip(self.events, events, strict=True)))
        key = user + (2 * events.item.astype(np.uint64) + (events.weight > 0)) * _GOLDEN_RATIO
        rows = np.argsort(events.time, kind="stable")  # An event may have come late.
        rows = rows[~pd.Index(key[rows]).duplicated(keep="last")]
        rows = rows[np.argsort(user[rows], kind="stable")]
        return Dropped(user[rows], events.take(rows), items.ids)

    def joined_to(self, timelines: Timelines, users: Sequence[str], items: Vocabulary) -> Timelines:
        """Return these users' timelines with their dropped events on those `items` that the state knows."""
        hashes = _hashes(users)
        first = self.user.searchsorted(hashes)
        if not (lengths := self.user.searchsorted(hashes, "right") - first).any():
            return timelines
        events = self.events.take(spans(first, lengths))
        events = events._replace(item=items.lookup(self.items[events.item]))
        own = Timelines.of_events(timelines.user, offsets(lengths), events, np.ones(len(events.item), bool))
        return timelines.joined(own.only(events.item != UNKNOWN))

    def users_of(self, item: str, users: Array, only_targets: bool) -> Array:
        """Return the places among these ids of the users who have a dropped event on the item."""
        rows = np.flatnonzero(np.isin(self.events.item, np.flatnonzero(self.items == item)))
        rows = rows[self.events.weight[rows] > 0] if only_targets else rows
        return np.flatnonzero(np.isin(_hashes(users), self.user[rows])) if len(rows) else rows


def recoded(codes: Array, source: Vocabulary, target: Ids) -> Array:
    """Return the codes that these ids of `source` have in `target`, which new ones join."""
    used, places = np.unique(codes, return_inverse=True)
    return target.encode_rows(source.ids[used], places)


def _hashes(users: Sequence[str] | Array) -> Array:
    ids = (without_float(user).encode(errors="replace") for user in users)
    return np.frombuffer(b"".join(blake2b(each, digest_size=8).digest() for each in ids), "<u8")
