"""A log may rate some rows and not others. And no answer names another user."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pipeline.data.generator import generate
from pipeline.data.log import EventLog
from pipeline.recommender.classes import model_class
from tests.models.rated import Biases, rmse, split

FULL = generate(200, 100, 6000, seed=2, topics=4).log
FULL = EventLog.from_columns(
    "user-" + FULL.users.ids[FULL.user], FULL.items.ids[FULL.item], FULL.time, FULL.rating
)
# The first and last users and items have no rating at all.
UNRATED = np.isin(FULL.user, [0, len(FULL.users) - 1]) | np.isin(FULL.item, [0, len(FULL.items) - 1])
LOG = replace(FULL, rating=np.where(UNRATED | (np.arange(len(FULL)) % 3 == 0), np.nan, FULL.rating))
TOPICS = {"topics": 8, "sweeps": 12, "ranking": "likelihood"}
RATERS = [
    ("temporalmf", {"factors": 4, "sweeps": 20}),
    ("dlda", TOPICS),
    ("dlda", TOPICS | {"predict_from": "items", "baseline": "mean", "counts": "rating"}),
    ("elda", TOPICS),
    ("titemknn", {}),
    ("tuserknn", {}),
    ("pmf", {}),
    ("bptf", {"factors": 4, "sweeps": 30}),
    ("timesvdpp", {}),
]


@pytest.mark.parametrize(("kind", "settings"), RATERS)
def test_ratings_come_from_the_rated_rows_and_lists_from_all(kind, settings):
    train, test = split(LOG)
    test = test.dropna()
    model, on_rated = (model_class(kind)(**settings).fit(log) for log in (train, train.rated()))
    assert rmse(model, test) < 1.03 * rmse(on_rated, test)

    users, items = LOG.users.ids[[0, 5, -1]], LOG.items.ids[[0, 5, -1]]
    pairs = pd.MultiIndex.from_product([[*users, "new"], [*items, "new"]], names=["user", "item"]).to_frame()
    fresh = EventLog.from_columns([*users, "new"], items[[0, 1, 1, 1]], LOG.time[-4:], [5, np.nan, 5, np.nan])
    for events in (None, fresh):
        gap = (
            model.predict(pairs, events=events)["prediction"]
            - Biases().fit(train).predict(pairs)["prediction"]
        )
        assert (gap.abs() < 2).all()
    if model.ranks:
        lists = model.recommend(users)
        assert set(lists["source"]) == {"model"}
        assert lists.merge(train.to_frame(), on=["user", "item"]).empty


def test_temporalmf_lists_alike_whether_some_rows_are_rated_or_none():
    model_type, users = model_class("temporalmf").model_type, np.arange(20)
    partly, unrated = (model_type(sweeps=3).fitted(log) for log in (LOG, replace(LOG, rating=None)))
    np.testing.assert_array_equal(
        *(model.score(model.fold_in(model.histories.take(users)), slice(None)) for model in (partly, unrated))
    )


@pytest.mark.parametrize("log", [FULL, LOG], ids=["rated", "partly rated"])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("temporalmf", {"solver": "map", "sweeps": 30, "neighbours": 1, "network_weight": 30}),
        ("dlda", TOPICS),
        ("dlda", TOPICS | {"ranking": "walk"}),
        ("elda", TOPICS),
        *((kind, {}) for kind in ("titemknn", "tuserknn", "ease", "timesvdpp")),
    ],
)
def test_no_explanation_names_a_user(kind, settings, log):
    model = model_class(kind).model_type(**settings).fitted(log)
    for user in range(10):
        phrases = model.explain(model.histories.take(np.array([user])), np.arange(30), log.items.ids)
        assert len(phrases) == 30 and "user-" not in " ".join(phrases)
