"""What the reranker learns from: questions within a window, each with features as of its own moment."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline.data.log import Array, EventLog
from pipeline.kernels.order import offsets
from pipeline.kernels.threads import run_jobs
from pipeline.models.ndcg import ndcg
from pipeline.ranking.questions import next_moments, window_targets
from pipeline.ranking.ranker import ROWS_PER_BLOCK
from pipeline.ranking.replay import Replay
from pipeline.ranking.reranker import HORIZONS, Horizon, Reranker
from pipeline.ranking.samples import Examples, Wanted, sampled
from pipeline.ranking.scoring import Scorer
from pipeline.ranking.stage import FirstStage

_NEXT_QUESTIONS, _MOMENTS_PER_USER = 8000, 10
_LATER_QUESTIONS, _LATER_MOMENTS = 4000, 8


class _Asked(NamedTuple):
    user: Array  # in the window's codes
    moment: Array
    is_next: Array
    wanted: Wanted  # with items in the window's codes


def window_examples(
    stage: FirstStage, scorers: Sequence[Scorer], window: EventLog, seed: int, threads: int
) -> list[dict[Horizon, Examples]]:
    """For each model. No model may know of `window`, nor the stage, which is used up."""
    asked = _asked(stage, window, seed)
    blocks = -(-len(asked.user) // ROWS_PER_BLOCK)
    if not blocks:
        return [{} for _ in scorers]
    stretches = min(threads, stage.most_replays, blocks)
    ends = [blocks * at // stretches * ROWS_PER_BLOCK for at in range(stretches + 1)]
    stage.count()
    stages = [stage, *(stage.restarted() for _ in range(stretches - 1))]
    jobs = zip(stages, (slice(*pair) for pair in pairwise(ends)), strict=True)
    found = run_jobs(lambda job: _replayed(job[0], scorers, window, asked, job[1]), jobs, threads)
    return [
        {
            horizon: Examples.joined([e for part in found for e in part.pop((at, horizon))])
            for horizon in HORIZONS
        }
        for at in range(len(scorers))
    ]


def _replayed(
    stage: FirstStage, scorers: Sequence[Scorer], window: EventLog, asked: _Asked, stretch: slice
) -> dict[tuple[int, Horizon], list[Examples]]:
    """For a stretch of the questions, by the model's place and the horizon."""
    state, replay = stage.state, Replay(stage.state, window)
    user, moment = state.users.lookup(window.users.ids)[asked.user[stretch]], asked.moment[stretch]
    start, item = asked.wanted.start, state.items.lookup(window.items.ids)[asked.wanted.item]
    wanted = asked.wanted._replace(item=item[np.lexsort((item, np.repeat(start[:-1], np.diff(start))))])
    priors = {
        (at, horizon): Reranker.prior(horizon, scorer.model.settings.ranker).weights.linear
        for at, scorer in enumerate(scorers)
        for horizon in HORIZONS
    }
    parts: dict[tuple[int, Horizon], list[Examples]] = {key: [] for key in priors}
    for rows, timelines, pace in replay.blocks(user, moment):
        is_next, first = asked.is_next[stretch][rows], stretch.start + rows.start
        drawn = stage.candidates(scorers, timelines, is_next, moment[rows], moment[rows], pace=pace)
        for at, found in enumerate(drawn):
            for horizon, chosen in zip(HORIZONS, (~is_next, is_next), strict=True):
                parts[at, horizon].append(
                    sampled(found, np.flatnonzero(chosen), first, wanted, priors[at, horizon])
                )
    return parts


def _asked(stage: FirstStage, window: EventLog, seed: int) -> _Asked:
    state = stage.state
    targets = window_targets(state.log, window, state.feedback)
    questions = _questions(targets, int(state.log.time[-1]), window, seed)
    wanted = questions.reset_index().merge(
        targets[["user", "item", "time"]], on="user", suffixes=("", "_had")
    )
    wanted = wanted[wanted["time_had"].between(wanted["time"], wanted["until"])]
    pairs = np.unique(wanted["index"].to_numpy() << 32 | wanted["item"].to_numpy())
    counts = np.bincount(pairs >> 32, minlength=len(questions))
    user, moment = questions["user"].to_numpy(), questions["time"].to_numpy(np.int64, copy=True)
    # A hit is worth what it adds to NDCG, and less where a user had many items or is asked many times.
    worth = ndcg(np.ones((len(counts), 1)), counts) / np.sqrt(np.maximum(1, counts / 10))
    worth /= np.sqrt(questions.groupby(["is_next", "user"])["time"].transform("size").to_numpy())
    lot = (pd.util.hash_array(moment + seed) ^ pd.util.hash_array(user)).view(np.int64)
    is_next = questions["is_next"].to_numpy(bool, copy=True)
    return _Asked(user, moment, is_next, Wanted(offsets(counts), pairs & 0xFFFFFFFF, worth, lot))


def _questions(targets: pd.DataFrame, start: int, window: EventLog, seed: int) -> pd.DataFrame:
    """User, time, the end of the time that is asked about, and whether it is the next item; by time."""
    parts = [next_moments(targets, _MOMENTS_PER_USER, _NEXT_QUESTIONS, seed).assign(is_next=True)]
    parts[0]["until"] = parts[0]["time"]
    # Where users are few, they are asked more often.
    count = min(max(3, 2 * _LATER_QUESTIONS // max(targets["user"].nunique(), 1)), _LATER_MOMENTS)
    within = window.time[np.arange(1, count) * len(window) // count]
    for moment in sorted({start + 1, *within.tolist()}):
        users = targets.loc[(targets["known_since"] < moment) & (moment <= targets["time"]), ["user", "lot"]]
        users = users.drop_duplicates().nsmallest(_LATER_QUESTIONS // count, "lot")[["user"]]
        parts.append(users.assign(time=moment, until=window.time[-1], is_next=False))
    return pd.concat(parts).sort_values("time", kind="stable", ignore_index=True)
