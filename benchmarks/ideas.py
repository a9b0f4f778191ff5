"""What each idea earns over several seeds, on the tenth of a log before its last."""

import argparse
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import t as student

from benchmarks.exam import QUESTIONS, Exam
from pipeline import TemporalMF, read_log
from pipeline.config.temporalmf import ADDITIONS
from pipeline.evaluation.intervals import compare
from pipeline.evaluation.metrics import point_metrics, user_metrics

_NO_MODEL, _NO_COMPANY = {"ranker.taste": False, "ranker.kinship": False}, {"ranker.company": False}
_NO_RATINGS = {"ranker.agreement": False}  # It is a small TemporalMF.
_NETWORKS = {"no networks": {"networks": "none"}, "shuffled times": {"shuffle_times": True}}
LISTS = {
    "dlda": {
        "no topics": _NO_MODEL,
        "no company": _NO_COMPANY,
        "neither": _NO_MODEL | _NO_COMPANY,
        "no rating factors": _NO_RATINGS,
        "fixed windows": {"sessions": "fixed"},
    },
    "temporalmf": {"no factors": _NO_MODEL | _NO_RATINGS, **_NETWORKS},
}
RATINGS = _NETWORKS | {f"no {term}": {term: False} for term in ADDITIONS}
CHANGES = [*LISTS["dlda"] | LISTS["temporalmf"] | RATINGS]
DEFAULT = "default"


def row(default, other, metric):
    """From each seed's per-user metrics. The interval joins the users' bootstrap and the seeds' spread."""
    found = compare(pd.concat(other), pd.concat(default), metric)
    gains = [point_metrics(a)[metric] - point_metrics(b)[metric] for a, b in zip(other, default, strict=True)]
    seeds = student.ppf(0.975, len(gains) - 1) * np.std(gains, ddof=1) / len(gains) ** 0.5
    reach = np.hypot((found.gain.high - found.gain.low) / 2, seeds)
    return {
        "figure": found.ours,
        "gain, %": 100 * found.gain.value / found.theirs,
        "±": 100 * reach / found.theirs,
    }


def churn(lists):
    """The mean share of a top 10 that two seeds do not have in common."""
    tops = [each.loc[each["rank"] <= 10, ["user", "item"]] for each in lists]
    return np.mean([1 - len(one.merge(other)) / len(one) for one, other in combinations(tops, 2)])


def chosen(recipes, changes):
    """The default recipe, and those that are named in `changes`."""
    return {DEFAULT: {}} | {name: recipe for name, recipe in recipes.items() if name in changes}


def for_lists(exam, seeds, changes):
    recipes = {(k, name): r for k, own in LISTS.items() for name, r in chosen(own, changes).items()}
    models, by_seed = [(kind, recipe) for (kind, _), recipe in recipes.items()], []
    for seed in seeds:
        by_seed.append(dict(zip(recipes, exam.answers(models, seed), strict=True)))
        print(f"lists: seed {seed}", file=sys.stderr)
    for question, metric in QUESTIONS.items():
        per_user = {key: [exam.per_user(found[key], question) for found in by_seed] for key in recipes}
        for kind, name in recipes:
            lists = [
                getattr(each[kind, name], "next_lists" if question == "next" else "lists") for each in by_seed
            ]
            found = row(per_user[kind, DEFAULT], per_user[kind, name], metric)
            yield {
                "question": question,
                "model": kind,
                "change": name,
                **found,
                "churn, %": 100 * churn(lists),
            }


def for_ratings(exam, seeds, changes):
    def per_user(recipe, seed):
        model = TemporalMF(**recipe, **{"ranker.windows": 0}).fit(exam.train, seed)
        rows = user_metrics(exam.holdout, exam.holdout.answers_of(model, ranking=False))
        return rows[rows["group"] != "new"]

    if exam.train.rating is not None:
        default = [per_user({}, seed) for seed in seeds]
        for name, recipe in chosen(RATINGS, changes).items():
            found = row(default, [per_user(recipe, seed) for seed in seeds] if recipe else default, "rmse")
            yield {"question": "rating", "model": "temporalmf", "change": name, **found}


def main():
    parts = {"lists": for_lists, "ratings": for_ratings}
    parser = argparse.ArgumentParser("python -m benchmarks.ideas", description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--items", type=Path, help="a catalogue")
    parser.add_argument("--seeds", type=int, default=5, help="at least 2 (5)")
    parser.add_argument("--last", type=int, default=0, metavar="N", help="only the log's last N events")
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--changes", nargs="+", choices=CHANGES, default=CHANGES, help="what to try (all)")
    args = parser.parse_args()
    exam, _ = Exam.validation_and_test(read_log(args.log, items=args.items).take(slice(-args.last, None)))
    rows = [
        each
        for part in ([args.only] if args.only else parts)
        for each in parts[part](exam, range(args.seeds), args.changes)
    ]
    print(
        pd.DataFrame(rows)
        .round({"figure": 4, "gain, %": 2, "±": 2, "churn, %": 1})
        .to_string(index=False, na_rep="")
    )


if __name__ == "__main__":
    main()
