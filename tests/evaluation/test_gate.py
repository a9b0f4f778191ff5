import copy

import numpy as np
import pandas as pd
import pytest

from pipeline import DLDA, TemporalMF
from pipeline.data.cuts import rolling_cuts
from pipeline.data.generator import generate
from pipeline.evaluation.gate import CHANCE, judge, judge_code
from pipeline.evaluation.holdout import LENGTHS, Holdout
from pipeline.evaluation.intervals import compare
from pipeline.evaluation.jobs import LISTS, RATINGS, jobs_of
from pipeline.evaluation.metrics import point_metrics
from pipeline.evaluation.sanity import fault_of

BASE = np.random.default_rng(0).uniform(0.1, 0.5, 400)
NOISE = np.tile([0.1, -0.1], 200)


def per_user(ndcg, group="light"):
    columns = {f"{name}_at_{n}": ndcg for name in ("precision", "recall", "ndcg") for n in LENGTHS}
    return pd.DataFrame({"user": range(len(ndcg)), "group": group, "ranked": 1.0, **columns})


def errors(size, rated=1.0):
    frame = pd.DataFrame({"user": range(400), "group": "light", "rated": rated})
    return frame.assign(absolute_error=BASE * size * rated, squared_error=(BASE * size) ** 2 * rated)


def both(ndcg, size, rated=1.0):
    return per_user(ndcg).merge(errors(size, rated))


def baselines(floor, chance=None):
    chance = both(BASE / 50, 1.2) if chance is None else chance
    return {"recent_popularity": floor, "biases": floor, CHANCE: chance}


@pytest.mark.parametrize(
    ("ours", "champion", "passed", "words"),
    [
        (BASE + 0.05, None, True, "significantly better than the baseline"),
        (BASE + NOISE - 0.002, None, True, "not shown to be better or worse than the baseline"),
        (BASE + NOISE - 0.03, None, False, "significantly worse than the baseline"),
        (BASE + 0.05, BASE + 0.051, False, "worse on average than the champion's recipe"),
        (BASE + 0.05, BASE + 0.05, True, "no worse than the champion's recipe"),
        (BASE - 0.03, BASE - 0.06, False, "significantly worse than the baseline"),
        (BASE + 0.05 + 5 * NOISE, BASE + 0.049, False, "too few to rule out a loss of 10%"),
    ],
)
def test_the_rule(ours, champion, passed, words):
    verdict = judge(
        [LISTS], per_user(ours), baselines(per_user(BASE)), None if champion is None else per_user(champion)
    )
    assert (verdict.passed, verdict.verified) == (passed, True)
    assert words in verdict.reason


def test_under_30_returning_users_only_the_champions_recipe_passes_and_as_unverified():
    groups = ["light"] * 29 + ["new"] * 371
    worse, better, floor = (per_user(BASE + change, groups) for change in (-0.1, 0.3, 0))
    verdict = judge([LISTS], worse, baselines(floor))
    assert verdict.passed and verdict.reason.startswith("unverified")
    assert not judge([LISTS], better, baselines(floor), champion=floor).passed


def test_lower_is_better_for_rmse():
    assert judge([RATINGS], errors(0.9), baselines(errors(1))).passed
    assert not judge([RATINGS], errors(1.1), baselines(errors(1))).passed


@pytest.mark.parametrize(
    ("kind", "ours", "champion", "passed", "words"),
    [
        ("temporalmf", (2, 0.9), None, True, "its lists beat the baseline"),
        ("temporalmf", (0.5, 0.9), None, False, "its lists are significantly worse than the baseline"),
        ("temporalmf", (1.5, 0.8), (2, 0.9), False, "its lists are significantly worse than the champion's"),
        ("temporalmf", (1.99, 0.8), (2, 0.9), True, "no worse than the champion's recipe: RMSE"),
        ("temporalmf", (2, 1.1), None, False, "its ratings are significantly worse than the baseline"),
        ("dlda", (2, 1.1), None, False, "its ratings are significantly worse than the baseline"),
        ("dlda", (2, 1.005), None, True, "its ratings pass too, but are not shown to beat"),
        ("dlda", (3, 0.95), (2, 0.9), False, "its ratings are significantly worse than the champion's"),
    ],
)
def test_every_job_is_gated(kind, ours, champion, passed, words):
    ours, champion = (each and both(BASE * each[0], each[1]) for each in (ours, champion))
    verdict = judge(jobs_of(kind, True), ours, baselines(both(BASE, 1)), champion)
    assert verdict.passed == passed and words in verdict.reason


@pytest.mark.parametrize("kind", ["dlda", "temporalmf"])
def test_a_job_of_which_the_log_says_nothing_does_not_block_the_other(kind):
    jobs, few = jobs_of(kind, True), (np.arange(400) < 20) * 1.0
    verdict = judge(
        jobs,
        both(3 * BASE, 2, few),
        baselines(both(BASE, 1, few), both(BASE / 50, 3, few)),
        both(2 * BASE, 1, few),
    )
    assert verdict.passed and "its ratings are unverified, with 20" in verdict.reason

    noise = baselines(both(BASE, 1), chance=both(BASE / 50, 0.99))
    verdict = judge(jobs, both(3 * BASE, 1.05), noise, both(2 * BASE, 1))
    assert verdict.passed and "its ratings are unverified, as on this log no system does" in verdict.reason

    noise = baselines(both(BASE, 1), chance=both(BASE, 1.2))
    verdict = judge(jobs, both(BASE / 2, 0.8), noise, both(BASE, 0.9))
    assert verdict.passed and "its lists for later are unverified" in verdict.reason


def test_with_repeats_the_baseline_is_the_better_of_two():
    jobs = jobs_of("dlda", has_ratings=False, own_baselines=["own_frequent"])
    for own, passed, words in ((3, False, "own most frequent items"), (0.5, True, "recent popularity")):
        verdict = judge(
            jobs, per_user(2 * BASE), baselines(per_user(BASE)) | {"own_frequent": per_user(own * BASE)}
        )
        assert verdict.passed == passed and words in verdict.reason


def test_a_change_of_what_events_mean_need_not_gain_and_must_not_lose():
    floor, champion = baselines(per_user(BASE / 2)), per_user(BASE)
    assert judge([LISTS], per_user(BASE + NOISE - 0.002), floor, champion, must_gain=False).passed
    assert not judge([LISTS], per_user(BASE - 0.03), floor, champion, must_gain=False).passed


@pytest.mark.parametrize(
    ("ndcg", "size", "paired", "unpaired"),
    [
        (BASE, 1, None, None),
        (BASE + NOISE - 0.002, 1.001, None, None),
        (BASE * 0.98, 1, None, None),
        (BASE * 0.97, 1, "lists", None),
        (BASE * 0.9, 1, "lists", "lists"),
        (BASE * 2, 1.005, "ratings", None),
        (BASE, 1.1, "ratings", "ratings"),
    ],
)
def test_changed_code_faces_what_the_champion_measured(ndcg, size, paired, unpaired):
    ours, then = both(ndcg, size).assign(cut=0), both(BASE, 1).assign(cut=0)
    for measured, lost in ((then[::-1], paired), (None, unpaired)):
        verdict = judge_code([LISTS, RATINGS], ours, point_metrics(then), measured, "version 1")
        assert verdict.passed == (lost is None)
        assert verdict.passed or f"its {lost} are significantly worse on version 1's cuts" in verdict.reason


def refitted(seed, cuts):
    """One recipe's NDCG of 0.15. A seed moves each user, and all of a cut's by as much as on real logs."""
    random, users = np.random.default_rng(seed), 2000
    moves = random.normal(0, 0.02, (cuts, users)) + random.normal(0, 0.0013, (cuts, 1))
    return per_user(0.15 + moves.ravel()).assign(cut=np.repeat(range(cuts), users))


@pytest.mark.parametrize("cuts", [1, 3])
def test_the_interval_of_a_gain_is_as_wide_as_seeds_make_it(cuts):
    figures = [refitted(seed, cuts)["ndcg_at_10"].mean() for seed in range(400)]
    gains = np.subtract.outer(figures, figures)
    by_users, by_seeds_too = (
        compare(refitted(0, cuts), refitted(1, cuts), LISTS.metric, seeded).gain for seeded in (0, 2)
    )
    assert np.mean(abs(gains) > (by_users.high - by_users.low) / 2) > 0.4
    assert 0.025 < np.mean(abs(gains) > (by_seeds_too.high - by_seeds_too.low) / 2) < 0.075


@pytest.mark.parametrize(("share", "passed"), [(0.98, True), (0.96, False)])
def test_a_loss_that_a_seed_could_cause_refuses_nothing(share, passed):
    champion = per_user(BASE / 2).assign(cut=0)
    ours, floor = per_user(share * BASE / 2).assign(cut=0), baselines(per_user(BASE / 4))
    assert judge([LISTS], ours, floor, champion, must_gain=False).passed == passed
    # The baseline has no seed, so against it the interval is narrower.
    assert judge([LISTS], per_user((share + 0.01) * BASE / 2), baselines(champion)).passed == passed


@pytest.fixture(
    scope="module", params=[DLDA(topics=8, sweeps=20, chains=1), TemporalMF(factors=4, sweeps=20)]
)
def shipping(request):
    log = generate(300, 400, 9000).log
    train, test = rolling_cuts(log, 1, 0.1)[0].split(log)
    holdout = Holdout.of(train, test)
    answers = holdout.answers_of(copy.copy(request.param).fit(train))
    return copy.copy(request.param).fit(log), holdout, answers


def altered(model, method, change):
    broken = copy.copy(model)
    setattr(
        broken, method, lambda *arguments, **options: change(getattr(model, method)(*arguments, **options))
    )
    return broken


def test_a_sound_model_passes_its_check(shipping):
    assert fault_of(*shipping) is None


@pytest.mark.parametrize(
    ("method", "change", "words"),
    [
        ("recommend", lambda lists: lists.assign(score=np.nan), "not finite"),
        ("recommend", lambda lists: lists.assign(score=1.0), "same score"),
        ("recommend", lambda lists: lists.iloc[:0], "empty"),
        ("recommend", lambda lists: lists.sample(frac=1, random_state=0), "random items"),
        ("predict", lambda rows: rows.assign(prediction=np.inf), "not finite"),
        ("predict", lambda rows: rows.assign(prediction=3.0), "one rating"),
        ("predict", lambda rows: rows.assign(prediction=6 - rows["prediction"]), "RMSE"),
    ],
)
def test_a_broken_model_fails_its_check(shipping, method, change, words):
    model, holdout, answers = shipping
    assert words in fault_of(altered(model, method, change), holdout, answers)
