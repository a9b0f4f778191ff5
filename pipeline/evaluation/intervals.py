"""Bootstrap intervals and paired comparisons. The unit that is resampled is the user."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pipeline.data.log import Array
from pipeline.evaluation.exam import LENGTHS, Answers, Exam
from pipeline.evaluation.marks import RATING_METRICS, mark_all, metrics_of, point_metrics, summed_columns

GROUPS = ("all", "new", "light", "heavy")
_DRAWS = 1000
_DRAWS_PER_BLOCK = 100
_BOUNDS = (0.025, 0.975)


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


def summarise(exams: Sequence[Exam], answers: Sequence[Answers]) -> Summary:
    """Every metric over all cuts, for all users and for each group that has any."""
    marks = mark_all(exams, answers)
    summary = {}
    for group in GROUPS:
        rows = marks if group == "all" else marks[marks["group"] == group]
        if len(rows):
            summary[group] = estimates(rows)
            if answers[0].lists is not None:
                summary[group][f"coverage_at_{LENGTHS[0]}"] = _coverage(rows, exams, answers)
    return summary


def estimates(marks: pd.DataFrame) -> dict[str, Estimate]:
    draws = _resampled_metrics(marks)
    return {name: _estimate(value, draws[name]) for name, value in point_metrics(marks).items()}


def compare(ours: pd.DataFrame, theirs: pd.DataFrame, metric: str) -> Comparison | None:
    """A paired bootstrap of two systems' marks on the same exams; None if no user tells the metric."""
    if not ours["user"].equals(theirs["user"]):
        raise ValueError("A paired comparison needs marks on the same users.")
    our_value, their_value = point_metrics(ours).get(metric), point_metrics(theirs).get(metric)
    if our_value is None or their_value is None:
        return None
    sign = -1 if metric in RATING_METRICS else 1
    gains = sign * (_resampled_metrics(ours)[metric] - _resampled_metrics(theirs)[metric])
    return Comparison(metric, our_value, their_value, _estimate(sign * (our_value - their_value), gains))


def _resamples(users: int, draws: int = _DRAWS) -> Iterator[Array]:
    """Blocks of draws × users counts. The seed is fixed, so systems see the same resamples."""
    random = np.random.default_rng(0)
    for _ in range(draws // _DRAWS_PER_BLOCK):
        picks = random.integers(users, size=(_DRAWS_PER_BLOCK, users))
        picks += users * np.arange(_DRAWS_PER_BLOCK)[:, None]
        yield np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(float)


def _resampled_metrics(marks: pd.DataFrame) -> dict[str, Array]:
    by_user = marks.groupby("user")[summed_columns(marks)].sum()
    values = by_user.to_numpy(float)
    sums = np.concatenate([counts @ values for counts in _resamples(len(by_user))])
    return metrics_of(dict(zip(by_user.columns, sums.T, strict=True)))


def _estimate(value: float, draws: Array) -> Estimate:
    low, high = np.nanquantile(draws, _BOUNDS)
    return Estimate(value, float(low), float(high))


def _coverage(marks: pd.DataFrame, exams: Sequence[Exam], answers: Sequence[Answers]) -> Estimate:
    """The share of the catalogue in these users' shortest lists, averaged over cuts."""
    lists = pd.concat(
        given.lists[given.lists["rank"] <= LENGTHS[0]].assign(cut=cut, share=1 / exam.catalogue)
        for cut, (exam, given) in enumerate(zip(exams, answers, strict=True))
        if given.lists is not None
    ).merge(marks[["cut", "user"]])
    if lists.empty:
        return Estimate(0, 0, 0)
    slots = lists.groupby(["cut", "item"])
    share = slots["share"].first().to_numpy() / marks["cut"].nunique()
    user, users = pd.factorize(lists["user"])
    listed = sparse.csr_array((np.ones(len(lists)), (slots.ngroup().to_numpy(), user)))
    draws = np.concatenate([share @ (listed @ counts.T > 0) for counts in _resamples(len(users), 200)])
    # A resample lacks a third of the users and so covers less. Only its spread is of use.
    value = float(share.sum())
    return _estimate(value, (draws - draws.mean() + value).clip(0, 1))
