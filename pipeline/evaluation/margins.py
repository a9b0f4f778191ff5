"""The gate's comparisons for people to read: whether a model beats a baseline, and by how much."""

from collections.abc import Mapping, Sequence
from typing import Literal

import pandas as pd
from pydantic import BaseModel

from pipeline.evaluation.gate import FEWEST_USERS, returning_users, standing_at
from pipeline.evaluation.intervals import Comparison
from pipeline.evaluation.jobs import Job
from pipeline.evaluation.metrics import point_metrics

Finding = Literal["better", "level", "worse", "too few users", "noise"]


class Margin(BaseModel):
    job: str
    floor: str  # the label of the job's best baseline
    comparison: Comparison
    finding: Finding


def margins(jobs: Sequence[Job], ours: pd.DataFrame, baselines: Mapping[str, pd.DataFrame]) -> list[Margin]:
    """Return a margin for each job at which anyone was tested. The tables are those that `judge` takes."""
    found, measured = [], point_metrics(ours)
    for job in (job for job in jobs if job.metric in measured):
        standing = standing_at(job, ours, baselines, None)
        gain = standing.to_baseline.gain
        finding: Finding = "better" if gain.low > 0 else "worse" if gain.high < 0 else "level"
        if returning_users(ours, job) < FEWEST_USERS:
            finding = "too few users"
        elif standing.is_noise:
            finding = "noise"
        found.append(
            Margin(job=job.name, floor=standing.baseline, comparison=standing.to_baseline, finding=finding)
        )
    return found
