"""Collects what the reranker learns from: queries within a window, each with features as of its own
moment.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline.data.log import Array, EventLog
from pipeline.kernels.order import offsets
from pipeline.models.ndcg import ndcg
from pipeline.ranking.components import Components
from pipeline.ranking.context import Context
from pipeline.ranking.feature_tables import feature_tables
from pipeline.ranking.features.base import HORIZONS, Horizon
from pipeline.ranking.replay import in_stretches, replay
from pipeline.ranking.reranker.network import prior_weights
from pipeline.ranking.reranker.samples import Examples, Targets, sample_examples
from pipeline.ranking.reranker.targets import next_moments, window_targets
from pipeline.ranking.scorer import Scorer
from pipeline.ranking.state.state import State

_NEXT_QUERIES, _MOMENTS_PER_USER = 8000, 10
_LATER_QUERIES, _LATER_MOMENTS = 4000, 8
# Where lists leave out seen items but users do repeat, this share of the queries allows repeats all the same.
# A request may ask for them, and the reranker must have learned what they are worth.
_SHARE_WITH_REPEATS = 0.2
_FEWEST_REPEATS = 0.01  # of the targets
Models = Sequence[tuple[Scorer, Components]]


class _TrainingQueries(NamedTuple):
    user: Array  # in the window's codes
    now: Array
    is_next: Array
    exclude_seen: Array
    targets: Targets  # with items in the window's codes


def window_examples(
    context: Context, models: Models, window: EventLog, seed: int, threads: int
) -> list[dict[Horizon, Examples]]:
    """Return each model's examples. Neither the models nor the context may know of `window`.

    The context takes in the window's events.
    """
    queries = _training_queries(context.state, window, seed)
    if not len(queries.user):
        return [{} for _ in models]
    context.fit(kind for _, components in models for kind in components.kinds)
    found = in_stretches(partial(_replayed, models, window, queries), context, len(queries.user), threads)
    return [
        {
            horizon: Examples.joined([e for part in found for e in part.pop((at, horizon))])
            for horizon in HORIZONS
        }
        for at in range(len(models))
    ]


def _replayed(
    models: Models, window: EventLog, all_queries: _TrainingQueries, context: Context, stretch: slice
) -> dict[tuple[int, Horizon], list[Examples]]:
    """Return the examples of a stretch of the queries, by the model's place and the horizon."""
    state, targets = context.state, all_queries.targets
    user, *columns = (column[stretch] for column in all_queries[:4])
    blocks = replay(state, window, window.users.ids[user], *columns)
    item = state.items.lookup(window.items.ids)[targets.item]
    targets = targets._replace(
        item=item[np.lexsort((item, np.repeat(targets.start[:-1], np.diff(targets.start))))]
    )
    priors = {
        (at, h): prior_weights(components, h) for at, (_, components) in enumerate(models) for h in HORIZONS
    }
    parts: dict[tuple[int, Horizon], list[Examples]] = {key: [] for key in priors}
    for rows, queries in blocks:
        for at, table in enumerate(feature_tables(context, queries, models)):
            found, first = (table.values, table.candidates.item, table.offered), stretch.start + rows.start
            for horizon in HORIZONS:
                chosen = np.flatnonzero(queries.is_next == (horizon == "next"))
                parts[at, horizon].append(
                    sample_examples(*found, chosen, first, targets, priors[at, horizon])
                )
    return parts


def _training_queries(state: State, window: EventLog, seed: int) -> _TrainingQueries:
    feedback, start = state.feedback, int(state.log.time[-1])
    targets = {feedback.exclude_seen: window_targets(state.log, window, feedback)}
    shares = {feedback.exclude_seen: 1.0}
    if feedback.exclude_seen and max(state.log.most_repeats, window.most_repeats) > 1:
        with_repeats = window_targets(state.log, window, replace(feedback, exclude_seen=False))
        if len(targets[True]) < (1 - _FEWEST_REPEATS) * len(with_repeats):
            targets[False], shares = with_repeats, {True: 1 - _SHARE_WITH_REPEATS, False: _SHARE_WITH_REPEATS}
    parts = [
        _moments(targets[key], start, window, share, seed).assign(exclude_seen=key)
        for key, share in shares.items()
    ]
    queries = pd.concat(parts).sort_values("time", kind="stable", ignore_index=True)

    every_target = pd.concat(
        own[["user", "item", "time"]].assign(exclude_seen=key) for key, own in targets.items()
    )
    hits = queries.reset_index().merge(every_target, on=["user", "exclude_seen"], suffixes=("", "_of_target"))
    hits = hits[hits["time_of_target"].between(hits["time"], hits["until"])]
    pairs = np.unique(hits["index"].to_numpy() << 32 | hits["item"].to_numpy())
    counts = np.bincount(pairs >> 32, minlength=len(queries))
    # A hit is worth what it adds to NDCG, and less where a user has many targets or many queries.
    gain = ndcg(np.ones((len(counts), 1)), counts) / np.sqrt(np.maximum(1, counts / 10))
    gain /= np.sqrt(queries.groupby(["is_next", "exclude_seen", "user"])["time"].transform("size").to_numpy())
    user, now = queries["user"].to_numpy(), queries["time"].to_numpy(np.int64, copy=True)
    seeds = (pd.util.hash_array(now + seed) ^ pd.util.hash_array(user)).view(np.int64)
    is_next, exclude_seen = (queries[name].to_numpy(bool, copy=True) for name in ("is_next", "exclude_seen"))
    return _TrainingQueries(
        user, now, is_next, exclude_seen, Targets(offsets(counts), pairs & 0xFFFFFFFF, gain, seeds)
    )


def _moments(targets: pd.DataFrame, start: int, window: EventLog, share: float, seed: int) -> pd.DataFrame:
    """Return a `share` of the usual number of queries: user, time, `until` when targets count, and
    `is_next`.
    """
    most = round(share * min(_NEXT_QUERIES, len(targets) / max(share, 1 - share)))
    parts = [next_moments(targets, _MOMENTS_PER_USER, most, seed).assign(is_next=True)]
    parts[0]["until"] = parts[0]["time"]
    # Where users are few, each has more queries.
    users = max(targets["user"].nunique(), 1)
    count = min(max(3, 2 * _LATER_QUERIES // users), _LATER_MOMENTS)
    within = window.time[np.arange(1, count) * len(window) // count]
    most = round(share * min(_LATER_QUERIES // count, users / max(share, 1 - share)))
    for moment in sorted({start + 1, *within.tolist()}):
        known = targets.loc[(targets["known_since"] < moment) & (moment <= targets["time"]), ["user", "hash"]]
        chosen = known.drop_duplicates().nsmallest(most, "hash")[["user"]]
        parts.append(chosen.assign(time=moment, until=window.time[-1], is_next=False))
    return pd.concat(parts)
