"""Measures what the scenarios' rules cost the model that answers by default, for the run's report."""

from typing import Literal

from pydantic import BaseModel

from pipeline.config.models import DEFAULT_FOR_LISTS
from pipeline.evaluation.holdout import Holdout
from pipeline.evaluation.scenarios import Cost, scenario_costs
from pipeline.recommender.recommender import Recommender
from pipeline.shop.visitors import FollowedVisitors
from pipeline.steps.context import RunContext


class _Costs(BaseModel):
    format: Literal[1] = 1
    costs: list[Cost]


def measure_scenarios(run: RunContext, tested: Recommender, holdout: Holdout) -> None:
    """Store the costs at the holdout's cut, among the files of the backtest."""
    if not run.scenarios:
        return
    model = tested.without_users([])  # The tested one has taken the window's events by now.
    model.visitors = visitors = FollowedVisitors(run.name)
    visitors.follow()
    run.store.write(_key(run), _Costs(costs=scenario_costs(model, holdout, run.scenarios)))


def load_scenario_costs(run: RunContext) -> list[Cost]:
    return run.store.read(_key(run), _Costs).costs if run.store.exists(_key(run)) else []


def _key(run: RunContext) -> str:
    return run.key(DEFAULT_FOR_LISTS, "scenarios.json")
