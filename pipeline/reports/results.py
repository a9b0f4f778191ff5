"""What one run found, for its page and for the terminal."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from pipeline.data.cuts import Cut
from pipeline.data.log import EventLog
from pipeline.evaluation.intervals import Summary
from pipeline.evaluation.margins import Margin
from pipeline.evaluation.scenarios import Cost
from pipeline.evaluation.shipped import Shipped
from pipeline.evaluation.tested import Tested
from pipeline.evaluation.variety import Point


@dataclass(frozen=True)
class Shipment:
    """What became of one model in this run."""

    headline: str
    reasons: list[str]
    is_refused: bool
    advice: list[str]  # after a refusal: what answers, and what to do


@dataclass(frozen=True)
class RunResults:
    """All that a run's report shows. Models and baselines are keyed by their labels."""

    name: str
    log: EventLog
    cuts: list[Cut]
    summaries: dict[str, Summary]
    margins: dict[str, list[Margin]]
    users: dict[str, int]
    counts: dict[str, int]
    tested: dict[str, Tested]
    varied_users: int
    shipments: list[Shipment]
    notes: list[str]
    curves: dict[str, dict[str, list[float]]]
    facts: dict[str, dict[str, float]]
    topics: dict[str, list[list[str]]]
    settings: dict[str, Any]
    shipped: list[Shipped]
    variety: dict[str, list[Point]] = field(default_factory=dict)
    scenarios: list[Cost] = field(default_factory=list)
    served: pd.DataFrame | None = None  # as `online.results` gives them
