"""The ratings that a solver learns from: one for each pair, with mean 0 and variance 1."""

from dataclasses import dataclass, replace

import numpy as np

from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.models.histories import Histories
from pipeline.models.popularity import present
from pipeline.models.temporalmf.rows import Rows


@dataclass(frozen=True, eq=False)
class Ratings:
    """The columns are in order of time, and so is each row of `by_user` and `by_item`."""

    user: Array
    item: Array
    time: Array
    value: Array
    mean: float
    spread: float
    by_user: Rows
    by_item: Rows
    period: tuple[int, int]  # the log's first and last time, stray timestamps aside

    @classmethod
    def of(cls, log: EventLog) -> "Ratings":
        """Collect a log's ratings.

        Users and items keep their codes, so one without a rating has an empty row.
        """
        users, items, log = log.users, log.items, log.rated().latest()
        assert log.rating is not None
        user, item = users.lookup(log.users.ids)[log.user], items.lookup(log.items.ids)[log.item]
        mean, spread = float(log.rating.mean()), float(log.rating.std()) or 1.0
        now = present(log)
        return cls(
            user,
            item,
            log.time,
            ((log.rating - mean) / spread).astype(np.float32),
            mean,
            spread,
            Rows.of(user, item, len(users)),
            Rows.of(item, user, len(items)),
            (min(int(log.time[min(len(log) - 1, 1 + len(log) // 1000)]), now), now),
        )

    def __len__(self) -> int:
        return len(self.value)

    def first_times(self, rows: Rows) -> Array:
        return np.asarray(self.time[rows.event[rows.start[:-1]]].clip(*self.period))

    def last_times(self, rows: Rows) -> Array:
        return np.asarray(self.time[rows.event[rows.start[1:] - 1]].clip(*self.period))


class RatedPart:
    """The users and items of a partly rated log that have a rating, numbered as in `log.rated()`."""

    def __init__(self, log: EventLog) -> None:
        assert log.rating is not None
        rated = ~np.isnan(log.rating)
        self.users, self.items = np.unique(log.user[rated]), np.unique(log.item[rated])
        self._user, self._item = _places(self.users, len(log.users)), _places(self.items, len(log.items))

    def renumbered(self, histories: Histories, item: Array) -> tuple[Histories, Array]:
        """Return the rated events of `histories`, and `item`, in these codes. Unrated ids become UNKNOWN."""
        rated = histories.only(~np.isnan(histories.rating) & (self._item[histories.item] != UNKNOWN))
        return replace(rated, user=self._user[rated.user], item=self._item[rated.item]), self._item[item]


def _places(members: Array, count: int) -> Array:
    places = np.full(count + 1, UNKNOWN, dtype=np.int32)  # The extra last entry is for UNKNOWN, which is -1.
    places[members] = np.arange(len(members))
    return places
