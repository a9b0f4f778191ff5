"""Features from the lists that users were shown lately, weighed by how much they resemble the given one.

The same search or page gives much the same list to everyone, so what was clicked there is likely to be
clicked here.
"""

import numpy as np

from pipeline.data.log import SECOND, UNKNOWN, Array
from pipeline.kernels.arrays import first_from
from pipeline.kernels.threads import inlined, kernel
from pipeline.ranking.candidates.base import Candidates
from pipeline.ranking.features.base import FeatureGroup
from pipeline.ranking.given.features import to_ranks
from pipeline.ranking.given.shown_lists import MOST_ITEMS
from pipeline.ranking.queries import Queries
from pipeline.ranking.state.impressions import CLICK_WINDOW, last_interest
from pipeline.ranking.state.timelines import FOREVER, Store

_HALF_LIVES = np.array([1800.0, 86_400.0])  # in seconds
# An item looks at so many of its last impressions. A long list's items look at fewer, which bounds the work.
MOST_PER_ITEM, _LEAST_PER_ITEM, _MOST_PER_LIST = 96, 8, 4096
_LISTS, _LENGTH, _OVERLAP, _ALIKE, _ALIKE_CLICKS, _SAME, _SAME_CLICKS = range(7)


class SimilarLists(FeatureGroup):
    """How the item did in the last lists that showed it, at most one for each user.

    A list's *overlap* is the number of items that it shares with the given one, over the number in either.
    The short half-life is half an hour, and the long one is a day.

    Features:
        lists_short, lists_long: The log of the number of those lists.
        length_short, length_long: The mean log of their length over the given list's.
        overlap_short, overlap_long: Their mean overlap.
        alike_short, alike_long: The log of the sum of their squared overlaps.
        alike_rate_short, alike_rate_long: The log of its click rate in them, weighted by squared overlap.
        same_short, same_long: The log of the sum of their overlaps' fourth powers.
        same_rate_short, same_rate_long: The log of its click rate in them, weighted by those fourth powers.
        *_rank: Each of those as a rank within the given list.
    """

    name, reason = "similar_lists", "how it did in similar lists"
    is_always_finite, scale_in_given_lists = True, 0.6
    features = tuple(
        f"{feature}_{span}{form}"
        for form in ("", "_rank")
        for feature in (
            "lists",
            "length",
            "overlap",
            "alike",
            "alike_rate",
            "same",
            "same_rate",
        )
        for span in ("short", "long")
    )

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        impressions = self.state.impressions
        stores = impressions.by_item.arrays, impressions.store.arrays, self.state.store.arrays
        sums = _sums(*stores, candidates.item, candidates.count, queries.now, queries.before, queries.slots)
        own, ranks = np.split(out, 2)
        lists, found = sums[_LISTS], own.reshape(sums.shape)
        found[_LISTS] = np.log(lists + 0.03)
        found[[_LENGTH, _OVERLAP]] = sums[[_LENGTH, _OVERLAP]] / (lists + 0.1)
        for shown, clicks, shrinkage in ((_ALIKE, _ALIKE_CLICKS, 0.2), (_SAME, _SAME_CLICKS, 0.05)):
            found[shown] = np.log(sums[shown] + 0.01)
            found[clicks] = np.log(
                (sums[clicks] / impressions.click_rate + shrinkage) / (sums[shown] + shrinkage)
            )
        ranks[:] = own
        to_ranks(ranks, candidates.count)


@inlined
def _overlap(shown: Store, user: int, time: int, slots: Array) -> tuple[int, int]:
    """Return how many items the user was shown at this time, and how many of those have a slot."""
    end = shown.start[user] + shown.length[user]
    first = first_from(shown.events.time, shown.start[user], end, time)
    length = common = 0
    for at in range(first, min(end, first + MOST_ITEMS)):
        if shown.events.time[at] != time:
            break
        length, common = length + 1, common + (slots[shown.events.item[at]] != UNKNOWN)
    return length, common


@kernel
def _sums(
    by_item: Store,
    shown: Store,
    timelines: Store,
    items: Array,
    count: Array,
    now: Array,
    before: Array,
    slots: Array,
) -> Array:
    sums = np.zeros((7, len(_HALF_LIVES), *items.shape))
    users, times = by_item.events.item, by_item.events.time
    for query, size in enumerate(count):
        most = min(max(_MOST_PER_LIST // max(size, 1), _LEAST_PER_ITEM), MOST_PER_ITEM)
        for item in items[query]:
            if item != UNKNOWN:
                slots[item] = 0
        for place, item in enumerate(items[query]):
            if not 0 <= item < len(by_item.start):
                continue
            first = by_item.start[item]
            end = first_from(times, first, first + by_item.length[item], before[query])
            for at in range(max(first, end - most), end):
                user, time, is_superseded = users[at], times[at], False
                for later in range(at + 1, end):
                    is_superseded |= users[later] == user
                if is_superseded:
                    continue
                length, common = _overlap(shown, user, time, slots)
                overlap, until = (
                    common / max(size + length - common, common),
                    min(time + CLICK_WINDOW, before[query]) - 1,
                )
                is_clicked = last_interest(timelines, user, item, time, until, FOREVER) != UNKNOWN
                for span, half_life in enumerate(_HALF_LIVES):
                    own, weight = (
                        sums[:, span, query, place],
                        np.exp2(min(time - now[query], 0) / SECOND / half_life),
                    )
                    own[_LISTS] += weight
                    own[_LENGTH] += weight * np.log(length / size)
                    own[_OVERLAP] += weight * overlap
                    own[_ALIKE] += weight * overlap**2
                    own[_ALIKE_CLICKS] += weight * overlap**2 * is_clicked
                    own[_SAME] += weight * overlap**4
                    own[_SAME_CLICKS] += weight * overlap**4 * is_clicked
        for item in items[query]:
            if item != UNKNOWN:
                slots[item] = UNKNOWN
    return sums
