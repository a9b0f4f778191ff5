"""One window of a log, on which every system is asked the same two questions."""

from dataclasses import replace
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd

from pipeline.config.feedback import FeedbackSettings
from pipeline.config.settings import EvaluationSettings
from pipeline.data.cuts import Cut, rolling_cuts
from pipeline.evaluation.backtest import System, walk
from pipeline.evaluation.holdout import Holdout
from pipeline.evaluation.intervals import compare, estimates
from pipeline.evaluation.jobs import LISTS, NEXT_LISTS
from pipeline.evaluation.metrics import point_metrics, user_metrics
from pipeline.kernels.threads import thread_count
from pipeline.models.learned import to_arrays
from pipeline.ranking.feedback import Feedback

QUESTIONS = {"later": LISTS.metric, "next": NEXT_LISTS.metric}
_WINDOW = 0.1


class Exam:
    def __init__(self, log, cut, exclude_seen):
        self.log, self.cut, self.exclude_seen = log.until(cut.until), cut, exclude_seen
        self.feedback = FeedbackSettings(exclude_seen=exclude_seen)
        self.train, self.window = cut.split(log)
        given = Feedback.given(self.train, self.feedback)
        self.holdout = Holdout.of(self.train, self.window, given, EvaluationSettings().max_users)

    @classmethod
    def validation_and_test(cls, log):
        """The last two tenths. Whether lists may repeat items is decided without the last."""
        cuts = rolling_cuts(log, 2, _WINDOW)
        if len(cuts) < 2:
            raise SystemExit("The log has too few distinct times for a validation and a test window.")
        exclude_seen = Feedback.given(log.until(cuts[-1].time), FeedbackSettings()).exclude_seen
        return [cls(log, cut, exclude_seen) for cut in cuts]

    def answers(self, models, seed=0):
        """Of each (kind, recipe), from the code that tests a run's models."""
        return self._answers(models, {self.cut: self.holdout}, seed)[0]

    def refitted(self, kind, recipe, times):
        """Next-item lists of a model that is fitted anew, up to so many `times`, as the window goes by."""
        targets = self.holdout.next_targets
        ends = np.unique(targets["time"].quantile(np.linspace(0, 1, times + 1)[1:], interpolation="lower"))
        holdouts, start = {}, self.cut.time
        for end in ends.tolist():
            due = targets[targets["time"].between(start + 1, end)]
            # Only the next item is wanted, and one user's list for later is the least that can be asked.
            holdout = replace(self.holdout, next_targets=due, users=self.holdout.users[:1], pairs=None)
            holdouts[Cut(int(due["time"].min()) - 1, end)], start = holdout, end
        found = [answers for (answers,) in self._answers([(kind, recipe)], holdouts)]
        return replace(found[0], lists=None, next_lists=pd.concat(each.next_lists for each in found))

    def _answers(self, models, holdouts, seed=0):
        threads, learned = thread_count(None), WeakValueDictionary()

        def fit(system, cut, interactions):
            """Recipes that differ only in their reranker share a fit."""
            own = {key: value for key, value in system.recipe.items() if not key.startswith("ranker.")}
            model, key = system.model(), (system.kind, cut, *own.items())
            if twin := learned.get(key):
                return model.restored(twin.log, to_arrays(twin.learned))
            learned[key] = fitted = model.fitted(interactions, seed, threads, self.exclude_seen)
            return fitted

        systems = [System(str(at), *model, self.feedback) for at, model in enumerate(models)]
        outcomes = walk(systems, self.log, holdouts, fit, seed, threads)
        return [[outcome.answers[system.label] for system in systems] for outcome in outcomes]

    def per_user(self, answers, question):
        """A newcomer's list for later would measure only the fallback."""
        rows = user_metrics(self.holdout, answers)
        return rows if question == "next" else rows[rows["group"] != "new"]

    def best(self, tried, question):
        """The place of the best among several answers."""
        found = [point_metrics(self.per_user(answers, question)) for answers in tried]
        return int(np.argmax([metrics.get(QUESTIONS[question], 0) for metrics in found]))

    @cached_property
    def ours(self):
        return dict(
            zip(("D-LDA", "TemporalMF"), self.answers([("dlda", {}), ("temporalmf", {})]), strict=True)
        )

    def table(self, question, peers):
        """Ours, and `peers`, which holds each one's answers and recipe by its name. The best comes first."""
        metric, rows = QUESTIONS[question], []
        first = self.per_user(self.ours["D-LDA"], question)
        if metric not in point_metrics(first):
            return []
        for name, (answers, recipe) in ({k: (v, {}) for k, v in self.ours.items()} | peers).items():
            per_user = self.per_user(answers, question)
            rows.append(
                {
                    "question": question,
                    "system": name,
                    "NDCG@10": estimates(per_user)[metric],
                    "D-LDA's gain": compare(first, per_user, metric).gain,
                    "chosen": " ".join(f"{key}={value}" for key, value in recipe.items()),
                }
            )
        rows.sort(key=lambda row: row["NDCG@10"], reverse=True)
        return [{key: str(value) for key, value in row.items()} for row in rows]
