"""The statistical half of promotion: is a recipe good enough to ship?"""

from typing import NamedTuple

import pandas as pd
from pydantic import BaseModel

from pipeline.evaluation.intervals import Comparison, compare


class Standard(NamedTuple):
    metric: str
    floor: str


STANDARDS = {"dlda": Standard("ndcg_at_10", "recent_popularity"), "temporalmf": Standard("rmse", "biases")}
LABELS = {
    "dlda": "D-LDA",
    "temporalmf": "TemporalMF",
    "popularity": "popularity",
    "recent_popularity": "recent popularity",
    "biases": "user and item biases",
}
FEWEST_USERS = 30
# With few users a clearly worse recipe often leads on average, so a loss this large must be ruled out.
LARGEST_LOSS = 0.1
_RIVAL = "the champion's recipe"


class Verdict(BaseModel):
    passed: bool
    reason: str
    verified: bool = True


def judge(
    model: str, marks: pd.DataFrame, floor: pd.DataFrame, champion: pd.DataFrame | None = None
) -> Verdict:
    """`champion` holds the marks of the champion's recipe, when the one being judged is another."""
    metric, floor_kind = STANDARDS[model]
    # New users get the fallback, which says little about the model.
    told = marks["rated" if metric == "rmse" else "ranked"] > 0
    users = marks.loc[told & (marks["group"] != "new"), "user"].nunique()
    to_floor = compare(marks, floor, metric)
    if users < FEWEST_USERS or to_floor is None:
        few = f"unverified: {users} returning users to judge by, and a test needs {FEWEST_USERS}"
        if champion is not None:
            return Verdict(passed=False, reason=f"{few}, so the champion's recipe stays", verified=False)
        return Verdict(passed=True, reason=few, verified=False)

    floor_words = _words(to_floor, LABELS[floor_kind])
    if to_floor.gain.high < 0:
        return Verdict(passed=False, reason=f"significantly worse than the floor: {floor_words}")
    standing = "significantly better than" if to_floor.gain.low > 0 else "not significantly worse than"
    above_floor = f"{standing} the floor: {floor_words}"
    to_champion = None if champion is None else compare(marks, champion, metric)
    if champion is None or to_champion is None:
        return Verdict(passed=True, reason=above_floor)

    words = _words(to_champion, _RIVAL)
    if to_champion.gain.value < 0:
        return Verdict(passed=False, reason=f"worse on average than the champion's recipe: {words}")
    if to_champion.gain.low < -LARGEST_LOSS * to_champion.theirs:
        doubt = f"{users} users are too few to rule out a loss of {LARGEST_LOSS:.0%}"
        return Verdict(passed=False, reason=f"{doubt}: {words}")
    reason = f"no worse than the champion's recipe: {words}; and {above_floor}"
    # The model's other job decides nothing, but a loss there must not go unsaid.
    other = compare(
        marks, champion, next(each.metric for each in STANDARDS.values() if each.metric != metric)
    )
    if other and other.gain.high < 0:
        reason += f"; though significantly worse at its other job: {_words(other, _RIVAL)}"
    return Verdict(passed=True, reason=reason)


def metric_label(metric: str) -> str:
    name, _, length = metric.partition("_at_")
    label = name.upper() if name in ("ndcg", "mae", "rmse", "f") else name.capitalize()
    return f"{label}@{length}" if length else label


def _words(comparison: Comparison, other: str) -> str:
    gain = comparison.gain
    return (
        f"{metric_label(comparison.metric)} {comparison.ours:.4f} against {comparison.theirs:.4f} for {other}"
        f" (gain {gain.value:+z.4f}, 95% interval {gain.low:+z.4f} to {gain.high:+z.4f})"
    )
