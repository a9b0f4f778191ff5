"""Counts the users whom items have in common, from the fitted interactions and the live ones."""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.threads import kernel, subroutine
from pipeline.ranking.state.interactions import Interactions


class SharedUsers(NamedTuple):
    """A user counts once for an item, however often they came back to it."""

    both: Array  # items × sources
    of_items: Array
    of_sources: Array
    source_weights: Array  # per source: the sum of its users' weights


@kernel
def shared_users(log: Interactions, items: Array, sources: Array, user_weights: Array) -> SharedUsers:
    """Count the users of each of `items`, of each of `sources`, and of each pair of them."""
    both, of_items = np.zeros((len(items), len(sources))), np.zeros(len(items))
    of_sources, source_weights = np.zeros(len(sources)), np.zeros(len(sources))
    mark = np.zeros(len(user_weights), np.int32)
    listed = [_mark_users(log, items[row], mark, -1 - row) for row in range(len(items))]
    for column, source in enumerate(sources):
        for user in _mark_users(log, source, mark, 1 + column):
            of_sources[column] += 1
            source_weights[column] += user_weights[user]
        for row, users in enumerate(listed):
            count = 0
            for user in users:
                count += mark[user] == 1 + column
            both[row, column], of_items[row] = count, len(users)
    return SharedUsers(both, of_items, of_sources, source_weights)


@subroutine
def _mark_users(log: Interactions, item: int, mark: Array, value: int) -> list[int]:
    """Return the item's different users, and set their `mark` to a `value` that nobody has yet."""
    places = []
    if 0 <= item < len(log.fitted_start) - 1:
        for place in range(log.fitted_start[item], log.fitted_start[item + 1]):
            places.append(log.fitted[place])
    at = log.last[item] if 0 <= item < len(log.last) else UNKNOWN
    while at != UNKNOWN:
        places.append(np.int32(at))
        at = log.previous[at - len(log.fitted)]
    users = []
    for at in places:
        if mark[log.user[at]] != value:
            mark[log.user[at]] = value
            users.append(log.user[at])
    return users
