"""The sequential tests of a split and of an interleaving."""

import json
import math
from dataclasses import asdict

import numpy as np
import pytest
from scipy import integrate, stats

from pipeline.online.interleaving import team_draft
from pipeline.online.sequential import Tally, compare_arms, compare_interleaved, is_split_off


def clicks(rng, users, rate):
    """Most users click nothing, and a few a great deal."""
    return rng.poisson(rate * rng.lognormal(-0.5, 1, users))


def test_the_evidence_is_the_likelihood_ratio_averaged_over_the_prior():
    def marginal(spread):
        prior = stats.beta(1 / (spread**2 * 0.8), 1 / (spread**2 * 0.2))
        return integrate.quad(lambda q: stats.binom.pmf(19, 50, q) * prior.pdf(q), 0, 1, points=[0.2])[0]

    odds = 0.25 * 1.5
    plain = (0.7 * marginal(0.15) + 0.3 * marginal(1)) / stats.binom.pmf(19, 50, odds / (1 + odds))
    assert math.exp(Tally(31, 19, 0.2).log_evidence(math.log(1.5))) == pytest.approx(plain)


@pytest.mark.parametrize(("rate", "verdict"), [(0.2, "champion"), (4, "challenger")])
def test_a_plain_difference_is_called_with_a_few_hundred_users(rate, verdict):
    rng = np.random.default_rng(0)
    found = compare_arms(clicks(rng, 150, 1), clicks(rng, 150, rate), 0.5)
    assert found.verdict == verdict
    assert found.low < rate - 1 < found.high
    assert not found.low < 0 < found.high
    assert found.confidence > 0.95
    assert found.users == found.users_needed == 300


def test_the_unit_of_the_outcome_changes_nothing():
    rng = np.random.default_rng(0)
    champion, challenger = clicks(rng, 900, 1), clicks(rng, 100, 1.2)
    pounds, pence = (compare_arms(champion * unit, challenger * unit, 0.1) for unit in (1, 100.0))
    assert asdict(pence) == pytest.approx(asdict(pounds) | {"cap": pounds.cap * 100})


def test_one_account_neither_makes_a_verdict_nor_hides_one():
    rng = np.random.default_rng(0)
    champion, equal, worse = (clicks(rng, 400, rate) for rate in (1, 1, 0.3))
    found = compare_arms(champion, np.r_[equal, 10**6], 0.5)
    assert found.verdict == "undecided"
    assert abs(found.lift) < 0.2
    assert compare_arms(champion, np.r_[worse, 10**6], 0.5).verdict == "champion"
    assert compare_interleaved(np.r_[champion, 0], np.r_[equal, 10**6]).verdict == "undecided"
    assert compare_interleaved(np.r_[champion, 0], np.r_[worse, 10**6]).verdict == "champion"
    assert compare_arms(np.zeros(9500), np.r_[np.zeros(499), 10**6], 0.05).verdict == "undecided"


def test_a_split_that_is_off_withholds_the_verdict():
    rng = np.random.default_rng(0)
    champion, challenger = clicks(rng, 600, 1), clicks(rng, 400, 3)
    assert compare_arms(champion, challenger, 0.4).verdict == "challenger"
    found = compare_arms(champion, challenger, 0.5)
    assert (found.verdict, found.is_split_off, found.users_needed) == ("undecided", True, None)
    assert compare_arms(champion, challenger[:0], 0.05).is_split_off


def test_a_sound_split_is_not_called_off_however_often_it_is_read():
    sizes = (np.random.default_rng(0).random((30, 3000)) < 0.05).cumsum(axis=1)
    for run in sizes.tolist():
        assert not any(is_split_off(users + 1 - run[users], run[users], 0.05) for users in range(0, 3000, 10))


@pytest.mark.parametrize(
    ("champion", "challenger"),
    [
        ([], []),
        ([0], []),
        ([3], []),
        ([0, 0], [0]),
        ([0], [5]),
        ([5], [0]),
        ([1, 1], [1, 1]),
        ([-4], [np.nan]),
    ],
)
def test_next_to_no_data_is_undecided_and_valid_json(champion, challenger):
    champion, challenger = np.array(champion), np.array(challenger)
    for found in (
        compare_arms(champion, challenger, 0.5),
        compare_interleaved(champion[: len(challenger)], challenger),
    ):
        assert found.verdict == "undecided"
        assert found.low < 0 < (found.high or math.inf)
        json.dumps(asdict(found), allow_nan=False)


def test_an_arm_with_nothing_loses():
    worse, better = compare_arms(np.ones(30), np.zeros(30), 0.5), compare_arms(np.zeros(30), np.ones(30), 0.5)
    assert (worse.verdict, worse.lift, worse.low) == ("champion", -1, -1)
    assert (better.verdict, better.lift, better.high) == ("challenger", None, None)
    assert better.low > 0


def test_the_users_needed_are_those_at_which_the_same_outcomes_decide():
    champion, challenger = np.arange(1000) < 200, np.arange(1000) < 185
    times = compare_arms(champion, challenger, 0.5).users_needed / 2000
    for more, verdict in ((0.9, "undecided"), (1.1, "champion")):
        repeats = round(times * more)
        assert compare_arms(np.tile(champion, repeats), np.tile(challenger, repeats), 0.5).verdict == verdict
    assert compare_arms(champion, champion, 0.5).users_needed is None


def test_a_draft_takes_turns_and_keeps_each_rankers_order():
    drafts = {tuple(zip(*team_draft("abcd", "bxya", 4, seed), strict=True)) for seed in range(40)}
    assert drafts == {
        (*start, *end)
        for start in ((("a", 0), ("b", 1)), (("b", 1), ("a", 0)))
        for end in ((("c", 0), ("x", 1)), (("x", 1), ("c", 0)))
    }
    assert team_draft("abcd", "bxya", 4, "user") == team_draft("abcd", "bxya", 4, "user")


def test_a_draft_is_full_while_either_ranker_has_items():
    assert team_draft("", "abc", 5, 0) == (["a", "b", "c"], [1, 1, 1])
    assert sorted(team_draft("a", "abcd", 4, 0)[0]) == ["a", "b", "c", "d"]
    assert team_draft("abc", "abc", 3, 1)[0] == ["a", "b", "c"]


def test_each_place_of_a_draft_is_as_often_one_rankers_as_the_others():
    teams = np.array([team_draft("abcde", "acxyz", 5, f"user-{seed}")[1] for seed in range(2000)])
    np.testing.assert_allclose(teams.mean(axis=0), 0.5, atol=0.04)
