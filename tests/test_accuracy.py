"""Pins accuracy on real ratings, so that a refactoring cannot lose it unseen."""

import numpy as np
import pandas as pd
import pytest

from pipeline import read_log
from pipeline.config.feedback import FeedbackSettings
from pipeline.data.cuts import rolling_cuts
from pipeline.evaluation.backtest import System, backtest
from pipeline.evaluation.metrics import point_metrics


@pytest.fixture(scope="module")
def log():
    """The demo's users seldom come back. Spreading each one's events over the same years tests them all."""
    frame = read_log("demo").to_frame()
    share = frame.groupby("user")["timestamp"].rank(pct=True, method="average").to_numpy()
    frame["timestamp"] = pd.Timestamp("2010-01-01") + pd.to_timedelta(np.round(share * 1e8), "s")
    return read_log(frame[frame["user"].astype(int) % 3 > 0])


@pytest.mark.parametrize(
    ("kind", "later", "soon", "rmse"), [("dlda", 0.166, 0.078, 0.9), ("temporalmf", 0.177, 0.078, 0.845)]
)
def test_the_default_recipe_is_as_accurate_as_it_was(log, kind, later, soon, rmse):
    """Each bound leaves about the room that another seed or processor takes."""
    system = System(kind, kind, {"ranker.windows": 1}, FeedbackSettings())
    found = point_metrics(backtest(system, log, rolling_cuts(log, 1, 0.2), seed=0, threads=2, max_users=None))
    assert found["ndcg_at_10"] > later
    assert found["next/ndcg_at_10"] > soon
    assert found["rmse"] < rmse
