"""Items as unit vectors that are near when the same people had them, or felt the same about them."""

import numpy as np

from pipeline.config.ranker import RankerSettings
from pipeline.data.log import Array
from pipeline.models.base import unit_rows
from pipeline.models.directions import damping, item_directions
from pipeline.models.histories import Histories
from pipeline.models.sparse import by_item, with_values
from pipeline.models.threads import run_jobs

# Directions, and rounds to find them in. Those of opinions stand out less from noise, and so take longer.
_EFFORT = {"company": (48, 3), "agreement": (12, 9)}
CROWDS = tuple(_EFFORT)
_SHRINKAGE = 4


def crowd_vectors(
    everyone: Histories, items: int, settings: RankerSettings, threads: int
) -> dict[str, Array]:
    """A signal that is off, or lacks the ratings that it needs, gets vectors of length 0."""
    ratings = by_item(everyone, everyone.rating, items)
    item, lengths = ratings.indices, np.diff(ratings.indptr)
    counts = np.bincount(item)
    weight = np.repeat(damping(lengths), lengths) * damping(counts)[item]

    def vectors(name: str) -> Array:
        if not getattr(settings, name) or (name == "agreement" and np.isnan(everyone.rating[0])):
            return np.zeros((items, 0), dtype=np.float32)
        values = weight if name == "company" else weight * _opinions(ratings.data, item, counts, lengths)
        return unit_rows(item_directions(with_values(ratings, values), *_EFFORT[name]))

    return dict(zip(CROWDS, run_jobs(vectors, CROWDS, threads), strict=True))


def _opinions(rating: Array, item: Array, counts: Array, lengths: Array) -> Array:
    """What is left of each rating without its item's level and its user's, in units of the spread."""
    left = (rating - rating.mean()) / (rating.std() or 1)
    left -= (np.bincount(item, left) / (counts + _SHRINKAGE)).astype(np.float32)[item]
    levels = np.add.reduceat(left, np.cumsum(lengths) - lengths) / (lengths + _SHRINKAGE)
    return np.asarray(left - np.repeat(levels.astype(np.float32), lengths))
