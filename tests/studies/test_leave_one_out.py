import numpy as np
import pytest

from benchmarks.leave_one_out import lists, metrics, split
from pipeline import DLDA
from pipeline.data.generator import generate
from pipeline.data.log import EventLog


def test_each_users_last_event_is_held_out_and_a_lone_event_is_not():
    log = EventLog.from_columns(list("aababc"), list("xyxzzy"), [1, 2, 3, 4, 5, 6])
    train, targets = split(log)
    assert targets.to_numpy().tolist() == [["a", "z", 2], ["b", "z", 3]]
    assert train.time.tolist() == [1, 2, 3, 6]


def test_the_items_id_does_not_decide_which_of_two_simultaneous_events_is_last():
    log = EventLog.from_columns(np.repeat(np.arange(200), 2).astype(str), ["x", "y"] * 200, [1] * 400)
    assert 0.35 < (split(log)[1]["item"] == "x").mean() < 0.65


def test_the_lists_are_those_of_a_request_at_each_users_last_training_event():
    train, targets = split(generate(80, 60, 1500, seed=0).log)
    model = DLDA(topics=4, sweeps=10).fit(train, exclude_seen=True)
    listed = lists(model, targets["user"].to_numpy(), targets["at"].to_numpy())
    for user, at, items in zip(targets["user"], targets["at"], listed, strict=True):
        expected = model.recommend([user], at=f"{np.datetime64(at, 'us')}Z")["item"].tolist()
        assert [item for item in items if item] == expected


def test_a_hit_counts_by_its_rank_and_a_miss_as_zero():
    found = metrics(np.array([list("abcdefghij")] * 3), np.array(["a", "c", "z"]))
    assert found["NDCG@10"] == pytest.approx((1 + 0.5) / 3)
    assert found["hit rate@10"] == pytest.approx(2 / 3)
