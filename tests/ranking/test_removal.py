from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from pipeline import DLDA, Model, TemporalMF, load_model, read_log
from pipeline.config.baselines import NoSettings
from pipeline.data.generator import generate
from pipeline.errors import InputError
from pipeline.models.learned import to_arrays
from pipeline.recommender.classes import recommender_class
from tests.searching import holders

LEAVER = "3-leaver"  # in the middle of the ids, as is the item that only they had
QUICK = {"sweeps": 10, "ranker": {"windows": 0}}


def log_with_leaver(rated=1.0):
    frame = generate(90, 70, 2000, seed=0).log.to_frame()
    frame["user"] = frame["user"].replace(frame["user"].mode()[0], LEAVER)
    frame.loc[np.random.default_rng(0).random(len(frame)) >= rated, "rating"] = np.nan
    frame.loc[frame.index[frame["user"] == LEAVER][0], ["item", "rating"]] = (
        "3-theirs",
        4 if rated else np.nan,
    )
    return read_log(frame.dropna(axis=1, how="all").assign(event="view"))


@pytest.mark.parametrize("rated", [1.0, 0.6, 0.0])
@pytest.mark.parametrize("unfitted", [DLDA(topics=4, chains=2, **QUICK), TemporalMF(factors=3, **QUICK)])
def test_the_others_keep_what_was_learned_of_them(unfitted, rated, tmp_path):
    whole = unfitted.fit(log_with_leaver(rated), threads=1)
    whole.without_users([LEAVER]).save(tmp_path)
    less, before = load_model(tmp_path), whole.model
    assert not holders(tmp_path, LEAVER)
    assert set(whole.log.users.ids) - set(less.log.users.ids) == {LEAVER}
    assert less.recommend([LEAVER])["source"].unique().tolist() == ["fallback"]
    assert whole.recommend([LEAVER])["source"].unique().tolist() == ["model"]
    for name, array in to_arrays(less.model.learned).items():
        assert len(before.log.users) not in array.shape[:1] or name.endswith("start") or "user." in name

    def scores(model):
        users, items = model.log.users.lookup(less.log.users.ids), model.log.items.lookup(less.log.items.ids)
        return model.score(model.fold_in(model.histories.take(users)), items)

    np.testing.assert_allclose(scores(less.model), scores(before), atol=0.03)
    if rated and whole.kind == "temporalmf":
        pairs = less.log.to_frame()[["user", "item", "timestamp"]]
        pd.testing.assert_frame_equal(less.predict(pairs), whole.predict(pairs), atol=1e-5)


class Best(NamedTuple):
    users: np.ndarray  # the busiest, so that no shape gives it away


class Following(Model):
    kind, settings_type, learned_type = "following", NoSettings, Best

    def fit(self, training):
        return Best(np.argsort(-np.bincount(training.log.user), kind="stable")[:3])

    def score(self, users, items):
        return np.zeros((len(users), len(self.log.items)))[:, items]


def test_a_model_that_declares_nothing_is_fitted_anew():
    whole = recommender_class(Following)().fit(log_with_leaver())
    less = whole.without_users(LEAVER)
    busiest = [model.log.users.ids[model.model.learned.users].tolist() for model in (whole, less)]
    assert busiest[0] == [LEAVER, *busiest[1][:2]]
    assert whole.without_users(["nobody"]).log is whole.log
    with pytest.raises(InputError, match="no event left"):
        whole.without_users(whole.log.users.ids)
