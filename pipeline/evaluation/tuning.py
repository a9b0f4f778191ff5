"""The search for a recipe, for `tune` and for the studies. Optuna keeps nothing between calls."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pipeline.config.recipes import Recipe
from pipeline.config.section import SearchSpace
from pipeline.data.log import EventLog
from pipeline.ranking.activity import activity_times

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

_RANDOM_TRIALS = 3


def propose(
    start: Recipe, space: SearchSpace, done: Sequence[tuple[Recipe, float]], count: int, seed: int
) -> list[Recipe]:
    """Return the next `count` recipes to try, which differ from `start` only within `space`.

    `done` holds those tried so far with their losses, infinite where a fit failed. The first of all is
    `start` itself. The others are drawn at random until a few losses are known, and then by TPE.
    """
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    ranges = {key: _distribution(values, start[key]) for key, values in space.items()}
    sampler = optuna.samplers.TPESampler(
        seed=(seed + len(done)) % 2**32, n_startup_trials=_RANDOM_TRIALS, constant_liar=True
    )
    study = optuna.create_study(sampler=sampler)
    for recipe, loss in done:
        if math.isfinite(loss):
            inside = {key: recipe[key] for key in space if _holds(space[key], recipe[key])}
            known = {key: ranges[key] for key in inside}
            study.add_trial(optuna.trial.create_trial(params=inside, distributions=known, value=loss))
    recipes = [] if done else [start]
    while len(recipes) < count:
        drawn = study.ask(ranges).params
        recipes.append(start | {key: _rounded(value, space[key]) for key, value in drawn.items()})
    return recipes[:count]


def tuning_window(log: EventLog, earlier: EventLog, window: float, count: int) -> float:
    """Return the share of `earlier` in each of `count` windows.

    Each has as many events as the share `window` of `log`, if so many fit.
    """
    return min(window * len(activity_times(log)) / len(activity_times(earlier)), 0.5 / count)


def _distribution(values: Any, own: Any) -> "BaseDistribution":
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if isinstance(values, list):
        return CategoricalDistribution(values)
    is_whole = isinstance(values[0] if own is None else own, int)
    return (IntDistribution if is_whole else FloatDistribution)(values[0], values[1], log=values[0] > 0)


def _holds(values: Any, value: Any) -> bool:
    if isinstance(values, list):
        return value in values
    return isinstance(value, int | float) and bool(values[0] <= value <= values[1])


def _rounded(value: Any, values: Any) -> Any:
    """Round to three digits, so that a recipe can be read and typed."""
    if isinstance(value, float) and _holds(values, rounded := float(f"{value:.3g}")):
        return rounded
    return value
