"""How often the promotion gate errs: python -m benchmarks.gate SOURCE [SEEDS [DRAWS]]

Each model is tested on a run's cuts with several seeds, and the gate is asked about every pair of them.
Then the first seed's users stand for a population, from which test sets of several sizes are drawn.
"""

import sys
from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd

from pipeline import read_log
from pipeline.config.feedback import FeedbackSettings
from pipeline.config.settings import EvaluationSettings
from pipeline.data.cuts import rolling_cuts
from pipeline.data.generator import generate
from pipeline.evaluation.backtest import System, has_ratings, walk
from pipeline.evaluation.gate import CHANCE, judge, judge_code
from pipeline.evaluation.holdout import Holdout
from pipeline.evaluation.intervals import compare
from pipeline.evaluation.jobs import jobs_of, own_item_baselines
from pipeline.evaluation.metrics import point_metrics, user_metrics_by_cut
from pipeline.evaluation.sanity import fault_of
from pipeline.kernels.threads import thread_count
from pipeline.ranking.feedback import Feedback
from pipeline.recommender.classes import model_class

SIZES = (30, 300, 3000)
# Recipes that err on other users than the default does, which is the hard case for a paired test.
OTHER = {"dlda": {"ranking": "likelihood"}, "temporalmf": {"solver": "map", "factors": 4}}
SMALL = {"dlda": {"topics": 16, "chains": 1}, "temporalmf": {"factors": 4, "sweeps": 30}}
SMALL_LOSS = 0.03


class Backtests:
    """Per-user metrics on the cuts of a default run."""

    def __init__(self, log):
        usual, feedback = EvaluationSettings(), Feedback.given(log, FeedbackSettings())
        self.log, self.feedback = log, FeedbackSettings(exclude_seen=feedback.exclude_seen)
        cuts = rolling_cuts(log, usual.cuts, usual.window)
        self.holdouts = {cut: Holdout.of(*cut.split(log), feedback, usual.max_users) for cut in cuts}
        own = own_item_baselines(log, feedback)
        self.jobs = {kind: jobs_of(kind, has_ratings(log, self.feedback), own) for kind in OTHER}

    def of(self, recipes, seed=0):
        """For each kind in `recipes`."""
        threads = thread_count(None)

        def fit(system, cut, interactions):
            return system.model().fitted(interactions, seed, threads, self.feedback.exclude_seen)

        systems = [System(kind, kind, recipe, self.feedback) for kind, recipe in recipes.items()]
        by_cut = [each.answers for each in walk(systems, self.log, self.holdouts, fit, seed, threads)]
        return {kind: self._per_user([answers[kind] for answers in by_cut]) for kind in recipes}

    def baselines(self):
        floors = {kind: {} for jobs in self.jobs.values() for job in jobs for kind in job.baselines}
        return self.of(floors) | {CHANCE: self._per_user([each.guess() for each in self.holdouts.values()])}

    def _per_user(self, answers):
        return user_metrics_by_cut(list(self.holdouts.values()), answers)


def scaled(per_user, metric, ratio):
    """The same pattern over users, with the figure so many times as large."""
    if metric == "rmse":
        return per_user.assign(squared_error=per_user["squared_error"] * ratio**2)
    return per_user.assign(**{metric: per_user[metric] * ratio})


def worsened(per_user, metric, share):
    return scaled(per_user, metric, 1 + share if metric == "rmse" else 1 - share)


def scaled_to(per_user, metric, other):
    return scaled(per_user, metric, point_metrics(other)[metric] / point_metrics(per_user)[metric])


def seed_errors(job, seeds):
    """From each seed's per-user metrics: on all cuts together, and on each alone."""
    metric, by_cut = job.metric, [[rows for _, rows in per_user.groupby("cut")] for per_user in seeds]

    def is_significant(ours, theirs, seeded):
        return compare(ours, theirs, metric, seeded).gain.high < 0

    def is_refused(ours, theirs):
        return not judge_code([job], ours, point_metrics(theirs), theirs, "").passed

    for cuts, groups in (("all", [seeds]), ("one", list(zip(*by_cut, strict=True)))):
        figures = np.array([[point_metrics(rows)[metric] for rows in group] for group in groups])
        pairs = [pair for group in groups for pair in permutations(group, 2)]
        yield {
            "job": job.name,
            "cuts": cuts,
            "pairs": len(pairs) // 2,
            "a seed's spread": np.sqrt(np.mean(figures.var(axis=1, ddof=1) / figures.mean(axis=1) ** 2)),
            # A pair is there in both orders, of which only one can show a loss.
            "significant by users alone": 2 * np.mean([is_significant(*pair, 0) for pair in pairs]),
            "significant": 2 * np.mean([is_significant(*pair, 2) for pair in pairs]),
            "refused as a loss": np.mean([is_refused(*pair) for pair in pairs]),
            f"refused if {SMALL_LOSS:.0%} worse": np.mean(
                [is_refused(worsened(ours, metric, SMALL_LOSS), theirs) for ours, theirs in pairs]
            ),
        }


def pass_rate(job, users, draws, ours, baselines, champion=None):
    def drawn(per_user, rows):
        return None if per_user is None else per_user.iloc[rows].assign(user=range(users))

    passed, asked = 0, np.flatnonzero((ours["group"] != "new") & (ours[job.tested] > 0))
    for draw in range(draws):
        rows = np.random.default_rng(draw).choice(asked, users)
        floors = {kind: drawn(baselines[kind], rows) for kind in (*job.baselines, CHANCE)}
        passed += judge([job], drawn(ours, rows), floors, drawn(champion, rows)).passed
    return passed / draws


def sampling_errors(job, champion, other, baselines, draws):
    def returning(per_user):
        return per_user[per_user["group"] != "new"]

    champion, other, metric = returning(champion), returning(other), job.metric
    baselines = {kind: returning(per_user) for kind, per_user in baselines.items()}
    floor = max((baselines[kind] for kind in job.baselines), key=lambda rows: point_metrics(rows)[metric])
    worse = worsened(scaled_to(other, metric, champion), metric, 0.1)
    for users in SIZES:
        rate = partial(pass_rate, job, users, draws)
        yield {
            "users": users,
            # As its own baseline, so that only the comparison with the champion can stop it.
            "passes 10% worse": rate(worse, baselines | dict.fromkeys(job.baselines, worse), champion),
            "blocks a refresh": 1 - rate(champion, baselines),
            "blocks one level with the baseline": 1 - rate(scaled_to(champion, metric, floor), baselines),
        }


def false_faults(model, logs):
    """How many sound models, each on its own generated log, fail the check of the model that ships."""
    faults = 0
    for seed in range(logs):
        log = generate(300, 400, 8000, seed=seed).log
        train, test = rolling_cuts(log, 1, 0.1)[0].split(log)
        holdout = Holdout.of(train, test)
        earlier = holdout.answers_of(model_class(model)(**SMALL[model]).fit(train, seed))
        faults += fault_of(model_class(model)(**SMALL[model]).fit(log, seed), holdout, earlier) is not None
    return faults


def show(model, rows):
    table = pd.DataFrame(rows).to_string(index=False, float_format="{:.2%}".format)
    print(f"{model}:\n{table}\n", flush=True)


def main(source, seeds=4, draws=100):
    tests, draws = Backtests(read_log(source)), int(draws)
    by_seed = [tests.of({kind: {} for kind in OTHER}, seed) for seed in range(int(seeds))]
    for model, jobs in tests.jobs.items():
        show(model, [row for job in jobs for row in seed_errors(job, [each[model] for each in by_seed])])
    others, baselines = tests.of(OTHER), tests.baselines()
    for model, jobs in tests.jobs.items():
        show(model, sampling_errors(jobs[0], by_seed[0][model], others[model], baselines, draws))
    for model in SMALL:
        print(f"{model}: {false_faults(model, draws // 5)} of {draws // 5} sound models failed their check")


if __name__ == "__main__":
    main(*sys.argv[1:])
