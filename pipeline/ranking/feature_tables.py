"""The first two steps of ranking: retrieve each query's candidates, and compute their features."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.errors import InputError
from pipeline.kernels.threads import kernel
from pipeline.ranking.candidates.base import MOST_QUOTA, NO_LIMIT, Candidates, CandidateSource, Offer
from pipeline.ranking.components import Components
from pipeline.ranking.context import Context
from pipeline.ranking.features.base import FeatureGroup
from pipeline.ranking.queries import Queries
from pipeline.ranking.scorer import Scorer

# Given the candidates that the sources offered, it returns any further items that lists may need.
Backfill = Callable[[Candidates], Sequence[Offer]]


class FeatureTable(NamedTuple):
    """One model's candidates and their features."""

    queries: Queries  # with that model's scorer
    candidates: Candidates
    offered: Array  # per query: how many of its candidates came from a source. Backfill follows them.
    values: Array  # features × queries × candidates


def feature_tables(
    context: Context,
    queries: Queries,
    models: Sequence[tuple[Scorer, Components]],
    backfill: Backfill = lambda candidates: (),
) -> Iterator[FeatureTable]:
    """Yield each model's table, exactly as it would be alone. They must agree in `Components.shared`."""
    common = models[0][1].shared
    shared = Candidates.offered(queries, _offers(context, common.sources, queries))
    retrieved = []
    for scorer, components in models:
        own = queries.for_model(scorer)
        offered = shared.extended(_offers(context, components.sources[len(common.sources) :], own))
        retrieved.append((own, offered.extended(backfill(offered)), offered.count))

    if len(models) > 1:
        union = shared.extended([Offer(candidates.item) for _, candidates, _ in retrieved])
        union_values = np.zeros((len(common.features), *union.item.shape), np.float32)
        compute_features(context, common, common.groups, queries, union, union_values)
    for (_, components), (own, candidates, offered_count) in zip(models, retrieved, strict=True):
        values, groups = (
            np.zeros((len(components.features), *candidates.item.shape), np.float32),
            components.groups,
        )
        if len(models) > 1:
            _copy(union.item, union_values, shared.count, candidates.item, queries.slots, values)
            groups = groups[len(common.groups) :]
        compute_features(context, components, groups, own, candidates, values)
        yield FeatureTable(own, candidates, offered_count, values)


def compute_group(
    context: Context, group: type[FeatureGroup], queries: Queries, candidates: Candidates, out: Array
) -> None:
    """Write one group's features into `out`, which holds zeros. They are all finite afterwards."""
    returned = context.get(group).compute(queries, candidates, out)  # type: ignore[func-returns-value]
    if returned is not None and returned is not out:
        raise InputError(
            f"`compute` of the feature group {group.name!r} must write into `out`, as in `out[0] = values`, "
            "and return nothing."
        )
    if not group.is_always_finite:
        np.putmask(out, ~np.isfinite(out), 0)


def _offers(context: Context, sources: Iterable[type[CandidateSource]], queries: Queries) -> list[Offer]:
    offers = []
    for source in sources:
        items = np.asarray(context.get(source).retrieve(queries))
        if items.ndim != 2 or len(items) != len(queries) or (items.size and items.dtype.kind not in "iu"):
            raise InputError(
                f"The candidate source {source.name!r} must return integer item codes, in a row for each "
                f"of the {len(queries)} queries. It returned {items.dtype.name} of shape {items.shape}."
            )
        if not items.size:
            continue
        if items.dtype != np.int32:  # A cast alone would turn a huge code into some item's.
            is_item = (items >= 0) & (items < len(queries.state.items))
            items = np.where(is_item, items.astype(np.int32), UNKNOWN)
        quota, limit = min(source.quota, MOST_QUOTA), min(source.limit, NO_LIMIT)
        offers.append(Offer(items, quota, limit))
    return offers


def compute_features(
    context: Context,
    components: Components,
    groups: Iterable[type[FeatureGroup]],
    queries: Queries,
    candidates: Candidates,
    values: Array,
) -> None:
    """Write the features of these `groups` into their places in a table of all the `components`."""
    for group in groups:
        compute_group(context, group, queries, candidates, values[components.slices[group]])


@kernel
def _copy(union: Array, source: Array, shared: Array, item: Array, slots: Array, target: Array) -> None:
    """Copy the features of `item` from those of `union`.

    Each query's `shared` first ones are the same in both.
    """
    places = np.empty(item.shape[1], np.int64)
    for query in range(len(item)):
        first, end = shared[query], np.count_nonzero(item[query] != UNKNOWN)
        others = union[query, first : np.count_nonzero(union[query] != UNKNOWN)]
        for at, other in enumerate(others):
            slots[other] = first + at
        for at in range(first, end):
            places[at] = slots[item[query, at]]
        for other in others:
            slots[other] = UNKNOWN
        for feature in range(len(source)):
            values, copy = source[feature, query], target[feature, query]
            for at in range(first):
                copy[at] = values[at]
            for at in range(first, end):
                copy[at] = values[places[at]]
