"""Puts a holdout's questions to several models at once, so that what they share is computed once."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from pipeline.data.log import Array, EventLog
from pipeline.evaluation.holdout import LENGTHS, Holdout
from pipeline.kernels.threads import blocks, run_jobs
from pipeline.models.top_n import Lists
from pipeline.ranking import tables
from pipeline.ranking.ranker import ROWS_PER_BLOCK, Ask, Ranker, rank
from pipeline.ranking.replay import Replay
from pipeline.ranking.rules import Rules
from pipeline.ranking.stage import FirstStage
from pipeline.ranking.timelines import FOREVER


def later_lists(
    stage: FirstStage, rankers: Mapping[str, Ranker], holdout: Holdout, threads: int
) -> dict[str, pd.DataFrame]:
    """As of the cut."""
    rules = holdout.rulebook.standing(stage.state.items, stage.state.catalogue)
    return _at_the_cut(stage, rankers, holdout.users.index.tolist(), max(LENGTHS), rules, threads)


def varied_lists(
    stage: FirstStage, rankers: Mapping[str, Ranker], holdout: Holdout, threads: int
) -> dict[str, pd.DataFrame]:
    """The same for some users, at each of the holdout's `varieties`. New items would hide their effect."""
    rules = holdout.rulebook.standing(stage.state.items, stage.state.catalogue)._replace(new_items=0)
    users = holdout.varied_users
    found = {
        variety: _at_the_cut(stage, rankers, users, LENGTHS[0], rules._replace(variety=variety), threads)
        for variety in holdout.varieties
    }
    return {
        label: pd.concat(lists[label].assign(variety=variety) for variety, lists in found.items())
        for label in (rankers if found and users else ())
    }


def _at_the_cut(
    stage: FirstStage, rankers: Mapping[str, Ranker], users: list[str], n: int, rules: Rules, threads: int
) -> dict[str, pd.DataFrame]:
    state, user = stage.state, stage.state.users.lookup(users)

    def answer(block: slice) -> list[tuple[Lists, Array]]:
        rows = len(user[block])
        moments = np.full(rows, state.now), np.full(rows, FOREVER)
        ask = Ask(state.timelines(user[block]), np.zeros(rows, dtype=bool), *moments, n, rules)
        return rank(stage, list(rankers.values()), ask)

    # One block goes ahead, so that what is made on first use is made once.
    parts = blocks(len(users) if rankers else 0, ROWS_PER_BLOCK)
    return _frames(
        stage, rankers, users, run_jobs(answer, parts[:1], 1) + run_jobs(answer, parts[1:], threads)
    )


def next_lists(
    stage: FirstStage, rankers: Mapping[str, Ranker], holdout: Holdout, window: EventLog
) -> dict[str, pd.DataFrame]:
    """Each as of its user's moment in `window`, which the state then holds."""
    if not rankers:
        return {}
    questions, replay = holdout.next_targets.drop_duplicates("user"), Replay(stage.state, window)
    users, moment = questions["user"].tolist(), questions["time"].to_numpy(np.int64, copy=True)
    answers, rules = [], holdout.rulebook.standing(stage.state.items, stage.state.catalogue)
    for rows, timelines, pace in replay.blocks(stage.state.users.lookup(users), moment):
        ask = Ask(
            timelines, np.ones(len(timelines), dtype=bool), moment[rows], moment[rows], LENGTHS[0], rules
        )
        answers.append(rank(stage, list(rankers.values()), ask, pace))
    return _frames(stage, rankers, users, answers)


def _frames(
    stage: FirstStage,
    rankers: Mapping[str, Ranker],
    users: list[str],
    answers: Sequence[list[tuple[Lists, Array]]],
) -> dict[str, pd.DataFrame]:
    frames, ids = {}, stage.state.items.ids
    for at, label in enumerate(rankers):
        parts = [tables.Answered.of(block[at][0], ids, block[at][1], []) for block in answers]
        frames[label] = tables.lists(("user", "item"), users, parts, False)[["user", "item", "rank"]]
    return frames
