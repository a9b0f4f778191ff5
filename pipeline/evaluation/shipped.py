"""How exported lists did on the events that came since, beside what a baseline would have listed."""

from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd
from pydantic import BaseModel

from pipeline.config.models import entry
from pipeline.config.rules import Repeats
from pipeline.data.log import DAY, EventLog
from pipeline.evaluation.holdout import Answers, Holdout
from pipeline.evaluation.intervals import Comparison, compare
from pipeline.evaluation.jobs import LISTS, own_item_baselines
from pipeline.evaluation.metrics import HIT_RATE, point_metrics, user_metrics
from pipeline.recommender.classes import model_class

if TYPE_CHECKING:
    from pipeline.recommender.recommender import Recommender


class Shipped(BaseModel):
    title: str
    days: float
    users: int  # who had a list, and a target since
    floor: str  # the label of the best baseline
    comparisons: list[Comparison]


def score_shipped(
    title: str,
    lists: pd.DataFrame,
    source: "Recommender",
    since: EventLog,
    max_users: int | None = None,
    repeats: Repeats | None = None,
    scenario: str | None = None,
) -> Shipped | None:
    """Score the `lists` that `source` made, on the events `since` its log.

    Return None if no user with a list has a target.
    """
    since = since.take(pd.Index(since.users.ids).isin(lists["user"])[since.user])
    if not source.feedback.is_target(since).any():
        return None
    holdout = Holdout.of(source.log, since, source.feedback, max_users)
    if holdout.targets.empty:
        return None
    ours, baselines = user_metrics(holdout, Answers(lists, None)), {}
    for kind in (*LISTS.baselines, *own_item_baselines(source.log, source.feedback)):
        theirs = _baseline(kind, source).recommend(
            holdout.users.index, int(lists["rank"].max()), repeats=repeats, scenario=scenario
        )
        baselines[kind] = user_metrics(holdout, Answers(theirs, None))
    best = max(baselines, key=lambda kind: point_metrics(baselines[kind])[LISTS.metric])
    return Shipped(
        title=title,
        days=(since.time[-1] - source.log.time[-1]) / DAY,
        users=holdout.targets["user"].nunique(),
        floor=entry(best).label,
        comparisons=[
            c for metric in (LISTS.metric, HIT_RATE) if (c := compare(ours, baselines[best], metric))
        ],
    )


def _baseline(kind: str, source: "Recommender") -> "Recommender":
    """Fit a baseline on the log of `source`, with its catalogue and its rules."""
    baseline, feedback = model_class(kind)(), source.feedback
    log, baseline.threads = replace(source.log, catalogue=source.catalogue), source.threads
    fitted = baseline.model.fitted(feedback.interactions(log), 0, source.threads, feedback.exclude_seen)
    baseline.compose(log, feedback, fitted).rules = source.rules
    # Only a scenario's rules bind a baseline, which would otherwise make the very same trending list.
    baseline.scenarios = {
        name: own if own.kind == "again" else own.model_copy(update={"kind": "personal", "days": None})
        for name, own in source.scenarios.items()
    }
    return baseline
