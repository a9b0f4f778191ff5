"""How often the promotion gate errs: python -m benchmarks.gate SOURCE [SEEDS]

Real marks from SOURCE stand for a population of users. Each seed draws a test set from it and asks the gate.
"""

import sys

import numpy as np
import pandas as pd

from pipeline import read_log
from pipeline.data.generator import generate
from pipeline.evaluation.cuts import rolling_cuts
from pipeline.evaluation.exam import Exam
from pipeline.evaluation.gate import STANDARDS, judge
from pipeline.evaluation.marks import mark, point_metrics
from pipeline.evaluation.soundness import fault_of
from pipeline.models.catalogue import model_class

SIZES = (30, 100, 300, 3000)
# Recipes that err on other users than the default does, which is the hard case for a paired test.
OTHER = {"dlda": {"ranking": "likelihood"}, "temporalmf": {"solver": "map", "factors": 4}}
SMALL = {"dlda": {"topics": 16, "chains": 1}, "temporalmf": {"factors": 4, "sweeps": 30}}


def scaled_to(marks, metric, value):
    """The same pattern over users, with the population's figure moved to `value`."""
    ratio = value / point_metrics(marks)[metric]
    if metric == "rmse":
        return marks.assign(squared_error=marks["squared_error"] * ratio**2)
    return marks.assign(**{metric: marks[metric] * ratio})


def pass_rate(model, users, seeds, *populations):
    passed = 0
    for seed in range(seeds):
        rows = np.random.default_rng(seed).integers(len(populations[0]), size=users)
        passed += judge(model, *(marks.iloc[rows].assign(user=range(users)) for marks in populations)).passed
    return passed / seeds


def statistical_errors(log, seeds):
    train, test = rolling_cuts(log, 1, 0.1)[0].split(log)
    exam = Exam.of(train, test)

    def marks_of(kind, **recipe):
        marks = mark(exam, exam.ask(model_class(kind)(**recipe).fit(train)))
        return marks[marks["group"] != "new"]

    for model, (metric, floor_kind) in STANDARDS.items():
        champion, other, floor = marks_of(model), marks_of(model, **OTHER[model]), marks_of(floor_kind)
        worse = point_metrics(champion)[metric] * (1.1 if metric == "rmse" else 0.9)
        worse_marks = scaled_to(other, metric, worse)
        level = scaled_to(champion, metric, point_metrics(floor)[metric])
        for users in SIZES:
            yield {
                "model": model,
                "users": users,
                # As its own floor, so that only the comparison with the champion can stop it.
                "passes 10% worse": pass_rate(model, users, seeds, worse_marks, worse_marks, champion),
                "blocks a refresh": 1 - pass_rate(model, users, seeds, champion, floor),
                "blocks one level with the floor": 1 - pass_rate(model, users, seeds, level, floor),
            }


def false_faults(model, seeds):
    """How many sound models, each on its own generated log, fail the check of the model that ships."""
    faults = 0
    for seed in range(seeds):
        log = generate(300, 400, 8000, seed=seed).log
        train, test = rolling_cuts(log, 1, 0.1)[0].split(log)
        exam = Exam.of(train, test)
        earlier = exam.ask(model_class(model)(**SMALL[model]).fit(train, seed))
        faults += fault_of(model_class(model)(**SMALL[model]).fit(log, seed), exam, earlier) is not None
    return faults


def main(source, seeds=200):
    seeds = int(seeds)
    print(
        pd.DataFrame(statistical_errors(read_log(source), seeds)).to_string(
            index=False, float_format="{:.1%}".format
        )
    )
    for model in STANDARDS:
        print(f"{model}: {false_faults(model, seeds // 4)} of {seeds // 4} sound models failed their check")


if __name__ == "__main__":
    main(*sys.argv[1:])
