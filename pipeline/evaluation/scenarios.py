"""What each scenario's rules cost in accuracy, and whether its lists stay full."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd
from pydantic import BaseModel

from pipeline.config.scenarios import Scenario
from pipeline.evaluation.holdout import Answers, Holdout
from pipeline.evaluation.intervals import Comparison, compare
from pipeline.evaluation.jobs import LISTS
from pipeline.evaluation.metrics import point_metrics, user_metrics

if TYPE_CHECKING:
    from pipeline.recommender.recommender import Recommender


class Step(BaseModel):
    """A scenario's lists under some of its rules."""

    added: str  # the settings that the step before lacked, or nothing for the first
    ndcg: float
    against_plain: Comparison | None  # with the first step
    full: float  # the share of users whose list has all its items
    changed: float  # the share of listed items that the user's list in the step before lacked


class Cost(BaseModel):
    name: str
    kind: str
    n: int
    users: int
    steps: list[Step]


def scenario_costs(model: "Recommender", holdout: Holdout, scenarios: Mapping[str, Scenario]) -> list[Cost]:
    """Score each scenario's lists at the holdout's cut, adding its rules one kind at a time.

    The `model` must know nothing after the cut. Its rules and scenarios are replaced.
    """
    users = holdout.varied_users
    if not users:
        return []
    targets = holdout.targets[holdout.targets["user"].isin(users)]
    sample = replace(holdout, users=holdout.users.loc[users], targets=targets)
    model.rules, costs = holdout.rules, []
    for name, scenario in scenarios.items():
        steps: list[Step] = []
        plain = before = None
        for added, partial in _growing(scenario):
            model.scenarios = {name: partial}
            at = pd.Timestamp(int(holdout.rule_times[0]), unit="us")
            lists = model.recommend(users, scenario=name, at=at, horizon="later", reasons=False)
            scored = user_metrics(sample, Answers(lists[["user", "item", "rank"]], None))
            pairs = set(zip(lists["user"], lists["item"], strict=True))
            step = Step(
                added=added,
                ndcg=point_metrics(scored).get(LISTS.metric, 0.0),
                against_plain=None if plain is None else compare(scored, plain, LISTS.metric),
                full=(lists["rank"] == scenario.n).sum() / len(users),
                changed=0 if before is None else len(pairs - before) / max(len(pairs), 1),
            )
            steps.append(step)
            plain, before = scored if plain is None else plain, pairs
        costs.append(Cost(name=name, kind=scenario.kind, n=scenario.n, users=len(users), steps=steps))
    return costs


def _growing(scenario: Scenario) -> Iterator[tuple[str, Scenario]]:
    """Yield the scenario without its rules, and then with one more of its settings each time."""
    blank = Scenario()
    keys = ("deny", "where", "max_per", "max_impressions", "variety", "new_items", "boost", "pin")
    absent = {key: getattr(blank, key) for key in keys if getattr(scenario, key) != getattr(blank, key)}
    yield "", scenario.model_copy(update=absent)
    for key in list(absent):
        del absent[key]
        yield key, scenario.model_copy(update=absent)
