"""Finds the first cause for which a user's list lacks an item."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from pipeline.config.rules import RuleSettings
from pipeline.data.exports.stock import is_available
from pipeline.data.log import UNKNOWN, Array, Vocabulary
from pipeline.ranking.queries import Queries
from pipeline.ranking.ranker import ListShape
from pipeline.ranking.rules import CatalogueRules, Rules, moment_or_clock
from pipeline.ranking.state.counts import USERS
from pipeline.recommender.kinds import Kinds, Made
from pipeline.recommender.lists import CheckedRequest

DEPTH = 1000  # A rank is looked for only so far down.
Cause = Literal[
    "listed",
    "unknown",
    "stock",
    "blocked",
    "rule",
    "seen",
    "capped",
    "no repeat",
    "subject",
    "no events",
    "no candidate",
    "variant",
    "limit",
    "displaced",
    "rank",
]


class Diagnosis(NamedTuple):
    cause: Cause
    rank: int | None = None  # in the list, or else by score alone. None is past `DEPTH`.
    detail: str = ""  # the rule, the limited column, or the listed variant's id


def barred_by_rules(standing: CatalogueRules, own: CatalogueRules, item: str) -> Diagnosis | None:
    """Return what keeps an item out of a list whatever its user has done, if anything does.

    `own` are the `standing` rules as they hold for the list's scenario and visitor.
    """
    catalogue, alone, now = own.catalogue, Vocabulary([item]), moment_or_clock(None)
    if not is_available(catalogue)[catalogue.ids.lookup([item])[0]]:
        return Diagnosis("stock")
    if any(edit.item == item and edit.action == "block" for edit in own.evaluate(now).edits):
        return Diagnosis("blocked")
    for rule, settings in _single_rules(standing, own):
        passes = own.encoded(own.evaluated(settings, None, now), alone, is_states=False).passes
        if passes is not None and not passes[0]:
            return Diagnosis("rule", detail=rule)
    return None


def _single_rules(standing: CatalogueRules, own: CatalogueRules) -> Iterator[tuple[str, RuleSettings]]:
    for owner, settings in (("the site's", standing.settings), ("this list's", own.scenario)):
        if settings and settings.deny:
            yield (
                f"it is among {owner} denied items",
                RuleSettings().model_copy(update={"deny": settings.deny}),
            )
        if settings and settings.where:
            yield f"it does not meet {owner} condition {settings.where}", RuleSettings(where=settings.where)


def diagnosed(checked: CheckedRequest, kinds: Kinds, item: str, limited: list[str]) -> Diagnosis:
    """Return the place in one user's list of an item that passes the rules, or the cause that it has none.

    `limited` names the column of each of the rules' limits per group.
    """
    state = kinds.context.state
    users, code = checked.users(state), int(state.items.lookup([item])[0])
    queries = checked.queries(state, users)
    shape = checked.shape(state, users, min(checked.request.n, len(state.items)))

    def lists(shape: ListShape) -> Made:
        return kinds.lists(checked.scenario, queries, shape, None)

    made = lists(shape)
    listed = made.ranked.lists.item[0]
    if code in listed:
        return Diagnosis("listed", listed.tolist().index(code) + 1)
    if cause := _barred_for_user(queries, shape, code):
        return Diagnosis(cause)
    if made.subjects is not None and code in shape.rules.with_variants(
        made.subjects[made.subjects != UNKNOWN]
    ):
        return Diagnosis("subject")
    order = _by_score_alone(kinds, made, shape, lists)
    if code not in order:
        if not state.counts.table[USERS, code]:
            return Diagnosis("no events")
        return Diagnosis("rank" if len(order) == DEPTH else "no candidate")
    rank, listed = order.index(code) + 1, listed[listed != UNKNOWN]
    is_placed = np.zeros(len(listed), bool) if made.is_pinned is None else made.is_pinned[0, : len(listed)]
    # An item that no listed one overtook would be missing with or without the limits.
    if rank > shape.n == len(listed) and not np.isin(listed[~is_placed], order[rank:]).any():
        return Diagnosis("rank", rank)
    return _passed_over(shape.rules, listed, code, state.items, limited)._replace(rank=rank)


def _barred_for_user(queries: Queries, shape: ListShape, code: int) -> Cause | None:
    if shape.only_repeats and code not in queries.repeatable.item:
        return "no repeat"
    if code not in queries.barred.item:
        return None
    timelines = queries.timelines
    return "seen" if queries.exclude_seen[0] and code in timelines.item[timelines.seen] else "capped"


def _by_score_alone(
    kinds: Kinds, made: Made, shape: ListShape, lists: Callable[[ListShape], Made]
) -> list[int]:
    """Return the order that the list would have without pins, limits, variants and places for new items."""
    rules = Rules(shape.rules.passes, variety=shape.rules.variety, boost=shape.rules.boost)
    long = shape._replace(n=min(DEPTH, len(kinds.context.state.items)), rules=rules)
    if (table := made.ranked.table) is not None and made.ranked.is_personal[0]:
        # A longer list would get more candidates than this one had.
        order = kinds.ranker.rerank(kinds.context, table, long).lists.item[0]
    else:
        order = lists(long).ranked.lists.item[0]
    return [item for item in order.tolist() if item != UNKNOWN]


def _passed_over(rules: Rules, listed: Array, code: int, items: Vocabulary, limited: list[str]) -> Diagnosis:
    if len(variants := np.intersect1d(listed, rules.with_variants(np.array([code])))):
        return Diagnosis("variant", detail=items.ids[variants[0]])
    for cap, column in zip(rules.caps, limited, strict=True):
        groups = (group for group in cap.groups[code] if group != UNKNOWN)
        if any(np.count_nonzero(cap.groups[listed] == group) >= cap.most for group in groups):
            return Diagnosis("limit", detail=column)
    return Diagnosis("displaced")
