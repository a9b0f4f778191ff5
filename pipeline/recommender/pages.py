"""Fills several scenarios for one visitor, with no item twice."""

from collections.abc import Callable, Sequence

import numpy as np

from pipeline.data.log import GUEST, UNKNOWN, Array
from pipeline.kernels.threads import serial_blas
from pipeline.ranking.live import LiveContext
from pipeline.ranking.queries import Queries
from pipeline.ranking.ranker import ListShape, Ranker
from pipeline.ranking.related.together import Together
from pipeline.ranking.rules.pins import pinnable
from pipeline.ranking.state.state import State
from pipeline.recommender.kinds import RERANKED, Kinds, ScoredTable
from pipeline.recommender.lists import CheckedRequest


def page_lists(
    requests: Sequence[CheckedRequest], live: LiveContext, ranker: Ranker, together: Callable[[], Together]
) -> list[dict[str, Array]]:
    """Return the columns of each request's list. They are for one user, and an earlier list chooses first."""
    with serial_blas(), live.reading() as context:
        state, kinds = context.state, requests[0].kinds(context, ranker, together)
        users, items = requests[0].users(state) or [GUEST], len(state.items)
        shapes = [checked.shape(state, users, min(checked.request.n, items)) for checked in requests]
        queries = _queries(requests, state, users)
        tables = _shared_tables(kinds, requests, queries, shapes)
        needed = [_needed_by_pins(shape) for shape in shapes]

        answers, is_free = [], requests[0].free_items(state, shapes[0].rules)
        for at, (checked, query, shape) in enumerate(zip(requests, queries, shapes, strict=True)):
            is_open = is_free
            if kept_back := set().union(*needed[at + 1 :]) - needed[at]:
                is_open = _less(is_free, shape.rules.with_variants(np.array(list(kept_back))), items)
            made = kinds.lists(checked.scenario, query, shape, is_open, tables.get(query))
            answers.append(checked.answered(kinds, made))
            if at + 1 < len(requests):
                listed = made.ranked.lists.item
                is_free = _less(is_free, shape.rules.with_variants(listed[listed != UNKNOWN]), items)
    return [checked.columns(users, [answer]) for checked, answer in zip(requests, answers, strict=True)]


def _queries(requests: Sequence[CheckedRequest], state: State, users: list[str]) -> list[Queries]:
    """Return each request's query. Requests that would make equal ones get the same."""
    made: dict[tuple[str | int | None, ...], Queries] = {}
    found, timelines = [], requests[0].timelines(state, users)
    for checked in requests:
        repeats = checked.request.repeats
        exclude_seen = state.feedback.exclude_seen if repeats is None else repeats == "none"
        if (key := (checked.request.horizon, exclude_seen, checked.max_impressions)) not in made:
            made[key] = checked.queries(state, users, timelines)
        found.append(made[key])
    return found


def _shared_tables(
    kinds: Kinds, requests: Sequence[CheckedRequest], queries: Sequence[Queries], shapes: Sequence[ListShape]
) -> dict[Queries, ScoredTable | None]:
    """Score candidates, which is most of a list's cost, once for all lists with one query."""
    needs: dict[Queries, list[ListShape]] = {}
    for checked, query, shape in zip(requests, queries, shapes, strict=True):
        if checked.scenario.kind in RERANKED:
            needs.setdefault(query, []).append(shape)
    return {query: kinds.scored_table(query, own) for query, own in needs.items() if len(own) > 1}


def _needed_by_pins(shape: ListShape) -> set[int]:
    """Return the items that the shape's pins cannot do without, as they have no more items than ranks."""
    found = [(pin, pinnable(pin, shape.rules).nonzero()[0]) for pin in shape.rules.pins]
    return {item for pin, items in found if len(items) <= len(pin.ranks) for item in items.tolist()}


def _less(is_free: Array | None, taken: Array, items: int) -> Array:
    is_free = np.ones(items, bool) if is_free is None else is_free.copy()
    is_free[taken] = False
    return is_free
