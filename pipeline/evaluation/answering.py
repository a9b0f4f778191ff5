"""Makes a holdout's lists for several models at once, so that what they share is computed once."""

from collections.abc import Mapping, Sequence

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
from pipeline.ranking.ranker import ListShape, Ranker, rank
from pipeline.ranking.replay import replay
from pipeline.ranking.rules import Rules
from pipeline.recommender import tables

Rankers = Mapping[str, Ranker]
Block = dict[str, tables.Answered]  # by label


def later_lists(
    context: Context, rankers: Rankers, holdout: Holdout, threads: int
) -> dict[str, pd.DataFrame]:
    """Return each ranker's lists as of the cut."""
    shape = ListShape(max(LENGTHS), _rules(context, holdout))
    return _at_the_cut(context, rankers, holdout, holdout.users.index.tolist(), shape, threads)


def varied_lists(
    context: Context, rankers: Rankers, holdout: Holdout, threads: int
) -> dict[str, pd.DataFrame]:
    """Return some users' lists at each of the holdout's `varieties`.

    They hold no new items, which would hide the effect of variety.
    """
    rules = _rules(context, holdout)._replace(new_items=0)
    users, found = holdout.varied_users, {}
    for variety in holdout.varieties:
        shape = ListShape(LENGTHS[0], rules._replace(variety=variety))
        found[variety] = _at_the_cut(context, rankers, holdout, users, shape, threads)
    return {
        label: pd.concat(lists[label].assign(variety=variety) for variety, lists in found.items())
        for label in (rankers if found and users else ())
    }


def _at_the_cut(
    context: Context, rankers: Rankers, holdout: Holdout, users: list[str], shape: ListShape, threads: int
) -> dict[str, pd.DataFrame]:
    state, user = context.state, context.state.users.lookup(users)

    def answer(rows: slice) -> Block:
        queries = Queries.at_present(state, with_earlier(state, state.timelines(user[rows]), users[rows]))
        queries.max_impressions = holdout.rules.max_impressions
        return {k: v for group in groups for k, v in _answered(context, group, queries, shape).items()}

    # One block goes ahead, so that what is made on first use is made once.
    groups, parts = _groups(rankers), blocks(len(users) if rankers else 0, QUERIES_PER_BLOCK)
    return _frames(rankers, users, run_jobs(answer, parts[:1], 1) + run_jobs(answer, parts[1:], threads))


def next_lists(
    context: Context, rankers: Rankers, holdout: Holdout, window: EventLog
) -> dict[str, pd.DataFrame]:
    """Return each user's list as of their moment in `window`, whose events the context takes in."""
    targets = holdout.next_targets.drop_duplicates("user")
    frames: dict[str, pd.DataFrame] = {}
    users, now = targets["user"].tolist(), targets["time"].to_numpy(np.int64, copy=True)
    flags = np.ones(len(users), bool), np.full(len(users), context.state.feedback.exclude_seen)
    for number, group in enumerate(_groups(rankers)):
        own = context.restarted() if number else context
        queries = replay(own.state, window, np.array(users, object), now, *flags)
        answers = []
        for _, block in queries:
            block.max_impressions = holdout.rules.max_impressions
            periods = period_of(holdout.rule_times, block.now)
            for period in np.unique(periods):
                rows = np.flatnonzero(periods == period)
                part = block if len(rows) == len(block) else block.take(rows)
                shape = ListShape(LENGTHS[0], _rules(own, holdout, int(period)))
                answers.append(_answered(own, group, part, shape))
        frames |= _frames(group, users, answers)
    return frames


def given_lists(
    context: Context, rankers: Rankers, holdout: Holdout, window: EventLog
) -> dict[str, pd.DataFrame]:
    """Return each ranker's score for each row of the holdout's shown lists, as of that list's moment.

    A model that has not learned from shown lists is left out. It cannot know how much of a click is owed to
    the position, so the site's own order would always seem better.
    """
    if holdout.shown is None:
        return {}
    able = {k: own for k, own in rankers.items() if own.given_network or own.model.follows_popularity}
    parts: dict[str, list[Array]] = {label: [] for label in able}
    for group in _groups(able):
        own = context.restarted()
        for _, candidates in replay_lists(own.state, window, holdout.shown):
            for label, scored in zip(group, score_given(own, list(group.values()), candidates), strict=True):
                parts[label].append(scored.scores[candidates.is_listed])
    return {label: pd.DataFrame({"score": np.concatenate(scores)}) for label, scores in parts.items()}


def _rules(context: Context, holdout: Holdout, period: int = 0) -> Rules:
    """Return the holdout's rules at one of its `rule_times`, by default the cut's."""
    now = int(holdout.rule_times[period])
    return holdout.rulebook.standing(context.state.items, context.state.catalogue, now)


def _groups(rankers: Rankers) -> list[Rankers]:
    groups = sharing({label: ranker.components for label, ranker in rankers.items()})
    return [{label: rankers[label] for label in labels} for labels in groups]


def _answered(context: Context, rankers: Rankers, queries: Queries, shape: ListShape) -> Block:
    found = zip(rankers, rank(context, list(rankers.values()), queries, shape), strict=True)
    return {
        k: tables.Answered.of(own.lists, context.state.items.ids, own.is_personal, []) for k, own in found
    }


def _frames(rankers: Rankers, users: list[str], answers: Sequence[Block]) -> dict[str, pd.DataFrame]:
    lists = {
        k: tables.lists(("user", "item"), users, [block[k] for block in answers], False) for k in rankers
    }
    return {label: frame[["user", "item", "rank"]] for label, frame in lists.items()}
