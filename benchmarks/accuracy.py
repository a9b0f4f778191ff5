"""Lists for later and for the next item, beside the peers'.

Ours have their defaults. For each question, a peer gets the recipe that did best on the validation window.
"""

from itertools import product

from benchmarks.exam import QUESTIONS, Exam
from pipeline.config.models import entry

GRIDS = {
    "popularity": {},
    # These two choose a half-life within the training events. For the next item, the first is live.
    "recent_popularity": {},
    "own_frequent": {},
    "tifuknn": {
        "own_share": (0.3, 0.7),
        "groups": (1, 7),
        "basket_decay": (1,),
        "neighbours": (30, 300),
        "half_life": (None, 0.15),
    },
    "titemknn": {"shrinkage": (1, 30), "list_half_life": (1e-7, 1e-4, 0.003, 0.03, 0.3)},
    "sequential_rules": {"steps": (3, 20), "same_basket": (0.2, 1), "decay": (0.3, 0.7, 0.95)},
    "ease": {"items": (12_000,), "regularisation": (50, 300, 2000)},
    "als": {"factors": (16, 64), "regularisation": (10, 60), "confidence": (1, 10)},
}
REFITS = 50


def tuned(kind, validation, test):
    """For each question, the test's answers and their recipe."""
    grid = GRIDS[kind]
    recipes = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    tried = validation.answers([(kind, recipe) for recipe in recipes])
    best = {question: validation.best(tried, question) for question in QUESTIONS}
    places = sorted(set(best.values()))
    answers = dict(zip(places, test.answers([(kind, recipes[at]) for at in places]), strict=True))
    return {question: (answers[at], recipes[at]) for question, at in best.items()}


def compare(log):
    validation, test = Exam.validation_and_test(log)
    found = {entry(kind).label: tuned(kind, validation, test) for kind in GRIDS}
    later, soon = ({name: own[question] for name, own in found.items()} for question in QUESTIONS)
    soon["live popularity"] = soon.pop("recent popularity")
    if len(test.holdout.next_targets):
        _, recipe = soon["sequential rules"]
        soon["sequential rules, refitted"] = test.refitted("sequential_rules", recipe, REFITS), recipe
    return [*test.table("later", later), *test.table("next", soon)]
