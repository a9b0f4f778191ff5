"""Fills several scenarios for one visitor, with no item twice."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from pipeline.data.log import GUEST, UNKNOWN, Array
from pipeline.ranking.feature_tables import FeatureTable
from pipeline.ranking.live import LiveContext
from pipeline.ranking.queries import Queries
from pipeline.ranking.ranker import ListShape, Ranker
from pipeline.ranking.related.together import Together
from pipeline.ranking.rules.pins import pinnable
from pipeline.recommender.kinds import RERANKED, Kinds
from pipeline.recommender.lists import CheckedRequest

_NO_ITEMS = np.zeros(0, np.int32)


def page_lists(
    requests: Sequence[CheckedRequest], live: LiveContext, ranker: Ranker, together: Callable[[], Together]
) -> list[dict[str, Array]]:
    """Return the columns of each request's list. They are for one user, and an earlier list chooses first."""
    with live.reading() as context:
        state, kinds = context.state, requests[0].kinds(context, ranker, together)
        users, items = requests[0].users(state) or [GUEST], len(state.items)
        shapes = [checked.shape(state, users, min(checked.request.n, items)) for checked in requests]
        queries: dict[Hashable, Queries] = {}
        for checked in requests:
            if (key := _query_key(checked, state.feedback.exclude_seen)) not in queries:
                queries[key] = checked.queries(state, users)
        own_queries = [queries[_query_key(checked, state.feedback.exclude_seen)] for checked in requests]
        tables = _shared_tables(kinds, requests, own_queries, shapes)

        answers, taken = [], _NO_ITEMS
        for at, (checked, query, shape) in enumerate(zip(requests, own_queries, shapes, strict=True)):
            kept_back = np.setdiff1d(_needed_by_pins(shapes[at + 1 :]), _needed_by_pins([shape]))
            rules = shape.rules.without_products_of(np.append(taken, kept_back), items)
            made = kinds.lists(checked.scenario, query, shape._replace(rules=rules), tables.get(query))
            answers.append(checked.answered(kinds, made))
            taken = np.append(taken, made.ranked.lists.item[made.ranked.lists.item != UNKNOWN])
    return [checked.columns(users, [answer]) for checked, answer in zip(requests, answers, strict=True)]


def _query_key(checked: CheckedRequest, exclude_seen: bool) -> Hashable:
    """Return what is equal for two of a page's requests that have the same query."""
    repeats = checked.request.repeats or ("none" if exclude_seen else "mixed")
    return checked.request.horizon, "none" if repeats == "none" else "mixed", checked.max_impressions


def _shared_tables(
    kinds: Kinds, requests: Sequence[CheckedRequest], queries: Sequence[Queries], shapes: Sequence[ListShape]
) -> dict[Queries, FeatureTable | None]:
    """Compute candidates and features, which are most of a list's cost, once for all lists with one query."""
    needs: dict[Queries, list[ListShape]] = {}
    earlier = 0
    for checked, query, shape in zip(requests, queries, shapes, strict=True):
        if checked.scenario.kind in RERANKED:
            # The earlier lists may take any of its items.
            needs.setdefault(query, []).append(shape._replace(n=shape.n + earlier))
        earlier += shape.n
    return {query: kinds.shared_table(query, own) for query, own in needs.items() if len(own) > 1}


def _needed_by_pins(shapes: Sequence[ListShape]) -> Array:
    """Return the items that pins cannot do without, as they have no more items than ranks."""
    found = [
        (pin, np.flatnonzero(pinnable(pin, shape.rules))) for shape in shapes for pin in shape.rules.pins
    ]
    return np.concatenate([_NO_ITEMS, *(items for pin, items in found if len(items) <= len(pin.ranks))])
