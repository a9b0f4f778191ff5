"""The part of the state that is counted exactly at each fit, and stays as it is until the next."""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import Array, EventLog
from pipeline.data.order import stable_order
from pipeline.kernels.sparse import entry_rows, with_values
from pipeline.kernels.threads import run_jobs, serial_blas
from pipeline.models.base import MOST_REPEATS, unit_rows, without_many_repeats
from pipeline.models.directions import audience_directions, damped, item_directions
from pipeline.models.histories import Histories
from pipeline.models.sparse import by_item
from pipeline.ranking.links import Links, find_links

_LINK_HALF_LIFE = 0.25  # as a share of the log
_SHRINKAGE = 4


class Networks(NamedTuple):
    together: Links
    following: Links
    company: Array  # items as unit vectors that are near when the same users had them
    agreement: Array  # the same where users felt alike about them; of length 0 without ratings

    @classmethod
    def of(cls, log: EventLog, weight: Array, threads: int) -> "Networks":
        """From the events whose `weight` shows interest."""
        kept = np.zeros(len(log), dtype=bool)
        kept[without_many_repeats(log, np.flatnonzero(weight > 0), weight, MOST_REPEATS)] = True
        everyone = Histories.of(log).only(kept[stable_order(log.user)])
        items, clock = len(log.items), log.time[kept]
        age = 1 - np.searchsorted(clock, everyone.time, side="right") / len(clock)

        def links(reach: int, fall: float, directed: bool) -> Links:
            closeness = np.arange(reach + 1).clip(1) ** -fall
            return find_links(everyone, items, np.exp2(-age / _LINK_HALF_LIFE), closeness, directed, threads)

        with serial_blas():
            jobs = [lambda: audience_directions(everyone, items, 48), lambda: _opinions(everyone, items)]
            vectors = run_jobs(lambda job: np.ascontiguousarray(job()), jobs, threads)
            return cls(links(100, 0.5, directed=False), links(30, 1.0, directed=True), *vectors)


def _opinions(everyone: Histories, items: int) -> Array:
    """The leading directions of what is left of the ratings without each item's level and each user's."""
    rated = everyone.only(~np.isnan(everyone.rating))
    if not len(rated.item):
        return np.zeros((items, 0), dtype=np.float32)
    ratings = by_item(rated, rated.rating, items)
    left = (ratings.data - ratings.data.mean()) / (ratings.data.std() or 1)
    for owner in (ratings.indices, entry_rows(ratings)):
        left = left - (np.bincount(owner, left) / (np.bincount(owner) + _SHRINKAGE))[owner]
    # They stand out less from noise than those of who had what, and so take more rounds.
    return unit_rows(item_directions(damped(with_values(ratings, left)), 12, rounds=9))
