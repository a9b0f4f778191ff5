import math

from pipeline.evaluation.tuning import propose

START = {"size": 900, "rate": 0.5, "shape": "flat", "fixed": 7}
SPACE = {"size": (2, 64), "rate": (0.0, 1.0), "shape": ["flat", "steep"]}


def test_the_start_comes_first_and_the_rest_stay_in_the_space():
    first, *rest = propose(START, SPACE, [], 20, seed=0)
    assert first == START and rest == propose(START, SPACE, [], 20, seed=0)[1:]
    assert all(type(r["size"]) is int and 2 <= r["size"] <= 64 and 0 <= r["rate"] <= 1 for r in rest)
    assert {(r["shape"], r["fixed"]) for r in rest} == {("flat", 7), ("steep", 7)}


def test_later_rounds_learn_from_losses_and_pass_over_failures():
    tried = propose(START, SPACE, [], 30, seed=0)
    for best in (0.1, 0.9):
        done = [(START, math.inf)] + [(recipe, abs(recipe["rate"] - best)) for recipe in tried[1:]]
        rates = sorted(recipe["rate"] for recipe in propose(START, SPACE, done, 5, seed=0))
        assert abs(rates[2] - best) < 0.25
