"""A guest's basket is no user in any figure."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from pipeline import read_log
from pipeline.errors import InputError
from pipeline.evaluation.holdout import novelty_of
from pipeline.models.catalogue import model_type
from pipeline.studies.activity import report


@pytest.fixture(scope="module")
def with_guests(planted):
    frame = planted.log.to_frame()
    guests = frame.sample(600, random_state=0).assign(user=None, basket=np.arange(600) % 20)
    log = read_log(pd.concat([frame, guests.astype({"basket": str})]))
    assert log.is_guest.sum() == 20
    return log


def test_guests_change_no_figure_of_the_activity_study(study_of, with_guests):
    settings = {"study.kind": "activity"}
    found, expected = (report(study_of(settings, log)) for log in (with_guests, with_guests.without_guests()))
    for name, table in expected.tables.items():
        assert_frame_equal(found.tables[name], table)
    with pytest.raises(InputError, match="Only guests"):
        report(study_of(settings, with_guests.take(with_guests.is_guest[with_guests.user])))


def test_a_large_basket_does_not_pass_the_papers_filter_of_active_users(study_of, with_guests):
    filtered = study_of({"study.paper_filter": True}, with_guests).filtered(with_guests)
    assert len(filtered) and not filtered.is_guest.any()


def test_novelty_is_a_share_of_users(with_guests):
    assert np.array_equal(novelty_of(with_guests), novelty_of(with_guests.without_guests()))


def test_sessions_per_user_are_those_of_users(with_guests):
    model = model_type("dlda")(topics=2, chains=1, sweeps=2, delta_days=2)
    found, expected = (model.fitted(log).facts for log in (with_guests, with_guests.without_guests()))
    assert found["sessions_per_user"] == expected["sessions_per_user"]
    assert found["sessions"] > expected["sessions"]
