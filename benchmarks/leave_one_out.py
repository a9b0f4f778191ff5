"""The papers' leave-one-out protocol: each user's last event is the target, and no negatives are sampled.

Training holds other users' later events, so the figures compare with published ones and not with a live site.
"""

import numpy as np

from pipeline import DLDA, TemporalMF
from pipeline.kernels.threads import blocks, run_jobs, thread_count
from pipeline.ranking.queries import QUERIES_PER_BLOCK, Queries
from pipeline.ranking.ranker import ListShape, rank

N = 10


def split(log, seed=0):
    """Return the training log, and each tested user's target item and last training time (`at`).

    Events that share a time are put in random order. A user with a single event is not tested.
    """
    events = log.to_frame().assign(time=log.time)
    events = events[events["user"] != ""].sample(frac=1, random_state=seed).sort_values("time", kind="stable")
    is_target = ~events.duplicated("user", keep="last") & events.duplicated("user")
    last_training_time = events[~is_target].groupby("user")["time"].max().rename("at")
    targets = events.loc[is_target, ["user", "item"]].join(last_training_time, on="user")
    return log.take(~np.isin(np.arange(len(log)), targets.index)), targets


def lists(model, users, at):
    """Return users × N item ids: what `model.recommend([user], at=...)` gives, for many users at once."""
    context = model.restarted_context()
    state = context.state

    def answer(rows):
        timelines = state.timelines(state.users.lookup(users[rows]), at[rows] + 1)
        queries = Queries.at_present(state, timelines, is_next=True, now=at[rows])
        (ranked,) = rank(context, [model.ranker], queries, ListShape(N))
        return ranked.lists.item

    items = np.vstack(run_jobs(answer, blocks(len(users), QUERIES_PER_BLOCK), thread_count(None)))
    return np.where(items >= 0, state.items.ids[items], "")


def metrics(listed, targets):
    """Return the means over all users. A target that training never saw counts as a miss."""
    hits = listed == targets[:, None]
    gains = hits @ (1 / np.log2(np.arange(N) + 2))
    error = gains.std(ddof=1) / np.sqrt(len(gains))
    return {f"NDCG@{N}": gains.mean(), "standard error": error, f"hit rate@{N}": hits.any(axis=1).mean()}


def compare(log):
    train, targets = split(log)
    if targets.empty:
        return
    users, items, at = (targets[column].to_numpy() for column in ("user", "item", "at"))
    for name, kind in (("D-LDA", DLDA), ("TemporalMF", TemporalMF)):
        listed = lists(kind().fit(train, exclude_seen=True), users, at)
        yield {"system": name, "users": len(users), **metrics(listed, items)}
