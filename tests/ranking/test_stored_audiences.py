"""The regression behind audiences is fitted once, and stored with the model."""

import pandas as pd
import pytest

from pipeline import load_model, read_log
from pipeline.ranking.related.audience import Audiences
from pipeline.recommender.classes import model_class
from pipeline.recommender.storage import read_model
from tests.ranking.test_shop_jobs import orders


@pytest.fixture(scope="module")
def log():
    return read_log(orders())


@pytest.fixture
def fits(monkeypatch):
    """The logs on which the regression has been fitted so far."""
    logs, fit = [], Audiences.fit
    monkeypatch.setattr(Audiences, "fit", lambda self, log: logs.append(log) or fit(self, log))
    return logs


@pytest.mark.parametrize("exclude_seen", [False, True])
def test_a_loaded_model_gives_the_same_audiences_without_a_fit(log, fits, tmp_path, exclude_seen):
    model = model_class("recent_popularity")().fit(log, exclude_seen=exclude_seen)
    model.save(tmp_path)
    assert len(fits) == 1
    pd.testing.assert_frame_equal(load_model(tmp_path).audience("tea"), model.audience("tea"))
    assert len(fits) == 1


def test_the_stored_regression_owes_nothing_to_a_removed_user(log, tmp_path):
    def stored(model, name):
        model.save(tmp_path / name)
        return read_model(tmp_path / name).ranking["statistics.audiences.weights"].tolist()

    def fitted(log):
        return model_class("recent_popularity")().fit(log, exclude_seen=False)

    before = stored(fitted(log), "all")
    after = stored(load_model(tmp_path / "all").without_users(["tea-1"]), "removed")
    others = log.take(log.users.ids[log.user] != "tea-1")
    assert before != after == stored(fitted(others), "others")
