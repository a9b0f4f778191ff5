import numpy as np
import pytest

from pipeline.data.generator import generate
from pipeline.data.log import DAY, UNKNOWN
from pipeline.errors import InputError


@pytest.fixture(scope="module")
def planted():
    return generate(600, 800, 20_000)


@pytest.mark.parametrize("size", [(1, 2, 1), (5, 4, 10), (40, 30, 600), (3000, 50, 500), (300, 200, 6000)])
def test_gives_a_well_formed_log_of_the_size_asked_for(size):
    planted = generate(*size)
    log = planted.log
    assert len(log) == len(log.latest()) == len(planted.session) == size[2]
    assert log.digest() == log.ordered().digest()
    assert set(log.rating) <= {1, 2, 3, 4, 5}
    assert len(planted.leader) == len(planted.user_factors) == len(log.users)
    assert len(planted.item_topic) == len(planted.item_factors) == len(log.items)


def test_the_seed_decides_the_log():
    first, again, other = (generate(50, 60, 500, seed).log.digest() for seed in (1, 1, 2))
    assert first == again != other


def test_refuses_more_events_than_fit():
    with pytest.raises(InputError, match="half"):
        generate(10, 10, 51)


def test_sessions_are_short_far_apart_and_mostly_on_one_topic(planted):
    log = planted.log
    order = np.lexsort((log.time, log.user))
    gap, same_user = np.diff(log.time[order]), np.diff(log.user[order]) == 0
    same_session = np.diff(planted.session[order]) == 0
    assert gap[same_session].max() < DAY / 4
    assert gap[same_user & ~same_session].min() > 13 * DAY
    assert np.mean(planted.item_topic[log.item] == planted.session_topic[planted.session]) > 0.8


def test_activity_and_popularity_have_long_tails_and_the_year_is_evenly_filled(planted):
    for column in (planted.log.user, planted.log.item):
        counts = np.sort(np.bincount(column))
        assert counts[-len(counts) // 5 :].sum() > 0.45 * counts.sum()
    quarters = np.histogram(planted.log.time, 4)[0]
    assert quarters.min() > 0.7 * quarters.max()


def test_followers_come_after_their_leaders_and_share_their_taste(planted):
    frame = planted.log.to_frame().assign(user=planted.log.user, leader=planted.leader[planted.log.user])
    both = frame.merge(frame, left_on=["leader", "item"], right_on=["user", "item"])
    delay = (both.timestamp_x - both.timestamp_y).dt.total_seconds() / 86_400
    assert delay.between(0, 5).mean() > 0.4 > 0.03 > delay.between(-5, 0).mean()
    follower = planted.leader != UNKNOWN
    tastes = planted.user_factors[follower], planted.user_factors[planted.leader[follower]]
    assert np.corrcoef(tastes[0].ravel(), tastes[1].ravel())[0, 1] > 0.85


def test_ratings_follow_the_planted_factors(planted):
    user, item = planted.log.user, planted.log.item
    taste = (planted.user_factors[user] * planted.item_factors[item]).sum(axis=1)
    truth = taste + planted.user_bias[user] + planted.item_bias[item]
    assert np.corrcoef(truth, planted.log.rating)[0, 1] > 0.75
