"""A higher `rules.variety` makes users' lists less alike."""

from functools import cache

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from pipeline import DLDA
from pipeline.data.generator import generate
from pipeline.data.log import EventLog
from pipeline.evaluation.variety import STEPS

SMALL = {"topics": 6, "chains": 1, "sweeps": 10, "ranker.windows": 2}


@cache
def fitted(seed):
    return DLDA(**SMALL).fit(generate(users=600, items=500, events=18_000, seed=seed).log, exclude_seen=True)


def concentration(lists):
    return lists["item"].value_counts().max() / lists["user"].nunique()


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("is_next", [False, True])
def test_each_step_of_variety_lowers_concentration(seed, is_next):
    model = fitted(seed)
    at = model.log.to_frame()["timestamp"].max() if is_next else None
    found = [concentration(model.recommend(model.log.users.ids, variety=step, at=at)) for step in STEPS]
    assert (np.diff(found) < 0).all() and found[-1] < 0.6 * found[0], found


def test_varied_lists_do_not_depend_on_when_variety_was_first_asked_for():
    early, late = (fitted(1).without_users([]) for _ in range(2))
    log = early.log
    early.recommend(log.users.ids[:1], variety=1)
    events = EventLog.from_columns(log.users.ids[:200], log.items.ids[:200], log.time[-1] + np.arange(200))
    for model in (early, late):
        model.update(events)
    assert_frame_equal(*(model.recommend(log.users.ids, variety=1) for model in (early, late)))
