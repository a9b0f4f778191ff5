"""Answers a request for users' lists."""

import numpy as np

from pipeline.data.events import as_time
from pipeline.data.log import GUEST, Array
from pipeline.kernels.threads import blocks, run_jobs
from pipeline.ranking import tables
from pipeline.ranking.explanations import explanations
from pipeline.ranking.live import LiveStage
from pipeline.ranking.ranker import ROWS_PER_BLOCK, Ask, Ranker, rank
from pipeline.ranking.rules import CatalogueRules
from pipeline.ranking.state import State
from pipeline.ranking.timelines import FOREVER, Timelines
from pipeline.recommender.inputs import distinct_ids, event_log
from pipeline.recommender.requests import ListRequest
from pipeline.recommender.rules import RequestRules
from pipeline.recommender.timelines import OwnEvents, last_times, until, with_basket

_SCORES_PER_BLOCK = 1 << 19
# Newcomers get live popularity once so many events have come since the fit. A few stray ones change nothing.
_EVENTS_FOR_LIVE_POPULARITY = 20


def user_lists(
    request: ListRequest, live: LiveStage, ranker: Ranker, standing: CatalogueRules, threads: int | None
) -> dict[str, Array]:
    """Return the lists as columns. A guest's `user` is empty."""
    log, basket = live.stage.state.log, distinct_ids(request.basket or ())
    own_events = OwnEvents(event_log(request.events, log))
    at = None if request.at is None else as_time(request.at)
    if basket:
        request = request.model_copy(update={"deny": [*basket, *(request.deny or ())]})
    rules = RequestRules(standing, request, request.variety)
    with live.reading() as stage:
        users = distinct_ids(request.users, stage.state.users) or [GUEST] * bool(basket)
        n = min(request.n, len(stage.state.items))

    def answer(block: slice) -> tables.Answered:
        with live.reading() as stage:
            state = stage.state
            timelines = own_events.timelines(state, users[block])
            now = np.full(len(timelines), state.now if at is None else at)
            before = np.full(len(timelines), FOREVER if at is None else at + 1)
            if at is not None:
                timelines = until(timelines, at)
            if basket:
                now = np.maximum(now, last_times(timelines))  # A basket is the last thing that its user did.
                timelines = with_basket(timelines, state.items.lookup(basket), now)
            is_next = _is_next(request, timelines, state)
            ask = Ask(timelines, is_next, now, before, n, rules.of(state), request.repeats)
            ((lists, known),) = rank(stage, [ranker], ask)
            reasons = explanations(stage, ranker, ask, lists, known) if request.explain else []
            return tables.Answered.of(lists, state.items.ids, known, reasons)

    size = ROWS_PER_BLOCK if ranker.model.is_reranked else rows_per_block(len(log.items))
    answers = run_jobs(answer, blocks(len(users), size), threads)
    return tables.list_columns(
        ("user", "item"), [""] if users == [GUEST] else users, answers, request.explain
    )


def rows_per_block(items: int) -> int:
    """Return how many lists to make at once, where each scores so many `items`."""
    return max(16, _SCORES_PER_BLOCK // items)


def _is_next(request: ListRequest, timelines: Timelines, state: State) -> Array:
    """Return for each user whether the list is for the next item. Another user's event never decides it."""
    rows = len(timelines)
    if request.horizon or request.at is not None or request.basket:
        return np.full(rows, request.horizon != "later")
    is_next = np.zeros(rows, bool)
    if state.later_events >= _EVENTS_FOR_LIVE_POPULARITY:
        is_next = np.bincount(timelines.row, timelines.weight > 0, rows) == 0
    # An event of weight 0, such as an impression, is nothing that the user did.
    is_next[timelines.row[timelines.fresh & (timelines.weight != 0)]] = True
    return is_next
