"""Trending items: those that the most different users have chosen in the last days.

The decayed counts that rank a newcomer's list follow the last few clicks, which predicts the next click well.
A list that is headed "Trending" must be steadier than that, and no one visitor's to decide.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline.data.log import DAY, Array
from pipeline.ranking.component import Statistic

FEWEST_USERS = 3  # of an item in the window, for it to be trending
_FEWEST_INTERACTIONS = 200  # A window that holds fewer reaches further back.
_HALVINGS = 1.0  # of a user's vote, from the window's end to its start
_HALVINGS_IN_LOG = 16  # the same over the whole log, for the items that only fill a list
# The window ends when so many users were last seen, so that one user's wrong clock cannot move it.
_WITNESSES, _LATEST = 5, 2000
_COUNTS_PER_WINDOW = 200  # It is counted again whenever this share of it is new.
_KEPT = 16


class Trend(NamedTuple):
    """Items that joined since it was counted are missing from the end of its arrays."""

    score: Array  # above 0 for a trending item, below 0 for any other with users, and else minus infinity
    users: Array  # the different users of each item in the window
    key: tuple[int | None, ...]  # tells it from the context's other trends

    def leaders(self, most: int) -> Array:
        """Return the trending items, or the first so many."""
        items = np.flatnonzero(self.score > 0)
        return items[np.argsort(-self.score[items], kind="stable")[:most]]


class TrendingCounts(Statistic):
    """Counts the interactions that were admitted for all users, so a crawler is held to a reader's share."""

    name = "trending"

    def trend(self, days: float, at: int | None = None) -> Trend:
        """Return the trend over so many days, which end at the time `at` if the events go on past it."""
        span, interactions, fitted = int(days * DAY), self.state.interactions, self.state.fitted_interactions
        # Counting at fixed sizes, and not on demand, gives every process the same lists.
        size = int(interactions.size[0])
        size -= (size - fitted) % self._step(span)
        return self._counted(size, span, None if at is None or at >= self.state.now else at)

    @cached_property
    def _counted(self) -> Callable[[int, int, int | None], Trend]:
        return lru_cache(_KEPT)(self._count)

    def _step(self, span: int) -> int:
        """Return after how many interactions a window is counted again."""
        time = self.state.interactions.time[: self.state.fitted_interactions]
        end = len(time) * 99 // 100  # A log's last times may be strays.
        return 1 + (end - int(time.searchsorted(time[end] - span))) // _COUNTS_PER_WINDOW

    def _count(self, size: int, span: int, at: int | None) -> Trend:
        log = self.state.interactions
        user, item, time = log.user[:size], log.item[:size], log.time[:size]
        if at is not None:
            user, item, time = (column[time <= at] for column in (user, item, time))
        if not len(item):
            return Trend(np.zeros(0, np.float32), np.zeros(0, np.int64), (size, span, at))
        is_inside = time > (_end(user, time) if at is None else at) - span
        is_inside[-_FEWEST_INTERACTIONS:] = True
        newest_first = np.flatnonzero(is_inside)[::-1]

        items = int(item.max()) + 1
        pair = user[newest_first].astype(np.int64) * items + item[newest_first]
        age = np.flatnonzero(~pd.Index(pair).duplicated())
        voted = item[newest_first[age]]
        users = np.bincount(voted, minlength=items)
        votes = np.bincount(voted, np.exp2(-_HALVINGS * age / len(pair)), items)

        lasting = np.bincount(item, np.exp2(np.linspace(-_HALVINGS_IN_LOG, 0, len(item))), items)
        with np.errstate(divide="ignore"):
            filling = np.log(lasting / lasting.max()) - 1
        return Trend(
            np.where(users >= FEWEST_USERS, votes, filling).astype(np.float32), users, (size, span, at)
        )


def _end(user: Array, time: Array) -> int:
    """Return the time since which a few different users have been active."""
    last_seen = np.sort(pd.Series(time[-_LATEST:]).groupby(user[-_LATEST:]).max().to_numpy())
    return int(last_seen[-_WITNESSES:][0])
