"""Features from the links between the user's items and a candidate, counted at the fit and live.

Each sum of links gives two features: its log, and that log as a share of the best among the query's
candidates.
"""

from collections.abc import Sequence

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.logarithm import log_in_place
from pipeline.kernels.threads import kernel
from pipeline.models.histories import spans
from pipeline.ranking.candidates.base import Candidates
from pipeline.ranking.features.base import FeatureGroup, Listed
from pipeline.ranking.queries import Queries
from pipeline.ranking.statistics.links import Links
from pipeline.ranking.statistics.live_links import NEAR, SOON_AFTER, LiveLinks
from pipeline.ranking.statistics.networks import Cooccurrence, Transitions
from pipeline.ranking.statistics.pair_lift import PairLift

_SCALE = np.float32(100)


def _with_shares(*sums: str) -> tuple[str, ...]:
    return (*sums, *(f"{name}_share" for name in sums))


class LinkedTogether(FeatureGroup):
    """How often other users chose the item together with this user's items.

    Features:
        lasting, last, liked: The log of its co-occurrence with the user's items, by these history weights.
        live: The same, counted among the latest users. It is 0 in lists for later.
        *_share: Each of those as a share of the highest among the query's candidates.
    """

    name, needs = "together", (Cooccurrence, LiveLinks)
    is_always_finite = True
    features = _with_shares("lasting", "last", "liked", "live")
    priors = {"later": {"lasting": 0.5}, "next": {"last": 0.5, "live": 0.5}}
    absent_at_zero = True

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        queries.once(self.shared(Cooccurrence).matches).look_up(queries, candidates.item, out[:3])
        queries.once(self.shared(LiveLinks).matches).look_up(queries, candidates.item, out[3:4], NEAR)
        _logs_and_shares(candidates.shared, out)

    def explain(self, listed: Listed) -> Sequence[str | None]:
        links = self.shared(Cooccurrence).learned
        return _phrases(
            "often chosen with", links, listed, listed.weights.lasting, listed.values["together.live"]
        )


class LinkedAfter(FeatureGroup):
    """How often other users chose the item after this user's items.

    Features:
        recent, last: The log of the transitions to it from the user's items, by these history weights.
        soon_after: The same, for the latest users who chose it within a few events.
        right_after: The same, for the latest users who chose it as their very next item.
        *_share: Each of those as a share of the highest among the query's candidates.
        lift_last, lift: How much more often than by chance it lately came after the user's last items.
    """

    name, needs = "following", (Transitions, LiveLinks, PairLift)
    is_always_finite = True
    features = (*_with_shares("recent", "last", "soon_after", "right_after"), "lift_last", "lift")
    priors = {"later": {"recent": 0.3}, "next": {"last": 0.5, "right_after": 0.3}}
    retired = ("soon_after", "soon_after_share")
    absent_at_zero = True

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        queries.once(self.shared(Transitions).matches).look_up(queries, candidates.item, out[:2])
        queries.once(self.shared(LiveLinks).matches).look_up(queries, candidates.item, out[2:4], SOON_AFTER)
        _logs_and_shares(candidates.shared, out[:8])
        if queries.is_next.any():
            self.shared(PairLift).score(queries, candidates.item, out[8:])

    def explain(self, listed: Listed) -> Sequence[str | None]:
        links = self.shared(Transitions).learned
        live = listed.values["following.right_after"]
        return _phrases("often follows", links, listed, listed.weights.recent, live)


@kernel
def _logs_and_shares(shared: Array, out: Array) -> None:
    """Turn the sums in the first half of `out` into logs, and write their shares into the second half."""
    sums = len(out) // 2
    for kind in range(sums):
        for query in range(len(shared)):
            values, shares, best = out[kind, query], out[sums + kind, query], np.float32(0)
            for place in range(len(values)):
                values[place] = 1 + _SCALE * values[place]
            log_in_place(values)
            for place in range(shared[query]):
                best = max(best, values[place])
            for place in range(len(values)):
                shares[place] = values[place] / (best + np.float32(0.01))


def _phrases(words: str, links: Links, listed: Listed, weights: Array, live: Array) -> list[str | None]:
    """Name each item's strongest source. A link that is only `live` keeps no record of its source."""
    named = listed.naming(words, _strongest_source(links, listed, weights))
    return [
        phrase or (f"{words} this user's latest items" if weight > 0 else None)
        for phrase, weight in zip(named, live, strict=True)
    ]


def _strongest_source(links: Links, listed: Listed, weights: Array) -> Array:
    """Return for each item which of the user's own leads to it most, or UNKNOWN."""
    own = np.flatnonzero(listed.own < len(links.start) - 1)
    first = links.start[listed.own[own]]
    lengths = links.start[listed.own[own] + 1] - first
    link = spans(first, lengths)
    found = np.flatnonzero(np.isin(links.target[link], listed.items, kind="table"))
    link, source = link[found], own[np.searchsorted(lengths.cumsum(), found, side="right")]
    rising = np.argsort(links.weight[link] * weights[source], kind="stable")
    strongest = dict(zip(links.target[link[rising]].tolist(), source[rising].tolist(), strict=True))
    return np.array([strongest.get(item, UNKNOWN) for item in listed.items.tolist()])
