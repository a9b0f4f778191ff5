"""Models share a backtest's state and features, yet none may change another's answers."""

from functools import cache

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from pipeline.config.feedback import FeedbackSettings
from pipeline.config.rules import RuleSettings
from pipeline.data.cuts import rolling_cuts
from pipeline.data.generator import generate
from pipeline.data.log import DAY, EventLog
from pipeline.evaluation.backtest import System, walk
from pipeline.evaluation.holdout import Holdout
from pipeline.models.catalogue import model_type
from pipeline.ranking.reranker.training import fallbacks

LOG = generate(users=400, items=1500, events=14_000, seed=3).log
(CUT,) = rolling_cuts(LOG, 1, 0.15)
FEEDBACK = FeedbackSettings(exclude_seen=True)
TEMPORALMF = System("mf", "temporalmf", {"factors": 4, "sweeps": 10, "ranker.windows": 2}, FEEDBACK, True)


def dlda(label="dlda", **changes):
    recipe = {"topics": 6, "chains": 1, "sweeps": 10, "ranker.windows": 2} | changes
    return System(label, "dlda", recipe, FEEDBACK, True)


def answers_of_temporalmf(others, rules, threads=1):
    def fit(system, cut, interactions):
        return system.model().fitted(interactions, 0, 1, True)

    holdouts = {CUT: Holdout.of(*CUT.split(LOG), rules=RuleSettings(deny=rules))}
    tested, whole = walk([*others, TEMPORALMF], LOG, holdouts, fit, 0, threads)
    answers, shipped = tested.answers["mf"], whole.recommenders["mf"]
    users = LOG.users.ids[:100]
    soon = shipped.recommend(users, at=LOG.to_frame()["timestamp"].max())
    return answers.lists, answers.next_lists, shipped.recommend(users), soon


@cache
def alone(rules):
    return answers_of_temporalmf([], rules)


@pytest.mark.parametrize(
    ("others", "rules", "threads"),
    [
        ([dlda()], (), 1),
        ([dlda(topics=9, **{"ranker.windows": 4}), dlda("champion", **{"ranker.taste": False})], (), 2),
        ([dlda(), System("popularity", "popularity", {}, FEEDBACK)], tuple(LOG.items.ids[::3]), 1),
    ],
)
def test_a_model_answers_beside_others_exactly_as_it_does_alone(others, rules, threads):
    for beside, expected in zip(answers_of_temporalmf(others, rules, threads), alone(rules), strict=True):
        assert_frame_equal(beside, expected, check_exact=True)


def test_a_models_fallback_comes_from_its_own_log():
    class NoRepeats(model_type("dlda")):
        most_repeats = 1

    random = np.random.default_rng(0)
    user, item = (random.integers(count, size=3000).astype(str) for count in (30, 20))
    log = EventLog.from_columns(user, item, np.arange(3000) * DAY // 10, random.choice([5, np.nan], 3000))
    recipe = {"topics": 2, "chains": 1, "sweeps": 2}
    ours, other = (kind(**recipe).fitted(log) for kind in (model_type("dlda"), NoRepeats))
    beside = fallbacks({"other": other, "ours": ours}, False)["ours"]
    assert np.array_equal(beside, fallbacks({"ours": ours}, False)["ours"])
