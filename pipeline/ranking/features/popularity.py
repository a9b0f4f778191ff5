"""Features from an item's decayed counts: how popular it is, whether it is rising, and among whom."""

from collections.abc import Sequence

import numpy as np

from pipeline.data.log import Array
from pipeline.ranking.candidates.base import Candidates
from pipeline.ranking.features.base import FeatureGroup, Listed
from pipeline.ranking.queries import Queries
from pipeline.ranking.state.counts import DECAYED, RETURNING, TRENDS

_MIDDLE = 4  # the trend that no setting switches off
_OTHER_TRENDS = [trend for trend in range(TRENDS) if trend != _MIDDLE]
_COUNTS = ["popularity.count", *(f"momentum.count_{trend}" for trend in _OTHER_TRENDS)]


class Popularity(FeatureGroup):
    """How popular the item is.

    Features:
        count: The log of its share of recent users, at the middle one of eight half-lives.
    """

    name = "popularity"
    is_always_finite = True
    features = item_features = ("count",)
    priors = {"later": {"count": 0.3}, "next": {"count": 0.25}}

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        out[0] = candidates.counts.log_share[_MIDDLE]

    def explain(self, listed: Listed) -> Sequence[str | None]:
        """Call an item popular only if a count of its is above the usual.

        A reranker may also lift rare ones.
        """
        counts = [name for name in _COUNTS if name in listed.usual]
        is_popular = np.any([listed.values[name] >= listed.usual[name] for name in counts], axis=0)
        return ["popular lately" if popular else None for popular in is_popular]


class Momentum(FeatureGroup):
    """Whether the item is rising or falling, and how old it is.

    Features:
        count_*: The log of its share of recent users at the other half-lives, from the shortest up.
        rise*: By how much that is higher at a shorter half-life than at a longer one.
        age: The log of everyone's interactions since its first, as a share of the log.
        idle: The log of everyone's interactions since its last.
        is_new: Whether its first interaction came after the fit.
    """

    name, counts_with = "momentum", "popularity"
    is_always_finite = True
    features = item_features = (
        *(f"count_{trend}" for trend in _OTHER_TRENDS),
        *("rise_short", "rise", "rise_long", "age", "idle", "is_new"),
    )
    priors = {"next": {"count_1": 0.15, "count_2": 0.15}}

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        counts, fitted = candidates.counts, max(self.state.fitted_interactions, 1)
        share, (rises, (age, idle, is_new)) = counts.log_share, (out[-6:-3], out[-3:])
        out[:_MIDDLE], out[_MIDDLE : TRENDS - 1] = share[:_MIDDLE], share[_MIDDLE + 1 : TRENDS]
        np.subtract(share[1:6:2], share[3:8:2], out=rises)
        np.log((counts.age + 1) / np.float32(fitted), out=age)
        np.log(counts.idle + 1, out=idle)
        is_new[:] = counts.age <= (queries.moments.event_index - fitted)[:, None].astype(np.float32)


class UserKinds(FeatureGroup):
    """Among which kinds of user the item is popular.

    Features:
        returning_*: The log of its share among returning users, at a short and a long half-life.
        light_*: The same, among users with few events.
        depth: The mean log of the number of events that its users made before they chose it.
    """

    name, counts_with = "audience", "popularity"
    is_always_finite = True
    features = item_features = ("returning_short", "returning_long", "light_short", "light_long", "depth")
    priors = {"later": {"returning_short": 0.15, "returning_long": 0.15}}

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        counts, usual_depth, shrinkage = candidates.counts, 4, 3
        out[:4] = counts.log_share[RETURNING:DECAYED]
        np.divide(counts.depth + shrinkage * usual_depth, counts.users + shrinkage, out=out[4])
