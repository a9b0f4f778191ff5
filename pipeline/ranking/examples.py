"""What the reranker learns from: questions within a window, each with features as of its own moment."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pipeline.data.log import Array, EventLog
from pipeline.models.ndcg import ndcg
from pipeline.ranking.questions import next_moments, window_targets
from pipeline.ranking.replay import Replay
from pipeline.ranking.reranker import HORIZONS, Examples, Horizon, Reranker
from pipeline.ranking.scoring import Scorer
from pipeline.ranking.stage import Candidates, FirstStage

_NEXT_QUESTIONS, _MOMENTS_PER_USER = 8000, 10
_LATER_QUESTIONS, _LATER_MOMENTS = 4000, 8
_SAMPLED = 48  # of a question's other candidates, the likelier by the prior more often


def window_examples(
    stage: FirstStage, scorers: Sequence[Scorer], window: EventLog, seed: int
) -> list[dict[Horizon, list[Examples]]]:
    """For each model, in parts. No model may know of `window`, nor the state, which then holds it."""
    state = stage.state
    targets = window_targets(state.log, window, state.feedback)
    questions = _questions(targets, int(state.log.time[-1]), window, seed)
    replay = Replay(state, window)
    wanted = questions.reset_index().merge(targets, on="user", suffixes=("", "_had"))
    wanted = wanted[wanted["time_had"].between(wanted["time"], wanted["until"])]
    item = state.items.lookup(window.items.ids)[wanted["item"].to_numpy()]
    pairs = np.unique(wanted["index"].to_numpy() << 32 | item)
    counts = np.bincount(pairs >> 32, minlength=len(questions))
    is_next, moment = (
        questions["is_next"].to_numpy(bool, copy=True),
        questions["time"].to_numpy(np.int64, copy=True),
    )
    user = state.users.lookup(window.users.ids)[questions["user"].to_numpy()]
    keys = pd.util.hash_array(moment + seed) ^ user.astype(np.uint64) << np.uint64(32)
    # A hit is worth what it adds to NDCG, and less where a user had many items or is asked many times.
    worth = ndcg(np.ones((len(counts), 1)), counts) / np.sqrt(np.maximum(1, counts / 10))
    worth /= np.sqrt(questions.groupby(["is_next", "user"])["time"].transform("size").to_numpy())

    parts: list[dict[Horizon, list[Examples]]] = [{horizon: [] for horizon in HORIZONS} for _ in scorers]
    priors = [{h: Reranker.prior(h, scorer.model.settings.ranker) for h in HORIZONS} for scorer in scorers]
    for rows, timelines, pace in replay.blocks(user, moment):
        drawn = stage.candidates(scorers, timelines, is_next[rows], moment[rows], moment[rows], pace=pace)
        lots = None
        for found, own, prior in zip(drawn, parts, priors, strict=True):
            asked = np.arange(rows.start, rows.stop)[:, None] << 32 | found.item.view(np.uint32)
            is_hit = (pairs[np.searchsorted(pairs, asked).clip(max=len(pairs) - 1)] == asked) & found.is_own
            lots = _lots(keys[rows], found.item) if lots is None else lots
            for horizon, chosen in zip(HORIZONS, (~is_next[rows], is_next[rows]), strict=True):
                gain = is_hit * (worth[rows] * chosen)[:, None]
                sample = _sampled(found, gain, prior[horizon], lots)
                own[horizon].append(
                    Examples(*sample, int(counts[rows][chosen].sum()), int(is_hit[chosen].sum()))
                )
    return parts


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


def _lots(keys: Array, item: Array) -> Array:
    """By question and item, and not by place, so that a model learns the same alone as beside others."""
    return np.asarray(pd.util.hash_array((keys[:, None] ^ item.view(np.uint32)).ravel()) / 2**64).reshape(
        item.shape
    )


def _sampled(
    found: Candidates, gain: Array, prior: Reranker, lots: Array
) -> tuple[Array, Array, Array, Array]:
    rows = np.flatnonzero(gain.any(axis=1))
    table, gain = found.table[rows], gain[rows].astype(np.float32)
    scores = np.where(found.is_own[rows], prior.weights.linear @ table, -np.inf)
    chance = np.exp((scores - scores.max(axis=1, keepdims=True)) / 2)
    chance = np.where(gain > 0, 1, np.minimum(1, _SAMPLED * chance / chance.sum(axis=1, keepdims=True)))
    kept = lots[rows] < chance
    offset = (scores[kept] - np.log(chance[kept])).astype(np.float32)
    return table.transpose(0, 2, 1)[kept], offset, gain[kept], kept.sum(axis=1)
