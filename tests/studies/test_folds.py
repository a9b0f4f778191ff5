import numpy as np
import pandas as pd
import pytest

from pipeline.data.log import DAY, EventLog, iso_time
from pipeline.errors import InputError
from pipeline.studies.splits import last_session_split, random_split
from pipeline.studies.variety import mean_over_users, variety


def pairs(frame):
    return set(zip(frame["user"], frame["item"], strict=True))


def test_the_last_session_split_holds_out_the_planted_last_sessions(planted):
    log, sessions = planted.log, pd.Series(planted.session).groupby(planted.log.user)
    last = (planted.session == sessions.transform("max")) & (sessions.transform("nunique") > 1)
    train, test = last_session_split(log, 2)
    assert pairs(test.to_frame()) == pairs(log.to_frame()[last])
    assert len(train) + len(test) == len(log) and len(train.users) == len(log.users)


def test_the_random_split_is_seeded(planted):
    (train, test), again, other = (random_split(planted.log, 0.1, seed) for seed in (0, 0, 1))
    assert (len(train), len(test)) == (1800, 200)
    assert test.digest() == again[1].digest() != other[1].digest()


@pytest.mark.parametrize("split", ["time", "last-session", "random"])
def test_tuning_never_sees_a_tested_event(study_of, split):
    data = study_of({"study.split": split, "study.cuts": 2, "study.tuning_cuts": 2})
    tested = set().union(*(pairs(fold.holdout.pairs) for fold in data.folds("test")))
    assert data.folds("tuning")
    for train, holdout, _ in data.folds("tuning"):
        assert not tested & (pairs(train.to_frame()) | pairs(holdout.pairs))
        if split == "time":
            assert holdout.pairs["timestamp"].max() < data.folds("test")[0].holdout.pairs["timestamp"].min()
    assert all((fold.holdout.users["history"] > 0).all() for fold in data.folds("test"))


def test_the_papers_filter_counts_the_past_alone(study_of):
    ((whole, _, _),), ((train, holdout, _),) = (
        study_of({"study.paper_filter": on}).folds("test") for on in (False, True)
    )
    assert set(train.users.ids) == set(whole.users.ids[np.bincount(whole.user) >= 20])
    assert set(train.items.ids) <= set(whole.items.ids[np.bincount(whole.item) >= 5])
    assert set(holdout.targets["item"]) <= set(train.items.ids)


def test_both_days_of_the_range_are_kept_whole(study_of):
    log = EventLog.from_columns(list("abcd"), list("abcd"), [DAY - 1, DAY, 3 * DAY - 1, 3 * DAY])
    kept = study_of({"study.since": "1970-01-02", "study.until": "1970-01-03"}, log).log
    assert list(kept.users.ids) == ["b", "c"]
    with pytest.raises(InputError, match=f"runs from {iso_time(DAY - 1)}"):
        study_of({"study.since": "2001-01-01"}, log).folds("test")
    with pytest.raises(InputError, match="No user has events both"):
        study_of({}, log).folds("test")
    with pytest.raises(InputError, match="must not come after"):
        study_of({"study.since": "2001-01-02", "study.until": "2001-01-01"})


def test_tags_on_held_out_events_are_held_out(study_of, side):
    outsider = pd.DataFrame({"user": ["critic"], "item": ["i01"], "tag": ["fine"]})
    data = study_of(side={"tags": pd.concat([side["tags"], outsider])})
    ((train, _, _),) = data.folds("test")
    assert pairs(data.side_for("tags", train)) == pairs(train.to_frame()) | pairs(outsider)


def test_novelty_and_diversity_by_hand():
    had = {"everyone": "abcd", "left": "ab", "left too": "ab", "right": "c"}
    user, item = zip(*((user, item) for item, users in had.items() for user in users), strict=True)
    train = EventLog.from_columns(user, item, np.zeros(len(user)))
    lists = {"twins": ["left", "left too"], "mixed": ["everyone", "left", "right"], "one": ["right"]}
    rows = [(user, item, rank) for user, items in lists.items() for rank, item in enumerate(items, 1)]
    found = variety(train, pd.DataFrame([*rows, ("twins", "right", 11)], columns=["user", "item", "rank"]))
    np.testing.assert_allclose(found["novelty"], [1, 1, 2])
    np.testing.assert_allclose(found["diversity"], [0, 1 - (0.5**0.5 + 0.5) / 3, np.nan], atol=1e-6)
    mean = mean_over_users(found.index.to_series(), found["diversity"])
    assert mean.value == pytest.approx(found["diversity"].mean()) and mean.low < mean.value < mean.high
