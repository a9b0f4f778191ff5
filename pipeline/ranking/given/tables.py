"""Computes the features of given lists."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from pipeline.ranking.components import Components
from pipeline.ranking.context import Context
from pipeline.ranking.feature_tables import FeatureTable, compute_features
from pipeline.ranking.features.click_rates import ClickRates
from pipeline.ranking.features.exposure import Exposure
from pipeline.ranking.given.candidates import GivenCandidates
from pipeline.ranking.given.features import ClickRateRanks, ExposureRanks, GivenOrder, OwnInList
from pipeline.ranking.given.similar_lists import SimilarLists
from pipeline.ranking.scorer import Scorer

_RANKS = {ClickRates: ClickRateRanks, Exposure: ExposureRanks}
# Only these have something to say of an item without interactions.
_FOR_BLANK_ITEMS = (GivenOrder, OwnInList, SimilarLists, *_RANKS, *_RANKS.values())


@cache
def given_components(components: Components) -> Components:
    """Return the feature groups of a model's reranker for given lists: its usual ones, and a few more."""
    ranks = (ranks for group, ranks in _RANKS.items() if group in components.groups)
    return Components((), (GivenOrder, OwnInList, SimilarLists, *ranks, *components.groups))


def given_tables(
    context: Context, candidates: GivenCandidates, models: Sequence[tuple[Scorer, Components]]
) -> Iterator[FeatureTable]:
    """Yield each model's features of the lists. The models must agree in `Components.shared`."""
    queries, common = candidates.queries, models[0][1].shared
    shared = np.zeros((len(common.features), *candidates.item.shape), np.float32)
    compute_features(context, common, common.groups, queries, candidates, shared)
    for scorer, components in models:
        own, groups = queries.for_model(scorer), components.groups[len(common.groups) :]
        values = np.zeros((len(components.features), *candidates.item.shape), np.float32)
        values[: len(shared)] = shared
        compute_features(context, components, groups, own, candidates, values)
        for group, rows in components.slices.items():
            if group not in _FOR_BLANK_ITEMS:
                values[rows, candidates.is_blank] = 0
        yield FeatureTable(own, candidates, candidates.count, values)
