"""The two item networks, which are counted exactly at each fit: co-occurrence and transitions."""

from typing import ClassVar

import numpy as np

from pipeline.data.log import Array, EventLog
from pipeline.kernels.quads import add_scaled
from pipeline.kernels.threads import inlined, kernel
from pipeline.ranking.component import Statistic
from pipeline.ranking.queries import Queries
from pipeline.ranking.state.history import HistoryWeights
from pipeline.ranking.statistics.bounds import Bounds
from pipeline.ranking.statistics.counted_events import longer_histories
from pipeline.ranking.statistics.links import Links, find_links
from pipeline.ranking.statistics.matches import Matches, Sums, collect, no_matches


class ItemNetwork(Statistic):
    needs = (Bounds,)
    learned_type = Links
    learned: Links

    reach: ClassVar[int]  # the most events from one of a user's items to another
    fall: ClassVar[float]  # the power by which a pair counts less with that distance
    directed: ClassVar[bool]

    def fit(self, log: EventLog) -> Links:
        everyone, closeness = longer_histories(self.state), np.arange(self.reach + 1).clip(1) ** -self.fall
        return find_links(everyone, len(log.items), everyone.weight, closeness, self.directed, self.threads)

    def weightings(self, weights: HistoryWeights) -> tuple[Array, Array, Array]:
        """Return the history weights that give the kinds of score."""
        raise NotImplementedError

    def matches(self, queries: Queries) -> Matches:
        """Sum the links from each user's last items, once for each of the `weightings`."""
        timelines, weights = queries.timelines, self.weightings(queries.history.weights)
        sums = Sums.for_items(len(self.state.items))
        most = getattr(self.shared(Bounds).learned, self.name)
        return _follow(self.learned, timelines.start, timelines.item, timelines.time, most, *weights, sums)


class Cooccurrence(ItemNetwork):
    """Links between items that users interact with at about the same time, in either order."""

    name = "cooccurrence"
    reach, fall, directed = 100, 0.5, False

    def weightings(self, weights: HistoryWeights) -> tuple[Array, Array, Array]:
        return weights.lasting, weights.last, weights.liked


class Transitions(ItemNetwork):
    """Links from an item to those that users go on to."""

    name = "transitions"
    reach, fall, directed = 30, 1.0, True

    def weightings(self, weights: HistoryWeights) -> tuple[Array, Array, Array]:
        return weights.recent, weights.last, weights.liked  # Nothing reads the third, which costs nothing.


@kernel
def _follow(
    links: Links,
    start: Array,
    item: Array,
    time: Array,
    most: int,
    first: Array,
    second: Array,
    third: Array,
    sums: Sums,
) -> Matches:
    found, scores, touched = no_matches(len(start) - 1, 3), sums.scores, sums.touched
    for query in range(len(start) - 1):
        size = np.uint64(0)
        for at in range(_first_source(time, first, start[query], start[query + 1], most), start[query + 1]):
            source, weights = item[at], (first[at], second[at], third[at], np.float32(1))
            if not weights[0] or source >= len(links.start) - 1:
                continue
            # This is a list's hottest loop, so it does the work of `touch` itself. Links weigh more than 0,
            # so the fourth sum marks the item.
            for link in range(np.uint64(links.start[source]), np.uint64(links.start[source + 1])):
                touched[size] = target = links.target[link]
                size += np.uint64(add_scaled(scores, 4 * target, weights, links.weight[link]) == 0)
        sums.size[0] = size
        found = collect(sums, found, query)
    return found


@inlined
def _first_source(time: Array, weight: Array, low: int, high: int, most: int) -> int:
    """Return where the `most` last events that have a weight begin, along with all that tie with those."""
    at, count = high, 0
    while at > low and (count < most or time[at - 1] == time[at]):
        at -= 1
        count += weight[at] != 0
    return at
