"""How often the promotion gate errs: python -m benchmarks.gate SOURCE [SEEDS]

Real users' metrics from SOURCE stand for a population. Each seed draws a test set from it and asks the gate.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd

from pipeline import read_log
from pipeline.config.feedback import FeedbackSettings
from pipeline.data.cuts import rolling_cuts
from pipeline.data.generator import generate
from pipeline.evaluation.backtest import System, backtest
from pipeline.evaluation.gate import CHANCE, judge
from pipeline.evaluation.holdout import Holdout
from pipeline.evaluation.jobs import jobs_of
from pipeline.evaluation.metrics import point_metrics, user_metrics
from pipeline.evaluation.sanity import fault_of
from pipeline.models.catalogue import model_class

SIZES = (30, 100, 300, 3000)
# Recipes that err on other users than the default does, which is the hard case for a paired test.
OTHER = {"dlda": {"ranking": "likelihood"}, "temporalmf": {"solver": "map", "factors": 4}}
SMALL = {"dlda": {"topics": 16, "chains": 1}, "temporalmf": {"factors": 4, "sweeps": 30}}


def scaled_to(per_user, metric, value):
    """The same pattern over users, with the population's figure moved to `value`."""
    ratio = value / point_metrics(per_user)[metric]
    if metric == "rmse":
        return per_user.assign(squared_error=per_user["squared_error"] * ratio**2)
    return per_user.assign(**{metric: per_user[metric] * ratio})


def pass_rate(jobs, users, seeds, ours, baselines, champion=None):
    def drawn(per_user, rows):
        return None if per_user is None else per_user.iloc[rows].assign(user=range(users))

    passed = 0
    for seed in range(seeds):
        rows = np.random.default_rng(seed).integers(len(ours), size=users)
        floors = {kind: drawn(per_user, rows) for kind, per_user in baselines.items()}
        passed += judge(jobs, drawn(ours, rows), floors, drawn(champion, rows)).passed
    return passed / seeds


def statistical_errors(log, seeds):
    (cut,), feedback = rolling_cuts(log, 1, 0.1), FeedbackSettings(exclude_seen=True)
    holdout = Holdout.of(*cut.split(log))

    def returning(per_user):
        return per_user[per_user["group"] != "new"]

    def per_user_of(kind, **recipe):
        system = System(kind, kind, recipe, feedback)
        return returning(backtest(system, log, [cut], seed=0, threads=1, max_users=None))

    for model in OTHER:
        jobs = jobs_of(model, has_ratings=True, exclude_seen=True)
        metric, (floor,) = jobs[0].metric, jobs[0].floors
        baselines = {kind: per_user_of(kind) for job in jobs for kind in job.floors}
        baselines[CHANCE] = returning(user_metrics(holdout, holdout.guess()))
        champion, other = per_user_of(model), per_user_of(model, **OTHER[model])
        worse = scaled_to(other, metric, point_metrics(champion)[metric] * (1.1 if metric == "rmse" else 0.9))
        level = scaled_to(champion, metric, point_metrics(baselines[floor])[metric])
        for users in SIZES:
            rate = partial(pass_rate, jobs, users, seeds)
            yield {
                "model": model,
                "users": users,
                # As its own floor, so that only the comparison with the champion can stop it.
                "passes 10% worse": rate(
                    worse, dict.fromkeys(baselines, worse) | {CHANCE: baselines[CHANCE]}, champion
                ),
                "blocks a refresh": 1 - rate(champion, baselines),
                "blocks one level with the floor": 1 - rate(level, baselines),
            }


def false_faults(model, seeds):
    """How many sound models, each on its own generated log, fail the check of the model that ships."""
    faults = 0
    for seed in range(seeds):
        log = generate(300, 400, 8000, seed=seed).log
        train, test = rolling_cuts(log, 1, 0.1)[0].split(log)
        holdout = Holdout.of(train, test)
        earlier = holdout.ask(model_class(model)(**SMALL[model]).fit(train, seed))
        faults += fault_of(model_class(model)(**SMALL[model]).fit(log, seed), holdout, earlier) is not None
    return faults


def main(source, seeds=200):
    seeds = int(seeds)
    print(
        pd.DataFrame(statistical_errors(read_log(source), seeds)).to_string(
            index=False, float_format="{:.1%}".format
        )
    )
    for model in SMALL:
        print(f"{model}: {false_faults(model, seeds // 4)} of {seeds // 4} sound models failed their check")


if __name__ == "__main__":
    main(*sys.argv[1:])
