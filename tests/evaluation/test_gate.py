import copy

import numpy as np
import pandas as pd
import pytest

from pipeline import DLDA, TemporalMF
from pipeline.data.generator import generate
from pipeline.evaluation.cuts import rolling_cuts
from pipeline.evaluation.exam import LENGTHS, Exam
from pipeline.evaluation.gate import judge
from pipeline.evaluation.soundness import fault_of

BASE = np.random.default_rng(0).uniform(0.1, 0.5, 400)
NOISE = np.tile([0.1, -0.1], 200)


def marks(ndcg, group="light"):
    columns = {f"{name}_at_{n}": ndcg for name in ("precision", "recall", "ndcg") for n in LENGTHS}
    return pd.DataFrame({"user": range(len(ndcg)), "group": group, "ranked": 1.0, **columns})


@pytest.mark.parametrize(
    ("ours", "champion", "passed", "words"),
    [
        (BASE + 0.05, None, True, "significantly better than the floor"),
        (BASE + NOISE - 0.002, None, True, "not significantly worse than the floor"),
        (BASE + NOISE - 0.03, None, False, "significantly worse than the floor"),
        (BASE + 0.05, BASE + 0.051, False, "worse on average than the champion's recipe"),
        (BASE + 0.05, BASE + 0.05, True, "no worse than the champion's recipe"),
        (BASE - 0.03, BASE - 0.06, False, "significantly worse than the floor"),
        (BASE + 0.05 + 5 * NOISE, BASE + 0.049, False, "too few to rule out a loss of 10%"),
    ],
)
def test_the_rule(ours, champion, passed, words):
    verdict = judge("dlda", marks(ours), marks(BASE), None if champion is None else marks(champion))
    assert (verdict.passed, verdict.verified) == (passed, True)
    assert words in verdict.reason


def test_under_30_returning_users_only_the_champions_recipe_passes_and_as_unverified():
    groups = ["light"] * 29 + ["new"] * 371
    worse, better, floor = (marks(BASE + change, groups) for change in (-0.1, 0.3, 0))
    verdict = judge("dlda", worse, floor)
    assert verdict.passed and verdict.reason.startswith("unverified")
    assert not judge("dlda", better, floor, champion=floor).passed


def test_lower_is_better_for_rmse():
    def errors(size):
        frame = pd.DataFrame({"user": range(400), "group": "heavy", "rated": 1.0})
        return frame.assign(absolute_error=BASE * size, squared_error=(BASE * size) ** 2)

    assert judge("temporalmf", errors(0.9), errors(1)).passed
    assert not judge("temporalmf", errors(1.1), errors(1)).passed

    ours, champion = (marks(ndcg, "heavy").merge(errors(0.9)) for ndcg in (BASE / 2, BASE))
    verdict = judge("temporalmf", ours, errors(1), champion)
    assert verdict.passed and "significantly worse at its other job: NDCG@10" in verdict.reason


@pytest.fixture(
    scope="module", params=[DLDA(topics=8, sweeps=20, chains=1), TemporalMF(factors=4, sweeps=20)]
)
def shipping(request):
    log = generate(300, 400, 9000).log
    train, test = rolling_cuts(log, 1, 0.1)[0].split(log)
    exam = Exam.of(train, test)
    answers = exam.ask(copy.copy(request.param).fit(train))
    return copy.copy(request.param).fit(log), exam, answers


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
    model, exam, answers = shipping
    assert words in fault_of(altered(model, method, change), exam, answers)
