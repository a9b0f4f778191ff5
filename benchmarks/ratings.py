"""TemporalMF's RMSE beside its peers', on the last tenth of a log, for users with a history."""

from benchmarks.temporalmf import peer_rmse
from pipeline import TemporalMF
from pipeline.data.cuts import rolling_cuts
from pipeline.data.log import UNKNOWN
from pipeline.evaluation.holdout import Holdout
from pipeline.evaluation.metrics import point_metrics, user_metrics


def compare(log):
    train, test = rolling_cuts(log, 1, 0.1)[0].split(log)
    holdout = Holdout.of(train, test.take((train.users.lookup(test.users.ids) != UNKNOWN)[test.user]))
    if train.rating is None or holdout.pairs is None:
        return []
    answers = holdout.answers_of(TemporalMF(**{"ranker.windows": 0}).fit(train), ranking=False)
    found = {"TemporalMF": point_metrics(user_metrics(holdout, answers))["rmse"]}
    found |= peer_rmse(train.rated().latest(), holdout.pairs)
    return [{"system": system, "RMSE": rmse} for system, rmse in found.items()]
