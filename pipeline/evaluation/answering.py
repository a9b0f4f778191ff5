"""Makes a holdout's lists for several models at once, so that what they share is computed once."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd

from pipeline.data.log import Array, EventLog
from pipeline.evaluation.holdout import LENGTHS, Holdout, period_of
from pipeline.kernels.threads import blocks, run_jobs
from pipeline.ranking.components import sharing
from pipeline.ranking.context import Context
from pipeline.ranking.earlier import with_earlier
from pipeline.ranking.given.examples import replay_lists
from pipeline.ranking.given.scores import score_given
from pipeline.ranking.queries import QUERIES_PER_BLOCK, Queries
from pipeline.ranking.ranker import ListShape, Ranked, Ranker, completed, rank
from pipeline.ranking.replay import in_stretches, replay
from pipeline.ranking.rules import Rulebook, Rules
from pipeline.recommender import tables

Rankers = Mapping[str, Ranker]
Block = dict[str, tables.Answered]  # by label


def later_lists(
    context: Context, rankers: Rankers, holdout: Holdout, threads: int
) -> dict[str, pd.DataFrame]:
    """Return each ranker's lists as of the cut."""
    shape = ListShape(max(LENGTHS), _rules(context, holdout.rulebook, holdout.rule_times[0]))
    users = holdout.users.index.tolist()
    return _at_the_cut(context, rankers, holdout, users, shape, [shape.rules.variety], threads)[0]


def varied_lists(
    context: Context, rankers: Rankers, holdout: Holdout, threads: int
) -> dict[str, pd.DataFrame]:
    """Return some users' lists at each of the holdout's `varieties`.

    They hold no new items, which would hide the effect of variety.
    """
    if not holdout.varieties or not (users := holdout.varied_users):
        return {}
    rules = _rules(context, holdout.rulebook, holdout.rule_times[0])._replace(new_items=0)
    shape, varieties = ListShape(LENGTHS[0], rules), holdout.varieties
    found = _at_the_cut(context, rankers, holdout, users, shape, varieties, threads)
    return {
        label: pd.concat(lists[label].assign(variety=v) for v, lists in zip(varieties, found, strict=True))
        for label in rankers
    }


def _at_the_cut(
    context: Context,
    rankers: Rankers,
    holdout: Holdout,
    users: list[str],
    shape: ListShape,
    varieties: Sequence[float],
    threads: int,
) -> list[dict[str, pd.DataFrame]]:
    """Return the users' lists at each of `varieties`, which share their candidates and features."""
    state, user = context.state, context.state.users.lookup(users)
    shapes = [shape._replace(rules=shape.rules._replace(variety=variety)) for variety in varieties]

    def answer(rows: slice) -> list[Block]:
        queries = Queries.at_present(state, with_earlier(state, state.timelines(user[rows]), users[rows]))
        queries.max_impressions = holdout.rules.max_impressions
        found: list[Block] = [{} for _ in shapes]
        for group in groups:
            ranked = rank(context, list(group.values()), queries, shapes[0])
            for (label, ranker), first in zip(group.items(), ranked, strict=True):
                others = (_ranked_again(context, ranker, first, other) for other in shapes[1:])
                for block, own in zip(found, chain([first], others), strict=True):
                    block[label] = _as_answered(context, own)
        return found

    # One block goes ahead, so that what is made on first use is made once.
    groups, parts = _groups(rankers), blocks(len(users) if rankers else 0, QUERIES_PER_BLOCK)
    answers = run_jobs(answer, parts[:1], 1) + run_jobs(answer, parts[1:], threads)
    return [_frames(rankers, users, [own[at] for own in answers]) for at in range(len(shapes))]


def _ranked_again(context: Context, ranker: Ranker, first: Ranked, shape: ListShape) -> Ranked:
    """Return the lists of `first`'s queries in a shape that needs the same candidates."""
    if first.table is None:
        return next(rank(context, [ranker], first.queries, shape))
    return completed(context, ranker, ranker.rerank(context, first.table, shape), shape)


def next_lists(
    context: Context, rankers: Rankers, holdout: Holdout, window: EventLog, threads: int = 1
) -> dict[str, pd.DataFrame]:
    """Return each user's list as of their moment in `window`, whose events the context takes in."""
    targets = holdout.next_targets.drop_duplicates("user")
    users, now = targets["user"].to_numpy(object), targets["time"].to_numpy(np.int64, copy=True)
    flags = np.ones(len(users), bool), np.full(len(users), context.state.feedback.exclude_seen)

    def answer(group: Rankers, own: Context, stretch: slice) -> list[Block]:
        # Rankers and rulebooks keep what they made for the last context, so each stretch has its own.
        group, rulebook, answers = {k: copy(v) for k, v in group.items()}, Rulebook(holdout.rules), []
        for _, block in replay(own.state, window, *(column[stretch] for column in (users, now, *flags))):
            block.max_impressions = holdout.rules.max_impressions
            periods = period_of(holdout.rule_times, block.now)
            for period in np.unique(periods).tolist():
                rows = np.flatnonzero(periods == period)
                part = block if len(rows) == len(block) else block.take(rows)
                rules = _rules(own, rulebook, holdout.rule_times[period])
                answers.append(_answered(own, group, part, ListShape(LENGTHS[0], rules)))
        return answers

    frames: dict[str, pd.DataFrame] = {}
    for number, group in enumerate(_groups(rankers)):
        own = context.restarted() if number else context
        found = in_stretches(partial(answer, group), own, len(users), threads)
        frames |= _frames(group, users.tolist(), list(chain(*found)))
    return frames


def given_lists(
    context: Context, rankers: Rankers, holdout: Holdout, window: EventLog, threads: int = 1
) -> dict[str, pd.DataFrame]:
    """Return each ranker's score for each row of the holdout's shown lists, as of that list's moment.

    A model that has not learned from shown lists is left out. It cannot know how much of a click is owed to
    the position, so the site's own order would always seem better.
    """
    if (shown := holdout.shown) is None:
        return {}

    def score(group: Rankers, own: Context, stretch: slice) -> list[list[Array]]:
        lists = shown.take(np.arange(stretch.start, stretch.stop))
        return [
            [found.scores[candidates.is_listed] for found in score_given(own, [*group.values()], candidates)]
            for _, candidates in replay_lists(own.state, window, lists)
        ]

    able = {k: own for k, own in rankers.items() if own.given_network or own.model.follows_popularity}
    frames = {}
    for group in _groups(able):
        found = in_stretches(partial(score, group), context.restarted(), len(shown.time), threads)
        for label, scores in zip(group, zip(*chain(*found), strict=True), strict=True):
            frames[label] = pd.DataFrame({"score": np.concatenate(scores)})
    return frames


def _rules(context: Context, rulebook: Rulebook, now: int) -> Rules:
    return rulebook.standing(context.state.items, context.state.catalogue, int(now))


def _groups(rankers: Rankers) -> list[Rankers]:
    groups = sharing({label: ranker.components for label, ranker in rankers.items()})
    return [{label: rankers[label] for label in labels} for labels in groups]


def _answered(context: Context, rankers: Rankers, queries: Queries, shape: ListShape) -> Block:
    found = zip(rankers, rank(context, list(rankers.values()), queries, shape), strict=True)
    return {label: _as_answered(context, own) for label, own in found}


def _as_answered(context: Context, ranked: Ranked) -> tables.Answered:
    return tables.Answered.of(ranked.lists, context.state.items.ids, ranked.is_personal, [])


def _frames(rankers: Rankers, users: list[str], answers: Sequence[Block]) -> dict[str, pd.DataFrame]:
    lists = {
        k: tables.lists(("user", "item"), users, [block[k] for block in answers], False) for k in rankers
    }
    return {label: frame[["user", "item", "rank"]] for label, frame in lists.items()}
