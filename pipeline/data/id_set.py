"""A set of ids that takes 16 bytes for each, so that those of a log of any length fit in memory."""

from collections.abc import Iterable

import numpy as np

from pipeline.data.ids import without_float
from pipeline.data.log import Array

_NEVER = np.iinfo(np.int64).max


def id_hashes(ids: Iterable[str]) -> Array:
    """Return a hash of each id, under which 12.0 is 12. It is only valid within this process."""
    return np.fromiter(map(hash, map(without_float, ids)), np.int64)


class IdSet:
    """The `id_hashes` of some ids, each with the time that it was first added with."""

    def __init__(self) -> None:
        self.hashes, self._times = np.empty((2, 0), np.int64)

    def __len__(self) -> int:
        return len(self.hashes)

    def add(self, hashes: Array, times: Array | int = 0) -> None:
        distinct, rows = np.unique(hashes, return_index=True)
        is_new = ~self.has(distinct)
        places = np.searchsorted(self.hashes, distinct[is_new])
        self.hashes = np.insert(self.hashes, places, distinct[is_new])
        self._times = np.insert(self._times, places, np.broadcast_to(times, hashes.shape)[rows[is_new]])

    def has(self, hashes: Array) -> Array:
        return np.asarray(self.time_of(hashes) != _NEVER)

    def time_of(self, hashes: Array) -> Array:
        """Return the time of each id, or the largest integer for one that is not in the set."""
        if not len(self):
            return np.full(len(hashes), _NEVER)
        places = np.minimum(np.searchsorted(self.hashes, hashes), len(self) - 1)
        return np.where(self.hashes[places] == hashes, self._times[places], _NEVER)
