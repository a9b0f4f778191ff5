"""What a candidate source is, and the candidates that the sources' offers add up to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import ClassVar, NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.errors import InputError
from pipeline.kernels.order import offsets
from pipeline.kernels.simd import padded
from pipeline.kernels.threads import kernel
from pipeline.ranking.component import Component
from pipeline.ranking.queries import ItemSets, Queries, in_rows
from pipeline.ranking.state import counts
from pipeline.ranking.statistics.matches import mark

NO_LIMIT = 1 << 30
MOST_QUOTA = (
    1000  # A block's feature table grows with its candidates, so no source may offer a whole catalogue.
)
_ALL_COUNTS, _USERS = np.arange(counts.ROWS), np.array([counts.USERS])
_LEAST_LOG_COUNT = -3.0


class CandidateSource(Component):
    """Offers items that are worth scoring for a query. Give `name`, `quota` and `retrieve`."""

    role = "candidates"
    quota: ClassVar[int]  # the most items that are taken from it for a query, up to MOST_QUOTA
    limit: ClassVar[int] = NO_LIMIT  # Its offers are taken only while a query has fewer candidates than this.
    turn: ClassVar[int] = 100  # Sources offer in this order, which matters only to those with a `limit`.
    switches: ClassVar[tuple[str, ...]] = ()  # It is off when all of these feature groups are.
    uses_model: ClassVar[bool] = False  # Only then may it read `queries.scorer`.

    def retrieve(self, queries: Queries) -> Array:
        """Return queries × any number of item codes, best first. UNKNOWN (-1) stands for no item.

        Items that are barred for a query, or that nobody has interacted with, are passed over.
        """
        raise NotImplementedError

    @classmethod
    def check(cls) -> None:
        super().check()
        if not isinstance(quota := getattr(cls, "quota", None), Integral) or int(quota) < 1:
            raise InputError("Its `quota` must be a whole number above 0.")
        if cls.retrieve is CandidateSource.retrieve:
            raise InputError("It has no `retrieve`.")


class Offer(NamedTuple):
    items: Array  # queries × items
    quota: int = NO_LIMIT
    limit: int = NO_LIMIT


class ItemCounts(NamedTuple):
    """Each candidate's counts as of its query's moment. The last two axes are queries × candidates."""

    # The log2 of each decayed count, as a share of all events, so that a longer log's counts mean the same.
    log_share: Array
    age: Array  # the interactions since its first
    idle: Array  # and since its last
    users: Array
    returned: Array  # the users who came back to it on a later day
    depth: Array  # the sum over its users of the log2 of their earlier events


@dataclass(frozen=True, eq=False)
class Candidates:
    """The items to be scored. Each query's come in this order: shared, the model's own, and backfill."""

    queries: Queries
    item: Array  # queries × candidates, each row padded with UNKNOWN
    count: Array  # per query
    shared: Array  # per query: how many came from the sources that are the same for every model

    @classmethod
    def offered(cls, queries: Queries, offers: Sequence[Offer]) -> "Candidates":
        """Return the shared candidates."""
        none = np.zeros(len(queries), np.int64)
        found = cls(queries, np.zeros((len(queries), 0), np.int32), none, none).extended(offers)
        return cls(queries, found.item, found.count, found.count)

    def extended(self, offers: Sequence[Offer]) -> "Candidates":
        """Return these candidates, followed by the offered items that are not among them yet."""
        if not offers:
            return self
        queries, (parts, quotas, limits) = self.queries, zip(*offers, strict=True)
        items, widths = np.hstack(parts, dtype=np.int32), np.array([part.shape[1] for part in parts])
        np.putmask(items, items.view(np.uint32) >= len(queries.state.items), UNKNOWN)
        users = queries.read_counts(_USERS, in_rows(items)).reshape(items.shape)
        shape = len(queries), padded(self.item.shape[1] + int(np.minimum(widths, quotas).sum()))
        item, count = np.full(shape, UNKNOWN, np.int32), self.count.copy()
        item[:, : self.item.shape[1]] = self.item
        rules = offsets(widths), np.array(quotas), np.array(limits), queries.barred
        _merge(items, users, *rules, queries.state.slots(), item, count)
        return Candidates(queries, item[:, : padded(int(count.max()))].copy(), count, self.shared)

    @cached_property
    def counts(self) -> ItemCounts:
        state = self.queries.state
        table = self.queries.read_counts(_ALL_COUNTS, in_rows(self.item)).reshape(
            counts.ROWS, *self.item.shape
        )
        log_share = table[: counts.DECAYED]
        np.maximum(log_share, np.float32(_LEAST_LOG_COUNT), out=log_share)
        spans = np.minimum(state.counts.half_life, max(state.fitted_interactions, 1))
        log_share -= np.log2(spans).astype(np.float32)[:, None, None]
        ages = -table[counts.FIRST_INDEX], -table[counts.LAST_INDEX]
        return ItemCounts(log_share, *ages, table[counts.USERS], table[counts.RETURNED], table[counts.DEPTH])


@kernel
def _merge(
    offers: Array,
    users: Array,
    start: Array,
    quotas: Array,
    limits: Array,
    barred: ItemSets,
    slots: Array,
    item: Array,
    count: Array,
) -> None:
    """Append to each row of `item`. Source s offers the columns start[s]:start[s + 1]."""
    is_barred, is_candidate = 0, 1
    for query in range(len(item)):
        size = count[query]
        mark(slots, barred, query, is_barred)
        for place in range(size):
            slots[item[query, place]] = is_candidate
        for source in range(len(quotas)):
            taken = 0
            for at in range(start[source], start[source + 1]):
                if taken == quotas[source] or size >= limits[source]:
                    break
                offer = offers[query, at]
                if users[query, at] and slots[offer] != is_barred:
                    taken += 1
                    if slots[offer] == UNKNOWN:
                        item[query, size], slots[offer], size = offer, is_candidate, size + 1
        count[query] = size
        mark(slots, barred, query, UNKNOWN)
        for place in range(size):
            slots[item[query, place]] = UNKNOWN
