"""The feature groups that only the reranker of given lists has."""

from typing import ClassVar

import numpy as np

from pipeline.data.log import SECOND, UNKNOWN, Array
from pipeline.kernels.threads import inlined, kernel
from pipeline.ranking.candidates.base import Candidates
from pipeline.ranking.features.base import FeatureGroup
from pipeline.ranking.features.click_rates import ClickRates
from pipeline.ranking.features.exposure import Exposure
from pipeline.ranking.given.candidates import GivenCandidates
from pipeline.ranking.queries import Queries
from pipeline.ranking.state.timelines import Events


class GivenOrder(FeatureGroup):
    """Where the item stands in the caller's order. All but `length` are 0 if the log has no positions.

    Where temporec itself ordered a list, a click on its first item says nothing of any caller's order. So
    those positions have a feature of their own, which takes their effect in training and is 0 afterwards.

    Features:
        length: The log of the list's length.
        position: The log of the item's position.
        is_first: Whether it is the first item.
        closeness: 1 / its position.
        served_position: The log of its position in a list that temporec ordered.
    """

    name, reason = "given_order", "its place in the given list"
    is_always_finite, scale_in_given_lists = True, 3.0
    features = ("length", "position", "is_first", "closeness", "served_position")

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        assert isinstance(candidates, GivenCandidates)
        out[0] = np.log(candidates.count.clip(min=1))[:, None]
        position = candidates.position
        found = np.log(position), position == 1, 1 / position, np.log(candidates.served_position)
        out[1:] = np.where(np.isnan(found), 0, found)


class OwnInList(FeatureGroup):
    """What the user did with the list's items, and how far an item is from the last two of those.

    The *latest item* is the one in the list that the user last showed interest in.

    Features:
        rank: 1 / its place among the list's items that the user showed interest in, latest first.
        is_last: Whether the user's very last event was on it.
        recency: A value that falls with the time since the user's last interest in it.
        events: The log of the number of the user's events that show interest in it.
        duration: The log of the seconds from the first of those events to the last.
        weight: The weight of the last of those events.
        items: The log of the number of the list's items that the user showed interest in.
        last_recency, last_weight: The `recency` and the `weight` of the latest item.
        below, above: 1 / the number of places by which it is below or above the latest item.
        distance_*: The logs of those numbers of places.
        past_lowest: 1 / the number of places by which it is below all that the user showed interest in.
        direction: Whether it lies further in the direction in which the user last moved through the list.
    """

    name, reason = "own_in_list", "what the user did with this list's items"
    is_always_finite, scale_in_given_lists = True, 1.0
    features = (
        "rank",
        "is_last",
        "recency",
        "events",
        "duration",
        "weight",
        "items",
        "last_recency",
        "last_weight",
        "below",
        "above",
        "distance_below",
        "distance_above",
        "past_lowest",
        "direction",
    )
    absent_at_zero = True

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        assert isinstance(candidates, GivenCandidates)
        own = queries.timelines.start, queries.timelines.events_as_tuple, queries.now
        _own_in_list(*own, candidates.item, candidates.position, candidates.count, queries.slots, out)


class _Ranks(FeatureGroup):
    """Each feature of another group as a rank within the list, from 0 for the lowest to 1. Ties share one."""

    needs: ClassVar[tuple[type[FeatureGroup]]]
    is_always_finite, scale_in_given_lists = True, 0.6

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        self.shared(self.needs[0]).compute(queries, candidates, out)
        to_ranks(out, candidates.count)


class ClickRateRanks(_Ranks):
    """How the item's showings and click rates compare with those of the list's other items.

    Features:
        *: Each feature of `click_rates` as a rank within the list, from 0 for the lowest to 1.
    """

    name, counts_with = "click_rate_ranks", ClickRates.name
    needs, features = (ClickRates,), ClickRates.features


class ExposureRanks(_Ranks):
    """How the user's impressions of the item compare with those of the list's other items.

    Features:
        *: Each feature of `exposure` as a rank within the list, from 0 for the lowest to 1.
    """

    name, counts_with = "exposure_ranks", Exposure.name
    needs, features = (Exposure,), Exposure.features


@kernel
def to_ranks(values: Array, count: Array) -> None:
    """Replace features × queries × candidates with their ranks among each query's first `count`."""
    own = np.empty(values.shape[2], np.float32)
    for feature in range(len(values)):
        for query, size in enumerate(count):
            for place in range(size):
                own[place] = values[feature, query, place]
            for place in range(size):
                lower = 0
                for other in range(size):  # This vectorises, so even for 1,000 items it rivals a sort.
                    lower += (own[other] < own[place]) + (own[other] <= own[place])
                values[feature, query, place] = lower / (2 * size)


@inlined
def _recency(microseconds: int) -> float:
    return float(max(0.1, 12 - np.log(1 + max(microseconds, 0) / SECOND)) / 4)


@kernel
def _own_in_list(
    start: Array,
    own: Events,
    now: Array,
    items: Array,
    positions: Array,
    count: Array,
    slots: Array,
    out: Array,
) -> None:
    rank, is_last, recency, events, duration, weight, own_items, last_recency, last_weight = range(9)
    below, above, distance_below, distance_above, past_lowest, direction = range(9, 15)
    last_time = np.zeros(items.shape[1], np.int64)
    for query in range(len(items)):
        values, position = out[:, query], positions[query]
        for place, item in enumerate(items[query]):
            if item != UNKNOWN:
                slots[item] = place
        found, latest, before_latest, lowest = 0, 0, 0, 0.0
        for at in range(start[query + 1] - 1, start[query] - 1, -1):
            place = slots[own.item[at]]
            if place == UNKNOWN or own.weight[at] <= 0:
                continue
            if not values[events, place]:
                found, last_time[place], lowest = found + 1, own.time[at], max(lowest, position[place])
                latest = place if found == 1 else latest
                before_latest = place if found <= 2 else before_latest
                values[rank, place], values[weight, place] = 1 / found, own.weight[at]
                values[is_last, place] = own.time[at] == own.time[start[query + 1] - 1]
                values[recency, place] = _recency(now[query] - own.time[at])
            values[events, place] += 1
            values[duration, place] = np.log(1 + (last_time[place] - own.time[at]) / SECOND)
        for place in range(count[query]):
            if items[query, place] != UNKNOWN:
                slots[items[query, place]] = UNKNOWN
            if not found:
                continue
            values[events, place], values[own_items, place] = (
                np.log(1 + values[events, place]),
                np.log(1 + found),
            )
            values[last_recency, place], values[last_weight, place] = (
                values[recency, latest],
                values[weight, latest],
            )
            gap = position[place] - position[latest]
            if gap > 0:
                values[below, place], values[distance_below, place] = 1 / gap, np.log(gap)
            elif gap < 0:
                values[above, place], values[distance_above, place] = -1 / gap, np.log(-gap)
            if position[place] > lowest:
                values[past_lowest, place] = 1 / (position[place] - lowest)
            values[direction, place] = gap * (position[latest] - position[before_latest]) > 0
