"""Answers a request that brings its own `items`, with those items in a new order."""

import numpy as np

from pipeline.data.log import GUEST, UNKNOWN, Array, Vocabulary
from pipeline.errors import InputError
from pipeline.kernels.order import offsets
from pipeline.kernels.threads import blocks, run_jobs
from pipeline.models.top_n import Lists
from pipeline.ranking.context import Context
from pipeline.ranking.explanations import explanations
from pipeline.ranking.given.candidates import GivenCandidates
from pipeline.ranking.given.scores import Scored, score_given
from pipeline.ranking.live import LiveContext
from pipeline.ranking.queries import QUERIES_PER_BLOCK, ItemSets, Queries, in_rows
from pipeline.ranking.ranker import Ranked, Ranker
from pipeline.ranking.reasons import Reason
from pipeline.ranking.rules import Rules
from pipeline.ranking.rules.finishing import finish
from pipeline.ranking.rules.pins import choice_rules, choose_pinned, with_pins
from pipeline.recommender import tables
from pipeline.recommender.explaining import PINNED, PINNED_TEXT, reasons_for
from pipeline.recommender.inputs import distinct_ids
from pipeline.recommender.kinds import Made
from pipeline.recommender.lists import CheckedRequest


def given_lists(
    checked: CheckedRequest, live: LiveContext, ranker: Ranker, threads: int | None
) -> dict[str, Array]:
    """Return each user's order as columns. Here an item's code is its place in the request."""
    request = checked.request
    if checked.scenario.kind != "personal":
        raise InputError(
            f"items needs a scenario of the kind personal, and this one is {checked.scenario.kind}."
        )
    with live.reading() as context:
        users = checked.users(context.state) or [GUEST]
        given = Vocabulary(distinct_ids(request.items, context.state.items))
    if not len(given):
        return checked.columns([], [])
    rules = checked.rules.among(given).without(np.flatnonzero(given.ids == checked.item), len(given))

    def answer(block: slice) -> tables.Answered:
        with live.reading() as context:
            queries = checked.queries(context.state, users[block])
            codes = context.state.items.lookup(given.ids)
            scored, scores = _scored(context, ranker, queries, codes)
            may_hold = _may_hold(queries, np.tile(codes, (len(queries), 1)), request.repeats == "only")
            scores[~may_hold] = -np.inf
            lists, is_pinned = _finished(scores, rules)
            pinned, texts = is_pinned[lists.item != UNKNOWN], []
            if request.explain:
                texts = _explanations(context, queries, scored, lists, codes)
                texts = [PINNED_TEXT if is_so else text for text, is_so in zip(texts, pinned, strict=True)]
            answered = tables.Answered.of(lists, given.ids, scored.is_personal, texts)
            if not request.reasons:
                return answered
            reasons = zip(_reasons(context, checked, queries, lists, codes), pinned, strict=True)
            return answered._replace(reasons=[PINNED if is_so else reason for reason, is_so in reasons])

    return checked.columns(users, run_jobs(answer, blocks(len(users), QUERIES_PER_BLOCK), threads))


def _scored(context: Context, ranker: Ranker, queries: Queries, codes: Array) -> tuple[Scored, Array]:
    """Score the items of these `codes` for each query. The array has their scores in the given order."""
    known_first = np.argsort(codes == UNKNOWN, kind="stable")
    item, position = np.tile(codes[known_first], (len(queries), 1)), np.tile(known_first + 1, len(queries))
    (scored,) = score_given(context, [ranker], GivenCandidates.of(queries, in_rows(item), position))
    return scored, np.ascontiguousarray(scored.scores[:, np.argsort(known_first)])


def _in_state_codes(lists: Lists, codes: Array) -> Array:
    return np.where(lists.item == UNKNOWN, UNKNOWN, codes[lists.item])


def _may_hold(queries: Queries, items: Array, only_repeats: bool) -> Array:
    is_free = ~queries.barred.holds(items)
    return is_free & queries.repeatable.holds(items) if only_repeats else is_free


def _finished(scores: Array, rules: Rules) -> tuple[Lists, Array]:
    """Return the lists under the rules, and which places are pinned. Equal scores keep the given order."""
    n, places = scores.shape[1], np.arange(scores.shape[1])
    lists = finish(scores.copy(), places, n, rules)
    if not rules.pins:
        return lists, np.zeros(lists.item.shape, bool)
    is_barred = scores == -np.inf
    barred = ItemSets(offsets(is_barred.sum(axis=1)), is_barred.nonzero()[1])
    chosen = choose_pinned(
        barred, False, n, rules, lambda pin: finish(scores.copy(), places, n, choice_rules(pin, rules))
    )
    return with_pins(lists, chosen, n, rules)


def _reasons(
    context: Context, checked: CheckedRequest, queries: Queries, lists: Lists, codes: Array
) -> list[Reason]:
    item = _in_state_codes(lists, codes)
    made = Made(Ranked(Lists(item, lists.score), queries.is_known, queries), checked.scenario)
    known = iter(reasons_for(context, made, checked.at))
    return [Reason() if code == UNKNOWN else next(known) for code in item[lists.item != UNKNOWN]]


def _explanations(
    context: Context, queries: Queries, scored: Scored, lists: Lists, codes: Array
) -> list[str]:
    item = _in_state_codes(lists, codes)
    queries = queries.for_model(scored.ranker.scorer)
    ranked = Ranked(Lists(item, lists.score), scored.is_personal, queries, scored.table)
    texts = np.full(item.shape, "given, and nothing is known of this item", object)
    texts[item != UNKNOWN] = explanations(context, scored.ranker, ranked)
    return list(texts[lists.item != UNKNOWN])
