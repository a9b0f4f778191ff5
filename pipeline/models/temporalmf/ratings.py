"""The ratings that a solver learns from: one for each pair, with mean 0 and variance 1."""

from dataclasses import dataclass

import numpy as np

from pipeline.data.log import Array, EventLog
from pipeline.models.temporalmf.rows import Rows
from pipeline.models.windows import present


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
        log = log.latest()
        assert log.rating is not None
        mean, spread = float(log.rating.mean()), float(log.rating.std()) or 1.0
        now = present(log)
        return cls(
            log.user,
            log.item,
            log.time,
            ((log.rating - mean) / spread).astype(np.float32),
            mean,
            spread,
            Rows.of(log.user, log.item, len(log.users)),
            Rows.of(log.item, log.user, len(log.items)),
            (min(int(log.time[min(len(log) - 1, 1 + len(log) // 1000)]), now), now),
        )

    def __len__(self) -> int:
        return len(self.value)

    def first_times(self, rows: Rows) -> Array:
        return np.asarray(self.time[rows.event[rows.start[:-1]]].clip(*self.period))

    def last_times(self, rows: Rows) -> Array:
        return np.asarray(self.time[rows.event[rows.start[1:] - 1]].clip(*self.period))
