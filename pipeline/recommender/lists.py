"""Answers a request for users' lists."""

from collections.abc import Callable

import numpy as np

from pipeline.config.scenarios import Scenario
from pipeline.data.events import as_time
from pipeline.data.ids import as_id
from pipeline.data.log import GUEST, UNKNOWN, Array, EventLog
from pipeline.data.logins import Span
from pipeline.kernels.allocator import keep_freed_memory
from pipeline.kernels.threads import blocks, run_jobs
from pipeline.ranking.context import Context
from pipeline.ranking.live import LiveContext
from pipeline.ranking.queries import QUERIES_PER_BLOCK, Queries
from pipeline.ranking.ranker import ListShape, Ranker
from pipeline.ranking.related.together import Together
from pipeline.ranking.rules import CatalogueRules, Rules
from pipeline.ranking.state.state import State
from pipeline.ranking.state.timelines import Timelines
from pipeline.recommender import tables
from pipeline.recommender.explaining import explained, reasons_for
from pipeline.recommender.inputs import distinct_ids, event_log
from pipeline.recommender.kinds import RERANKED, Kinds, Made
from pipeline.recommender.requests import ListRequest
from pipeline.recommender.rules import RequestRules
from pipeline.recommender.timelines import OwnEvents, last_times, until, with_basket
from pipeline.recommender.visiting import Visiting

_SCORES_PER_BLOCK = 1 << 19
_LONG_LIST = 1000  # Backfill makes a longer one's feature table large, so fewer share a block.
_PLAIN = Scenario()


class CheckedRequest:
    """A request whose inputs are checked and whose conditions are evaluated. Make it before taking a lock."""

    def __init__(
        self, request: ListRequest, standing: CatalogueRules, log: EventLog, visiting: Visiting
    ) -> None:
        """If the request names a scenario, `standing` must be the rules within it."""
        self.basket = distinct_ids(request.basket) if request.basket else []
        if self.basket:
            request = request.model_copy(update={"deny": [*self.basket, *(request.deny or ())]})
        self.request, self.scenario = request, standing.scenario or _PLAIN
        self.item = None if request.item is None else as_id(request.item)
        self.at = None if request.at is None else as_time(request.at)
        self.max_impressions = standing.settings.max_impressions
        self._own_events = OwnEvents(event_log(request.events, log), visiting.visitors)
        self._visiting = visiting
        self.rules = RequestRules(visiting.rules(standing, request), request, request.variety, self.at)

    def users(self, state: State) -> list[str]:
        """Return the users who get a list. A basket or an item without a user is a guest's."""
        return distinct_ids(self.request.users, state.users) or [GUEST] * bool(self.basket or self.item)

    def timelines(self, state: State, users: list[str]) -> Timelines:
        return self._own_events.timelines(state, users)

    def queries(self, state: State, users: list[str], timelines: Timelines | None = None) -> Queries:
        """Return the users' queries, from their `timelines` if the caller has those."""
        request, timelines = self.request, self.timelines(state, users) if timelines is None else timelines
        now: Array | int = state.now if self.at is None else self.at
        if self.at is not None:
            timelines = until(timelines, self.at)
        if self.basket:
            now = np.maximum(now, last_times(timelines))  # A basket is the last thing that its user did.
            timelines = with_basket(timelines, state.items.lookup(self.basket), now)
        exclude_seen = None if request.repeats is None else request.repeats == "none"
        if request.items is not None:
            exclude_seen = bool(exclude_seen)
        queries = Queries.at_present(state, timelines, _is_next(request, timelines), now, exclude_seen)
        queries.max_impressions = self.max_impressions
        if state.impressions.size:
            queries.spans = self._spans(state, users, timelines)
        self._visiting.give_lifts(queries, users, request.context)
        return queries

    def _spans(self, state: State, users: list[str], timelines: Timelines) -> list[list[Span]]:
        """Return the ids whose impressions are each user's, or nothing if their timelines' own are all.

        A timeline that `at` has cut short may have lost its user's code.
        """
        visitors = self._visiting.visitors
        logins, forgotten, users = visitors.logins, visitors.forgotten, visitors.unless_forgotten(users)
        others = [logins.spans(user) if logins else [] for user in users]
        if forgotten:
            others = [[span for span in own if span.id not in forgotten] for own in others]
        if any(others) or (self.at is not None and (timelines.user != state.users.lookup(users)).any()):
            return [[Span(user), *own] for user, own in zip(users, others, strict=True)]
        return []

    def shape(self, state: State, users: list[str], n: int) -> ListShape:
        return ListShape(n, self.rules.of(state), self.request.repeats == "only", users)

    def free_items(self, state: State, rules: Rules) -> Array | None:
        """Tell for each item whether it is not the page's own or a variant of that. None stands for all."""
        if self.item is None or (code := state.items.lookup([self.item]))[0] == UNKNOWN:
            return None
        is_free = np.ones(len(state.items), bool)
        is_free[rules.with_variants(code)] = False
        return is_free

    def kinds(self, context: Context, ranker: Ranker, together: Callable[[], Together]) -> Kinds:
        return Kinds(context, ranker, together, self.at, self.item, self.basket)

    def answered(self, kinds: Kinds, made: Made) -> tables.Answered:
        texts = explained(kinds, made) if self.request.explain else []
        ranked, ids = made.ranked, kinds.context.state.items.ids
        answered = tables.Answered.of(ranked.lists, ids, ranked.is_personal, texts)
        if not self.request.reasons:
            return answered
        return answered._replace(reasons=reasons_for(kinds.context, made, self.at))

    def columns(self, users: list[str], answers: list[tables.Answered]) -> dict[str, Array]:
        """Return the lists as columns. A guest's `user` is empty."""
        shown = [""] if users == [GUEST] else users
        columns = tables.list_columns(("user", "item"), shown, answers, self.request.explain)
        return columns | tables.reason_columns(answers) if self.request.reasons else columns


def user_lists(
    request: ListRequest,
    live: LiveContext,
    ranker: Ranker,
    standing: CatalogueRules,
    threads: int | None,
    together: Callable[[], Together],
    visiting: Visiting,
) -> dict[str, Array]:
    """Return the lists as columns."""
    log = live.context.state.log
    checked = CheckedRequest(request, standing, log, visiting)
    with live.reading() as context:
        users, n = checked.users(context.state), min(request.n, len(context.state.items))

    def answer(block: slice) -> tables.Answered:
        with live.reading() as context:
            state, kinds = context.state, checked.kinds(context, ranker, together)
            queries = checked.queries(state, users[block])
            shape = checked.shape(state, users[block], n)
            is_free = checked.free_items(state, shape.rules)
            return checked.answered(kinds, kinds.lists(checked.scenario, queries, shape, is_free))

    if ranker.networks and checked.scenario.kind in RERANKED:
        size = -(-QUERIES_PER_BLOCK // (1 + n // _LONG_LIST))
    else:
        size = rows_per_block(len(log.items))
    if len(users) > size:
        keep_freed_memory()
    return checked.columns(users, run_jobs(answer, blocks(len(users), size), threads))


def rows_per_block(items: int) -> int:
    """Return how many lists to make at once, where each scores so many `items`."""
    return max(16, _SCORES_PER_BLOCK // items)


def _is_next(request: ListRequest, timelines: Timelines) -> Array:
    """Return for each user whether the list is for the next item. Another user's event never decides it."""
    rows = len(timelines)
    if request.items is not None:
        return np.ones(rows, bool)
    if request.horizon or request.at is not None or request.basket:
        return np.full(rows, request.horizon != "later")
    return np.asarray(timelines.changed | ~timelines.shows_interest)
