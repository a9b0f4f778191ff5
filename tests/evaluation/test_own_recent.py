"""The baseline of a user's own recent items, and when the gate holds a model to it."""

import pandas as pd
import pytest

from pipeline import model_class, read_log
from pipeline.config.feedback import FeedbackSettings
from pipeline.evaluation.jobs import jobs_of, own_item_baselines
from pipeline.ranking.feedback import Feedback

ROWS = [
    *((f"other-{n}", "hit", 7, "purchase") for n in range(6)),
    *((f"other-{n}", "liked", 7, "purchase") for n in range(3)),
    *(("ann", "often", day, "view") for day in (2, 3, 4)),
    ("ann", "bought", 5, "purchase"),
    ("ann", "again", 2, "view"),
    ("ann", "again", 6, "cart"),
    ("ann", "alone", 7, "view"),
    ("ann", "liked", 7, "view"),
]
FRAME = pd.DataFrame(ROWS, columns=["user", "item", "timestamp", "event"])
LOG = read_log(FRAME.assign(timestamp=pd.to_datetime(FRAME["timestamp"], unit="D", origin="2024-01-01")))


@pytest.mark.parametrize(
    ("exclude_seen", "expected"),
    [
        (True, ["often", "again", "liked", "alone", "hit"]),
        (False, ["often", "again", "liked", "alone", "bought", "hit"]),
    ],
)
def test_own_items_come_first_and_popularity_breaks_ties_and_fills_up(exclude_seen, expected):
    model = model_class("own_recent")().fit(LOG, exclude_seen=exclude_seen, target_events="purchase")
    assert model.recommend(["ann"])["item"].tolist() == expected
    assert model.recommend(["newcomer"], 1)["item"].tolist() == ["hit"]


def test_one_recent_event_outweighs_several_that_many_others_have_followed():
    items = ["old"] * 3 + [f"item-{n}" for n in range(40)]
    times = pd.date_range("2024-01-01", periods=len(items), freq="h")
    log = read_log(pd.DataFrame({"user": "ann", "item": items, "timestamp": times}))
    model = model_class("own_recent")().fit(log, exclude_seen=False)
    assert model.recommend(["ann"], 3)["item"].tolist() == ["item-39", "item-38", "item-37"]


@pytest.mark.parametrize(
    ("exclude_seen", "targets", "applies"),
    [(True, "purchase", True), (False, "purchase,cart,view", True), (True, "purchase,cart,view", False)],
)
def test_lists_face_it_wherever_they_may_hold_a_users_own_items(exclude_seen, targets, applies):
    feedback = Feedback.given(LOG, FeedbackSettings(exclude_seen=exclude_seen, target_events=targets))
    jobs = jobs_of("temporalmf", True, own_item_baselines(LOG, feedback))
    assert ["own_recent" in job.baselines for job in jobs] == [False, applies, applies]
