"""How lists that were handed out did on what happened since, beside what the floor would have listed."""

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
) -> Shipped | None:
    """`source` made the `lists`, and `since` follows its log. None if no user with a list has a target."""
    since = since.take(pd.Index(since.users.ids).isin(lists["user"])[since.user])
    if not source.feedback.is_target(since).any():
        return None
    holdout = Holdout.of(source.log, since, source.feedback, max_users)
    if holdout.targets.empty:
        return None
    ours, floors = user_metrics(holdout, Answers(lists, None)), {}
    for kind in (*LISTS.floors, *own_item_baselines(source.log, source.feedback)):
        theirs = _floor(kind, source).recommend(
            holdout.users.index, int(lists["rank"].max()), repeats=repeats
        )
        floors[kind] = user_metrics(holdout, Answers(theirs, None))
    best = max(floors, key=lambda kind: point_metrics(floors[kind])[LISTS.metric])
    return Shipped(
        title=title,
        days=(since.time[-1] - source.log.time[-1]) / DAY,
        users=holdout.targets["user"].nunique(),
        floor=entry(best).label,
        comparisons=[c for metric in (LISTS.metric, HIT_RATE) if (c := compare(ours, floors[best], metric))],
    )


def _floor(kind: str, source: "Recommender") -> "Recommender":
    """It knows what `source` knew, and follows its rules."""
    floor, feedback = model_class(kind)(), source.feedback
    log, floor.threads = replace(source.log, catalogue=source.catalogue), source.threads
    fitted = floor.model.fitted(feedback.interactions(log), 0, source.threads, feedback.exclude_seen)
    floor.compose(log, feedback, fitted).rules = source.rules
    return floor
