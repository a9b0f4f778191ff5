"""Answers a request for users' lists."""

import numpy as np

from pipeline.data.events import as_time
from pipeline.data.log import GUEST, Array
from pipeline.kernels.threads import blocks, run_jobs
from pipeline.ranking.explanations import explanations
from pipeline.ranking.live import LiveContext
from pipeline.ranking.queries import QUERIES_PER_BLOCK, Queries
from pipeline.ranking.ranker import ListShape, Ranker, rank
from pipeline.ranking.rules import CatalogueRules
from pipeline.ranking.state.timelines import Timelines
from pipeline.recommender import tables
from pipeline.recommender.inputs import distinct_ids, event_log
from pipeline.recommender.requests import ListRequest
from pipeline.recommender.rules import RequestRules
from pipeline.recommender.timelines import OwnEvents, last_times, until, with_basket

_SCORES_PER_BLOCK = 1 << 19
_LONG_LIST = 1000  # Backfill makes a longer one's feature table large, so fewer share a block.


def user_lists(
    request: ListRequest, live: LiveContext, ranker: Ranker, standing: CatalogueRules, threads: int | None
) -> dict[str, Array]:
    """Return the lists as columns. A guest's `user` is empty."""
    log, basket = live.context.state.log, distinct_ids(request.basket or ())
    own_events = OwnEvents(event_log(request.events, log))
    at = None if request.at is None else as_time(request.at)
    if basket:
        request = request.model_copy(update={"deny": [*basket, *(request.deny or ())]})
    rules = RequestRules(standing, request, request.variety, at)
    with live.reading() as context:
        users = distinct_ids(request.users, context.state.users) or [GUEST] * bool(basket)
        n = min(request.n, len(context.state.items))

    def answer(block: slice) -> tables.Answered:
        with live.reading() as context:
            state = context.state
            timelines = own_events.timelines(state, users[block])
            now = np.full(len(timelines), state.now if at is None else at)
            if at is not None:
                timelines = until(timelines, at)
            if basket:
                now = np.maximum(now, last_times(timelines))  # A basket is the last thing that its user did.
                timelines = with_basket(timelines, state.items.lookup(basket), now)
            exclude_seen = None if request.repeats is None else request.repeats == "none"
            queries = Queries.at_present(state, timelines, _is_next(request, timelines), now, exclude_seen)
            shape = ListShape(n, rules.of(state), request.repeats == "only", users[block])
            (ranked,) = rank(context, [ranker], queries, shape)
            reasons = explanations(context, ranker, ranked) if request.explain else []
            return tables.Answered.of(ranked.lists, state.items.ids, ranked.is_personal, reasons)

    size = (
        -(-QUERIES_PER_BLOCK // (1 + n // _LONG_LIST)) if ranker.networks else rows_per_block(len(log.items))
    )
    answers = run_jobs(answer, blocks(len(users), size), threads)
    return tables.list_columns(
        ("user", "item"), [""] if users == [GUEST] else users, answers, request.explain
    )


def rows_per_block(items: int) -> int:
    """Return how many lists to make at once, where each scores so many `items`."""
    return max(16, _SCORES_PER_BLOCK // items)


def _is_next(request: ListRequest, timelines: Timelines) -> Array:
    """Return for each user whether the list is for the next item. Another user's event never decides it."""
    rows = len(timelines)
    if request.horizon or request.at is not None or request.basket:
        return np.full(rows, request.horizon != "later")
    is_newcomer = np.bincount(timelines.row, timelines.weight > 0, rows) == 0
    return np.asarray(timelines.changed | is_newcomer)
