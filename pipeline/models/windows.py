"""Earlier windows of a training log, on which a model rehearses predicting the future."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.models.histories import Histories, offsets

_ROW = np.int64(1 << 32)  # row × _ROW + item names a pair


def present(log: EventLog) -> int:
    """The log's "now". The last thousandth is passed over, so that stray rows far ahead cannot move it."""
    return int(log.time[max(0, len(log) - 2 - len(log) // 1000)])


@dataclass(frozen=True, eq=False)
class Window:
    """A past, and what some users had next. Row r's items are wanted[start[r]:start[r + 1]]."""

    past: EventLog
    histories: Histories  # empty for a user who is new in the window
    start: Array
    wanted: Array  # positions in past.items
    totals: Array  # per row: how many items the user had next, those that the past lacks included

    def ndcg(self, lists: Array) -> Array:
        """Each row's NDCG, given rows × n items."""
        hit = _among(np.arange(len(lists))[:, None] * _ROW + lists, self._wanted_pairs)
        return np.asarray(hit @ _discounts(lists.shape[1]) / self.ideal(lists.shape[1]))

    @cached_property
    def _wanted_pairs(self) -> Array:
        return np.sort(np.repeat(np.arange(len(self.totals)), np.diff(self.start)) * _ROW + self.wanted)

    def ideal(self, n: int) -> Array:
        """Each row's DCG for a perfect list of `n`."""
        return np.asarray(np.cumsum(_discounts(n))[np.minimum(self.totals, n) - 1])


def _among(values: Array, ordered: Array) -> Array:
    """Like np.isin, which would sort `ordered` again at every call."""
    return np.asarray(np.searchsorted(ordered, values) < np.searchsorted(ordered, values, side="right"))


def _discounts(n: int) -> Array:
    return np.asarray(1 / np.log2(np.arange(n) + 2))


def window(
    log: EventLog, first: float, last: float, exclude_seen: bool, most_users: int, newcomers: bool = True
) -> Window | None:
    """The events between two shares of the log, or None if no user there can be served from the past.

    Events with one timestamp stay on one side of each bound.
    """
    cut, end = (int(log.time[max(0, round(share * len(log)) - 1)]) for share in (first, last))
    if cut == end:
        cut -= 1
    past, future = log.until(cut), log.between(cut, end)
    if not len(past):
        return None
    user = past.users.lookup(future.users.ids)
    pairs = np.sort(future.user * _ROW + future.item)
    row, own_item = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], _ROW)
    item = past.items.lookup(future.items.ids)[own_item]
    everyone = Histories.of(past)
    if exclude_seen:
        theirs = everyone.take(user)
        unseen = ~_among(row * _ROW + item, np.sort(theirs.row * _ROW + theirs.item))
        row, item = row[unseen], item[unseen]
    totals = np.bincount(row, minlength=len(user))
    reachable = (item != UNKNOWN) & (newcomers | (user[row] != UNKNOWN))
    row, item = row[reachable], item[reachable]
    rows = np.flatnonzero(np.bincount(row))
    if not len(rows):
        return None
    if len(rows) > most_users:
        # By a hash of the id, so that a small change to the log keeps the same users.
        rows = np.sort(rows[np.argsort(pd.util.hash_array(future.users.ids[rows]))[:most_users]])
    start = offsets(np.bincount(row)[rows])
    return Window(past, everyone.take(user[rows]), start, item[np.isin(row, rows)], totals[rows])


def last_windows(
    log: EventLog, count: int, share: float, exclude_seen: bool, most_users: int
) -> Iterator[Window]:
    """Up to `count` windows that each hold `share` of the events, the newest first."""
    for back in range(count):
        if found := window(log, 1 - (back + 1) * share, 1 - back * share, exclude_seen, most_users):
            yield found
