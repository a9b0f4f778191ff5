import math

import numpy as np
import pandas as pd
import pytest

from pipeline import model_class
from pipeline.data.cuts import rolling_cuts
from pipeline.data.generator import generate
from pipeline.data.log import GUEST, EventLog
from pipeline.evaluation.holdout import Answers, Holdout
from pipeline.evaluation.intervals import compare, estimates, summarise
from pipeline.evaluation.metrics import point_metrics, user_metrics
from pipeline.ranking.feedback import Feedback


def log_of(*rows):
    user, item, rating, time = zip(*rows, strict=True)
    return EventLog.from_columns(list(user), list(item), time, rating)


TRAIN = log_of(("a", "x", 5, 1), ("a", "y", 3, 2), ("b", "x", 4, 3), ("a", "z", 1, 4), ("c", "w", 2, 5))
TEST = log_of(
    ("a", "w", 4, 6),
    ("a", "fresh", 2, 7),
    ("a", "x", 1, 7),
    ("b", "z", 1, 6),
    ("b", "z", 3, 8),
    ("n", "x", 5, 9),
)
LISTS = pd.DataFrame([("a", "w", 1), ("b", "y", 1), ("b", "z", 2)], columns=["user", "item", "rank"])


def test_every_held_out_event_is_accounted_for():
    holdout = Holdout.of(TRAIN, TEST)
    assert holdout.counts == {
        "events": 6,
        "of_guests": 0,
        "not_targets": 0,
        "of_users_not_sampled": 0,
        "repeats_in_window": 1,
        "barred": 0,
        "already_had": 1,
        "targets": 4,
        "targets_of_new_users": 1,
        "targets_of_new_items": 1,
    }
    assert holdout.users["group"].to_dict() == {"a": "heavy", "b": "light", "n": "new"}
    assert Holdout.of(TRAIN, TEST, Feedback(exclude_seen=False)).counts["targets"] == 5
    sampled = Holdout.of(TRAIN, TEST, max_users=2)
    left_out = set(TEST.users.ids) - set(sampled.users.index)
    assert sampled.counts["of_users_not_sampled"] == TEST.to_frame()["user"].isin(left_out).sum() > 0


def test_targets_are_signs_of_interest_by_known_users_and_only_rated_pairs_are_predicted():
    def typed(*rows):
        user, item, event, rating = map(list, zip(*rows, strict=True))
        return EventLog.from_columns(user, item, range(len(rows)), rating, event=event)

    train = typed(("a", "x", "view", np.nan), ("a", "y", "refund", np.nan), ("b", "z", "refund", 1))
    test = typed(
        ("a", "x", "purchase", 4),
        ("a", "y", "purchase", np.nan),
        ("a", "z", "refund", np.nan),
        ("b", "x", "view", 2),
        (f"{GUEST}1", "x", "purchase", 5),
    )
    weights = {"view": 1.0, "purchase": 1.0}
    holdout = Holdout.of(train, test, Feedback(weights=weights, targets=("purchase",)))
    assert holdout.targets.to_numpy().tolist() == [["a", "x"]]
    assert holdout.pairs[["user", "rating"]].to_numpy().tolist() == [["a", 4], ["b", 2]]
    assert holdout.users["group"].to_dict() == {"a": "light", "b": "new"}
    assert [holdout.counts[key] for key in ("of_guests", "not_targets", "already_had")] == [1, 2, 1]
    assert Holdout.of(train, test, Feedback(False, weights)).counts["targets"] == 3

    nobody = Holdout.of(train, test.take(slice(-1, None)))
    assert summarise([nobody], [nobody.guess()]) == {"all": {}}


def test_metrics_match_a_calculation_by_hand():
    holdout = Holdout.of(TRAIN, TEST)
    metrics = point_metrics(
        user_metrics(holdout, Answers(LISTS, holdout.pairs[["user", "item"]].assign(prediction=3.0)))
    )
    second = 1 / math.log2(3)
    assert metrics["ndcg_at_10"] == pytest.approx((1 / (1 + second) + second + 0) / 3)
    precision, recall = 2 / 30, (0.5 + 1 + 0) / 3
    assert (metrics["precision_at_10"], metrics["recall_at_10"]) == pytest.approx((precision, recall))
    assert metrics["f_at_10"] == pytest.approx(2 * precision * recall / (precision + recall))
    assert metrics["precision_at_30"] == pytest.approx(2 / 90)
    assert (metrics["mae"], metrics["rmse"]) == pytest.approx((6 / 5, math.sqrt(10 / 5)))
    assert summarise([holdout], [Answers(LISTS, None)])["all"]["coverage_at_10"].value == 3 / 4


def test_a_missing_prediction_is_an_error_and_not_a_dropped_row():
    holdout = Holdout.of(TRAIN, TEST)
    with pytest.raises(ValueError, match="1 test pairs"):
        user_metrics(holdout, Answers(None, holdout.pairs[["user", "item"]].assign(prediction=3.0).iloc[1:]))


def test_cuts_tile_the_end_of_the_log():
    log = generate(100, 80, 2000).log
    cuts = rolling_cuts(log, 3, 0.1)
    assert [len(cut.split(log)[1]) for cut in cuts] == [200, 200, 200]
    assert [len(cut.split(log)[0]) for cut in cuts] == [1400, 1600, 1800]


def test_a_cut_never_parts_a_timestamp_or_leaves_an_empty_window():
    log = log_of(*[(f"u{row}", "x", 1, time) for row, time in enumerate([1, 2] + [3] * 8)])
    assert rolling_cuts(log, 3, 0.1) == [(2, 3)]
    assert rolling_cuts(log_of(("a", "x", 1, 5), ("b", "x", 1, 5)), 3, 0.1) == []


def test_a_cuts_training_log_knows_no_later_user_or_item():
    train, _ = rolling_cuts(log_of(("a", "x", 1, 1), ("late", "new", 9, 2)), 1, 0.5)[0].split(
        log_of(("a", "x", 1, 1), ("late", "new", 9, 2))
    )
    assert (list(train.users.ids), list(train.items.ids), train.scale) == (["a"], ["x"], (1, 1))


def errors(values):
    return pd.DataFrame(
        {"user": range(len(values)), "rated": 1.0, "absolute_error": values, "squared_error": values**2}
    )


def test_an_interval_is_as_wide_as_the_standard_error_says():
    values = np.random.default_rng(0).gamma(4, size=2000)
    mae = estimates(errors(values))["mae"]
    assert mae.high - mae.low == pytest.approx(2 * 1.96 * values.std() / math.sqrt(2000), rel=0.1)


def test_pairing_sees_a_small_steady_gain_that_the_intervals_hide():
    values = np.random.default_rng(0).gamma(4, size=200)
    ours, theirs = errors(values), errors(values + 0.05)
    assert estimates(ours)["rmse"].high > estimates(theirs)["rmse"].low
    assert compare(ours, theirs, "rmse").gain.low > 0


def test_groups_add_up_to_all_users():
    log = generate(200, 100, 3000).log
    train, test = rolling_cuts(log, 1, 0.6)[0].split(log)
    holdout = Holdout.of(train, test)
    summary = summarise([holdout], [holdout.answers_of(model_class("popularity")().fit(train))])
    sizes = holdout.users["group"].value_counts()
    weighted = sum(summary[group]["ndcg_at_10"].value * sizes[group] for group in ("new", "light", "heavy"))
    assert summary["all"]["ndcg_at_10"].value == pytest.approx(weighted / sizes.sum())
