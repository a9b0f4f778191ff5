"""Backfill: popular items that join the candidates of a list that would otherwise come out short."""

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.ranking.candidates.base import Candidates, Offer
from pipeline.ranking.queries import ItemSets
from pipeline.ranking.rules import Cap, Rules
from pipeline.ranking.rules.finishing import finish, first_passing

_EXTRA = 500  # items beyond a list's length, among which the reranker chooses


def popular_backfill(candidates: Candidates, n: int, rules: Rules) -> list[Offer]:
    """Offer the most popular items that pass the rules, to the queries whose candidates may not
    fill a list.
    """
    if not rules.caps and min(_free(candidates, rules).tolist()) >= n:  # as for nearly every request
        return []
    offers = _offers(candidates, n, rules._replace(product=None))
    if rules.product is not None:  # Candidates may also be enough in number, and yet be of too few products.
        one_each = (*rules.caps, Cap(rules.product, 1))
        offers += _offers(candidates, n, rules._replace(caps=one_each, product=None))
    return offers


def boosted_backfill(candidates: Candidates, n: int, rules: Rules) -> list[Offer]:
    """Offer the most popular items whose boost could lift them into a list from below all candidates."""
    if rules.boost is None:
        return []
    fewest = _free(candidates, rules._replace(product=None)).min()
    may_rise = n * np.exp(rules.boost - rules.boost.min()) > fewest
    may_rise &= rules.boost > rules.boost.min()
    if not may_rise.any():
        return []
    queries = candidates.queries
    rising = np.flatnonzero(may_rise if rules.passes is None else may_rise & rules.passes)
    lifted = queries.popularity(0, rising) + rules.boost[rising] / np.log(2)
    most = n + int(np.diff(queries.barred.start).max())
    order = _by_popularity(rising, lifted, most)[:most]
    return [Offer(np.tile(order.astype(np.int32), (len(queries), 1)), quota=n)]


def _free(candidates: Candidates, rules: Rules) -> Array:
    """Return how many candidates each query has that pass the rules and have no variants."""
    if rules.passes is None and rules.product is None:
        return candidates.count
    is_free = candidates.item != UNKNOWN
    if rules.passes is not None:
        is_free &= rules.passes[candidates.item]
    if rules.product is not None:
        is_free &= rules.product[candidates.item] == UNKNOWN
    return np.asarray(is_free.sum(axis=1))


def _offers(candidates: Candidates, n: int, rules: Rules) -> list[Offer]:
    queries = candidates.queries
    rows = np.flatnonzero(_may_be_short(candidates, n, rules) & queries.is_known)
    if not len(rows):
        return []
    barred, most = queries.barred, n + _EXTRA
    passing = np.arange(len(queries.state.items)) if rules.passes is None else np.flatnonzero(rules.passes)
    enough = len(passing) if rules.caps else most + int(np.diff(barred.start).max())  # A limit may need any.
    order = _by_popularity(passing, queries.popularity(rows[0], passing), enough)
    own = (barred.item[barred.start[row] : barred.start[row + 1]] for row in rows)
    found = [first_passing(order[~np.isin(order, items, kind="table")], n, most, rules) for items in own]
    offers = np.full((len(queries), max(map(len, found))), UNKNOWN, np.int32)
    for row, items in zip(rows, found, strict=True):
        offers[row, : len(items)] = items
    return [Offer(offers)]


def all_of(sets: ItemSets) -> Offer:
    """Offer each query all of its set."""
    lengths = np.diff(sets.start)
    offers = np.full((len(lengths), lengths.max(initial=0)), UNKNOWN, np.int32)
    offers[np.arange(offers.shape[1]) < lengths[:, None]] = sets.item
    return Offer(offers)


def _may_be_short(candidates: Candidates, n: int, rules: Rules) -> Array:
    item, items = candidates.item, len(candidates.queries.state.items)
    if not rules.caps:
        return np.asarray(_free(candidates, rules) < min(n, rules.longest(items)))
    # Where an item is in up to k groups, a list made in any order is at least a k-th as long as another.
    groups = sum(cap.groups.shape[1] for cap in rules.caps)
    enough = n * groups
    scores = np.where(item == UNKNOWN, np.float32(-np.inf), np.float32(0))
    lengths = (finish(scores, item, enough, rules._replace(variety=0, boost=None)).item != UNKNOWN).sum(
        axis=1
    )
    if (lengths == enough).all():
        return np.zeros(len(item), bool)
    longest = rules.longest(items) if groups < 2 else enough
    return np.asarray((lengths < min(enough, longest)) & (candidates.count < items))


def _by_popularity(items: Array, popularity: Array, enough: int) -> Array:
    """Return those of the `items` that have users, the most popular first, or `enough` of the first."""
    has_users = np.isfinite(popularity)
    items, rarity = items[has_users], -popularity[has_users]
    if enough < len(items):
        is_kept = rarity <= np.partition(rarity, enough)[enough]
        items, rarity = items[is_kept], rarity[is_kept]
    return items[np.argsort(rarity, kind="stable")]
