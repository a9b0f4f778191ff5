"""What a candidate source is, and the candidates that the sources' offers add up to."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar, NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.errors import InputError
from pipeline.kernels.simd import LANES
from pipeline.kernels.threads import kernel
from pipeline.lazy import lazy
from pipeline.ranking.component import Component
from pipeline.ranking.queries import ItemCounts, ItemSets, Queries
from pipeline.ranking.state import counts
from pipeline.ranking.statistics.matches import mark

NO_LIMIT = 1 << 30
# A block's feature table grows with its candidates, so no source may offer a whole catalogue.
MOST_QUOTA = 1000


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
        queries, moments = self.queries, self.queries.moments
        items = np.concatenate([offer.items for offer in offers], axis=1, dtype=np.int32)
        sources = np.array([(offer.items.shape[1], offer.quota, offer.limit) for offer in offers])
        users = queries.state.counts.table[counts.USERS, : len(queries.state.items)]
        changes = moments.undo_from, moments.changed_item, moments.overwritten
        item, count = _merge(
            self.item, self.count, items, sources, users, *changes, queries.barred, queries.slots
        )
        return Candidates(queries, item, count, self.shared)

    @lazy
    def counts(self) -> ItemCounts:
        return self.queries.counts(self.item)


@kernel
def _merge(
    known: Array,
    known_count: Array,
    offers: Array,
    sources: Array,
    users: Array,
    undo_from: Array,
    changed_item: Array,
    overwritten: Array,
    barred: ItemSets,
    slots: Array,
) -> tuple[Array, Array]:
    """Return the `known` candidates followed by the offers that are taken, and each query's number of them.

    `sources` holds each source's number of columns in `offers`, its quota and its limit.
    """
    is_barred, is_candidate = 0, 1
    item, count = np.empty((len(known), known.shape[1] + offers.shape[1]), np.int32), known_count.copy()
    for query in range(len(item)):
        size, later_changes = count[query], range(undo_from[query], len(changed_item))
        mark(slots, barred, query, is_barred)
        for change in later_changes:  # In a replay, an item may have got its first user only later.
            if not overwritten[change, counts.USERS]:
                slots[changed_item[change]] = is_barred
        for place in range(size):
            item[query, place], slots[known[query, place]] = known[query, place], is_candidate
        first = 0
        for source in range(len(sources)):
            width, quota, limit = sources[source, 0], sources[source, 1], sources[source, 2]
            for offer in offers[query, first : first + width]:
                if not quota or size >= limit:
                    break
                if 0 <= offer < len(users) and users[offer] and slots[offer] != is_barred:
                    quota -= 1
                    if slots[offer] == UNKNOWN:
                        item[query, size], slots[offer], size = offer, is_candidate, size + 1
            first += width
        count[query] = size
        mark(slots, barred, query, UNKNOWN)
        for change in later_changes:
            slots[changed_item[change]] = UNKNOWN
        for place in range(size):
            slots[item[query, place]] = UNKNOWN

    padded = np.full((len(item), (max(count.max() - 1, 0) // LANES + 1) * LANES), UNKNOWN, np.int32)
    for query in range(len(item)):
        for place in range(count[query]):
            padded[query, place] = item[query, place]
    return padded, count
