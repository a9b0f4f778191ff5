"""Bootstrap intervals and paired comparisons. Users are resampled, and a seed's noise is added."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline.data.log import Array
from pipeline.evaluation.holdout import Answers, Holdout
from pipeline.evaluation.metrics import (
    GIVEN,
    NEXT,
    RATING_METRICS,
    metrics_of,
    point_metrics,
    summed_columns,
    user_metrics_by_cut,
)
from pipeline.evaluation.variety import NOVELTY, Exposure

GROUPS = ("all", "new", "light", "heavy")
_DRAWS = 1000
_DRAWS_PER_BLOCK = 100
_BOUNDS, _STANDARD_ERRORS = (0.025, 0.975), 1.96
# A seed moves an item in everyone's list at once, which no resample of users shows. These are the standard
# deviations of that shared move in one fit, which `benchmarks.gate` checks. On logs whose NDCG lies far
# apart they follow its root, and for ratings they are a share of the error.
_SEED_IN_LISTS, _SEED_IN_NEXT_LISTS, _SEED_IN_RATINGS = 0.0035, 0.0015, 0.0003


class Estimate(NamedTuple):
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.4f} [{self.low:.4f}, {self.high:.4f}]"


# Group of users -> metric -> estimate.
Summary = dict[str, dict[str, Estimate]]


@dataclass(frozen=True)
class Comparison:
    """One system against another on the same users. A positive gain is better, whatever the metric."""

    metric: str
    ours: float
    theirs: float
    gain: Estimate

    def is_worse_by(self, share: float) -> bool:
        """Tell whether the whole interval shows a loss of more than this share of their figure."""
        return self.gain.high < -share * self.theirs


def summarise(
    holdouts: Sequence[Holdout], answers: Sequence[Answers], per_user: pd.DataFrame | None = None
) -> Summary:
    """Return every metric over all cuts, for all users and for each group that has any.

    `per_user` holds the answers' `user_metrics_by_cut`, if the caller has them.
    """
    per_user = user_metrics_by_cut(holdouts, answers) if per_user is None else per_user
    summary: Summary = {"all": {}}
    for group in GROUPS:
        rows = per_user if group == "all" else per_user[per_user["group"] == group]
        if len(rows):
            summary[group] = estimates(rows)
            if answers[-1].lists is not None:
                summary[group] |= _variety(Exposure(rows, holdouts, answers))
    return summary


def estimates(per_user: pd.DataFrame) -> dict[str, Estimate]:
    (draws,) = _resampled_metrics(per_user)
    return {name: _estimate(value, draws[name]) for name, value in point_metrics(per_user).items()}


def compare(ours: pd.DataFrame, theirs: pd.DataFrame, metric: str, seeded: int = 0) -> Comparison | None:
    """Compare two systems' per-user metrics by a paired bootstrap. Return None if no user has the metric.

    `seeded` says how many of the two depend on a seed, whose noise then widens the interval.
    """
    if not ours["user"].equals(theirs["user"]):
        raise ValueError("A paired comparison needs metrics of the same users.")
    our_value, their_value = point_metrics(ours).get(metric), point_metrics(theirs).get(metric)
    if our_value is None or their_value is None:
        return None
    sign = -1 if metric in RATING_METRICS else 1
    our_draws, their_draws = _resampled_metrics(ours, theirs)
    gains = sign * (our_draws[metric] - their_draws[metric])
    gain = _estimate(sign * (our_value - their_value), gains)
    return Comparison(metric, our_value, their_value, _with_seeds(gain, ours, metric, our_value, seeded))


def compare_with_figure(ours: pd.DataFrame, figure: float, metric: str) -> Comparison:
    """Compare with a recipe of which only a `figure` is left. That is unpaired, so the interval is wider."""
    estimate, sign = estimates(ours)[metric], -1 if metric in RATING_METRICS else 1
    value, *bounds = (sign * (each - figure) for each in estimate)
    gain = _with_seeds(Estimate(value, *sorted(bounds)), ours, metric, estimate.value, seeded=2)
    return Comparison(metric, estimate.value, figure, gain)


def _with_seeds(gain: Estimate, per_user: pd.DataFrame, metric: str, figure: float, seeded: int) -> Estimate:
    """Widen an interval by the seeds' noise. Each cut has its own fit, so that noise averages out."""
    if not seeded:
        return gain
    if metric in RATING_METRICS:
        one_fit = _SEED_IN_RATINGS * figure
    else:
        one_fit = (_SEED_IN_NEXT_LISTS if metric.startswith((NEXT, GIVEN)) else _SEED_IN_LISTS) * math.sqrt(
            figure
        )
    cuts = per_user["cut"].nunique() if "cut" in per_user else 1
    reach = _STANDARD_ERRORS * one_fit * math.sqrt(seeded / cuts)
    below, above = (math.hypot(end - gain.value, reach) for end in (gain.low, gain.high))
    return Estimate(gain.value, gain.value - below, gain.value + above)


def _resamples(users: int, draws: int = _DRAWS) -> Iterator[Array]:
    """Yield blocks of draws × users: how often each is drawn. All systems get the same resamples."""
    return (block.astype(float) for block in _drawn(users)[: draws // _DRAWS_PER_BLOCK])


@lru_cache(maxsize=len(GROUPS))
def _drawn(users: int) -> list[Array]:
    random, blocks = np.random.default_rng(0), []
    for _ in range(_DRAWS // _DRAWS_PER_BLOCK):
        picks = random.integers(users, size=(_DRAWS_PER_BLOCK, users))
        picks += users * np.arange(_DRAWS_PER_BLOCK)[:, None]
        blocks.append(np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(np.uint8))
    return blocks


def _resampled_metrics(*systems: pd.DataFrame) -> list[dict[str, Array]]:
    """Return each system's metrics on every resample. The systems' tables are of the same users."""
    by_user = [per_user.groupby("user")[summed_columns(per_user)].sum() for per_user in systems]
    values = [table.to_numpy(float) for table in by_user]
    blocks = [[counts @ each for each in values] for counts in _resamples(len(by_user[0]))]
    return [
        metrics_of(dict(zip(table.columns, np.concatenate(sums).T, strict=True)))
        for table, sums in zip(by_user, zip(*blocks, strict=True), strict=True)
    ]


def _estimate(value: float, draws: Array) -> Estimate:
    low, high = np.nanquantile(draws, _BOUNDS)
    return Estimate(value, float(low), float(high))


def _variety(exposure: Exposure) -> dict[str, Estimate]:
    values = exposure.values()
    if not exposure.users:
        return {name: Estimate(value, value, value) for name, value in values.items()}
    blocks, found = [exposure.measures(counts) for counts in _resamples(exposure.users, 200)], {}
    for name, value in values.items():
        draws = np.concatenate([block[name] for block in blocks])
        # A resample lacks a third of the users, and so is less varied. Only its spread is of use.
        found[name] = _estimate(value, (draws - draws.mean() + value).clip(0, None if name == NOVELTY else 1))
    return found
