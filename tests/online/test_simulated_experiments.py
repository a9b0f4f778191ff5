"""Small, seeded versions of the simulations in benchmarks/experiments.py."""

import numpy as np
import pytest

from benchmarks.experiments import (
    Traffic,
    capped_lift,
    false_winners_interleaved,
    missed,
    split_and_interleaved,
    users_for,
)


@pytest.fixture(scope="module")
def traffic():
    """As on Online Retail, the top 1% of users spend about a third of all."""
    rng = np.random.default_rng(0)
    user = rng.permutation(np.repeat(np.arange(1000), np.ceil(rng.lognormal(2.5, 1.3, 1000)).astype(int)))
    return Traffic(user, rng.lognormal(0, 1.3, 1000)[user] * rng.lognormal(2, 1, len(user)))


@pytest.mark.parametrize(("measure", "share"), [("clicks", 0.5), ("revenue", 0.05), ("conversions", 0.05)])
def test_equal_arms_seldom_have_a_winner_however_often_they_are_read(traffic, measure, share):
    assert missed(traffic, measure, share, 0, [0], runs=100, hours=60) <= 0.05


def test_equal_rankers_seldom_win_an_interleaving_though_each_user_prefers_one(traffic):
    assert false_winners_interleaved(traffic, "clicks", runs=100, hours=60) <= 0.05


def test_intervals_hold_the_true_lift_and_not_a_false_one(traffic):
    truth = capped_lift(traffic, "clicks", 0.5, -0.5)
    of_truth, of_none = missed(traffic, "clicks", 0.5, -0.5, [truth, 0], runs=100, hours=60)
    assert of_truth <= 0.05
    assert of_none >= 0.95


def test_a_smaller_loss_or_share_needs_more_users(traffic):
    half, fifth = (users_for(traffic, "clicks", 0.5, lift, runs=20) for lift in (-0.5, -0.2))
    assert half < 1000 < fifth < 10_000
    assert users_for(traffic, "clicks", 0.05, -0.5, runs=20) > 3 * half


def test_interleaving_needs_a_third_of_the_users_where_they_differ_in_activity():
    rng, users = np.random.default_rng(0), 300
    appeal = np.linspace(0.4, 0.2, 20)
    visits = [
        dict(enumerate(rng.binomial(count, appeal))) for count in rng.lognormal(1, 1.3, users).astype(int)
    ]
    found = split_and_interleaved([range(10)] * users, [range(10, 20)] * users, visits, runs=20, drafts=10)
    assert found["lift"] < 0
    assert found["times fewer"] >= 3
