"""The log of interactions, from which the live statistics are read.

An interaction is an event that shows interest in an item that its user had no event on in the day before.
"""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import DAY, UNKNOWN, Array
from pipeline.kernels.arrays import grown
from pipeline.kernels.order import grouped
from pipeline.kernels.threads import inlined
from pipeline.ranking.state.timelines import Events, Precedents


def is_interaction(events: Events, precedents: Precedents) -> Array:
    return np.asarray(precedents.is_new & (events.weight > 0) & (events.time - precedents.last_time >= DAY))


class Interactions(NamedTuple):
    """Interactions in the order in which they came, with an index by item."""

    size: Array  # one number
    user: Array
    item: Array
    time: Array
    # Item i's interactions up to the fit are fitted[fitted_start[i]:fitted_start[i + 1]].
    fitted_start: Array
    fitted: Array
    # Later ones are chained, which is slower to walk but can grow.
    last: Array  # per item: its latest interaction since the fit, or UNKNOWN
    previous: Array  # per interaction since the fit: the same item's one before it, or UNKNOWN

    @classmethod
    def of(cls, user: Array, item: Array, time: Array, items: int) -> "Interactions":
        """Index a log's interactions."""
        user, item = (codes.astype(np.int32, copy=False) for codes in (user, item))
        by_item = grouped(item, np.arange(len(item), dtype=np.int32), items)
        return cls(np.array([len(user)]), user, item, time, *by_item, *np.zeros((2, 0), np.int32))

    def with_room(self, items: int, more: int) -> "Interactions":
        size = int(self.size[0]) + more
        return self._replace(
            user=grown(self.user, size),
            item=grown(self.item, size),
            time=grown(self.time, size),
            last=grown(self.last, items, UNKNOWN),
            previous=grown(self.previous, size - len(self.fitted)),
        )


@inlined
def append_interaction(log: Interactions, user: int, item: int, time: int) -> None:
    at = log.size[0]
    log.user[at], log.item[at], log.time[at] = user, item, time
    log.previous[at - len(log.fitted)], log.last[item] = log.last[item], at
    log.size[0] += 1


@inlined
def last_users(log: Interactions, known: int, item: int, users: Array, times: Array) -> int:
    """Fill in who last interacted with `item` and when, and return how many. Ties are all in or all out.

    Only the first `known` interactions are looked at.
    """
    count, at = 0, log.last[item]
    while at != UNKNOWN and count < len(users):
        users[count], times[count] = log.user[at], log.time[at]
        count += at < known
        at = log.previous[at - len(log.fitted)]
    if item < len(log.fitted_start) - 1:
        first, end = log.fitted_start[item], log.fitted_start[item + 1]
        for place in range(end - 1, max(first, end - len(users) + count) - 1, -1):
            earlier = np.uint32(log.fitted[np.uint64(place)])
            users[count], times[count] = log.user[earlier], log.time[earlier]
            count += 1
    if count == len(users):
        while count and times[count - 1] == times[-1]:
            count -= 1
    return count
