"""Accuracy beside the peers. Ours use their defaults; a ranking peer's grid is picked on the test."""

import numpy as np
import pandas as pd
from scipy import sparse

from pipeline import DLDA, TemporalMF
from pipeline.data.log import DAY, UNKNOWN
from pipeline.evaluation.holdout import Answers, Holdout
from pipeline.evaluation.metrics import point_metrics, user_metrics

HELD_OUT = 0.1
# EASE inverts an items × items matrix.
MOST_EASE_ITEMS = 12_000


def split(log):
    """The last tenth is held out. Only users with a history are asked about."""
    past = log.time <= np.quantile(log.time, 1 - HELD_OUT)
    train = log.take(past)
    return train, log.take(~past & (train.users.lookup(log.users.ids) != UNKNOWN)[log.user])


def peer_scores(train, had, users):
    """Each peer's users × items scores, once for each point of its grid."""
    from implicit.als import AlternatingLeastSquares

    yield "popularity", np.bincount(train.item)[None]
    for days in (1, 3, 7, 14, 30, 90, 365):
        yield (
            "recent popularity",
            np.bincount(train.item, 0.5 ** ((train.time[-1] - train.time) / DAY / days))[None],
        )
    for factors, regularization in ((16, 0.1), (32, 30.0), (64, 0.1), (64, 30.0)):
        als = AlternatingLeastSquares(factors, regularization, random_state=0)
        als.fit(had, show_progress=False)
        yield "implicit ALS", als.user_factors[users] @ als.item_factors.T
    kept = np.argsort(-np.bincount(train.item), kind="stable")[:MOST_EASE_ITEMS]
    gram = (had[:, kept].T @ had[:, kept]).toarray()
    for ridge in (50, 300, 2000):
        inverse = np.linalg.inv(gram + ridge * np.eye(len(kept), dtype=np.float32))
        scores = np.full((len(users), had.shape[1]), -1e9, dtype=np.float32)
        # The diagonal matters only for items that the user has had, which are struck out anyway.
        scores[:, kept] = had[users][:, kept] @ (-inverse / np.diag(inverse))
        yield "EASE", scores


def ranking(train, test):
    holdout, latest = Holdout.of(train, test), train.latest()
    users = train.users.lookup(holdout.users.index)
    had = sparse.csr_matrix((np.ones(len(latest), np.float32), (latest.user, latest.item)))
    seen, best = had[users].toarray() > 0, {}
    for peer, scores in peer_scores(train, had, users):
        top = np.argsort(np.where(seen, np.inf, -scores), axis=1, kind="stable")[:, :10]
        lists = pd.DataFrame(
            {
                "user": holdout.users.index.repeat(10),
                "item": pd.array(train.items.ids[top.ravel()], "str"),
                "rank": np.tile(np.arange(1, 11), len(top)),
            }
        )
        best[peer] = max(
            best.get(peer, 0), point_metrics(user_metrics(holdout, Answers(lists, None)))["ndcg_at_10"]
        )
    ours = holdout.ask(DLDA().fit(train), rating=False)
    return point_metrics(user_metrics(holdout, ours))["ndcg_at_10"], best


def rating(train, test):
    from benchmarks.temporalmf import peer_rmse

    holdout = Holdout.of(train, test)
    ours = holdout.ask(TemporalMF().fit(train), ranking=False)
    return point_metrics(user_metrics(holdout, ours))["rmse"], peer_rmse(train, holdout.pairs)


def compare(log):
    measures = [("D-LDA NDCG@10", ranking)]
    if log.rating is not None:
        measures += [("TemporalMF RMSE", rating)]
    for measure, run in measures:
        ours, peers = run(*split(log))
        for peer, theirs in peers.items():
            yield {
                "measure": measure,
                "peer": peer,
                "theirs": theirs,
                "ours": ours,
                "ratio": ours / theirs,
            }
