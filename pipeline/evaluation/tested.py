"""Counts the users on whom each figure of a backtest rests."""

from collections.abc import Sequence

import pandas as pd

from pipeline.evaluation.gate import returning_users
from pipeline.evaluation.holdout import Answers
from pipeline.evaluation.intervals import GROUPS
from pipeline.evaluation.jobs import GIVEN_LISTS, LISTS, NEXT_LISTS, RATINGS
from pipeline.evaluation.metrics import GIVEN, NEXT, RATING_METRICS
from pipeline.evaluation.variety import VARIETY_METRICS

# Group of users -> job's name, or LISTED -> number of users.
Tested = dict[str, dict[str, int]]
LISTED = "listed"  # The variety metrics count every user who got a list.
RETURNING = "returning"  # a further group: those whom the gate counts
_JOBS = (LISTS, NEXT_LISTS, GIVEN_LISTS, RATINGS)


def count_tested(per_user: pd.DataFrame, answers: Sequence[Answers]) -> Tested:
    """Count one system's users. `per_user` holds its metrics by cut, and `answers` are those of each cut."""
    chosen = {job.name: per_user[job.tested] > 0 for job in _JOBS if job.tested in per_user}
    chosen[LISTED] = pd.Series(False, per_user.index)
    for cut, given in enumerate(answers):
        if given.lists is not None:
            chosen[LISTED] |= (per_user["cut"] == cut) & per_user["user"].isin(given.lists["user"].unique())
    tested = {RETURNING: {job.name: returning_users(per_user, job) for job in _JOBS}}
    for group in GROUPS:
        is_member = (per_user["group"] == group) | (group == "all")
        tested[group] = {job: per_user["user"][rows & is_member].nunique() for job, rows in chosen.items()}
    return tested


def counted_under(metric: str) -> str:
    """Return the key under which `Tested` counts this metric's users."""
    if metric in VARIETY_METRICS:
        return LISTED
    if metric in RATING_METRICS:
        return RATINGS.name
    return (
        NEXT_LISTS if metric.startswith(NEXT) else GIVEN_LISTS if metric.startswith(GIVEN) else LISTS
    ).name
