"""Sessions as documents, and items as their words."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pipeline.data.log import Array
from pipeline.kernels.order import grouped, offsets
from pipeline.models.histories import Histories, spans

MOST_COPIES = 10


def word_counts(histories: Histories, scale: tuple[float, float] | None, usual_weight: float = 1.0) -> Array:
    """Return how many words each event counts as, from 1 to 10.

    That is its weight relative to the usual one. With a rating `scale`, a higher rating counts more.
    """
    copies = histories.weight / usual_weight
    if scale and scale[1] > scale[0]:
        share = np.nan_to_num((histories.rating - scale[0]) / (scale[1] - scale[0]), nan=0.5)
        copies = copies * (1 + share.clip(0, 1) * (MOST_COPIES - 1))
    return np.asarray(np.minimum(np.maximum(copies + 0.5, 1), MOST_COPIES), dtype=np.int32)


@dataclass(frozen=True, eq=False)
class Corpus:
    """Session s holds the entries start[s]:start[s + 1]. An entry is `count` copies of `item`."""

    start: Array
    item: Array
    count: Array
    items: int

    @classmethod
    def of(cls, histories: Histories, session: Array, items: int, count: Array) -> "Corpus":
        """Build the corpus from each event's `session` and `count` of words."""
        start, order = grouped(session, np.arange(len(session), dtype=np.int32), int(session.max()) + 1)
        return cls(start, histories.item[order], count[order], items)

    def __len__(self) -> int:
        return len(self.start) - 1

    def every(self, step: int) -> "Corpus":
        """Return a corpus with one session in so many."""
        lengths = np.diff(self.start)[::step]
        at = spans(self.start[:-1:step], lengths)
        return Corpus(offsets(lengths), self.item[at], self.count[at], self.items)

    def bags(self) -> list[list[tuple[int, int]]]:
        """Return the sessions as gensim's bags of words."""
        from scipy.sparse import csr_array

        matrix = csr_array((self.count, self.item, self.start), shape=(len(self), self.items), copy=True)
        matrix.sum_duplicates()
        entries = list(zip(matrix.indices.tolist(), matrix.data.tolist(), strict=True))
        return [entries[first:last] for first, last in pairwise(matrix.indptr)]
