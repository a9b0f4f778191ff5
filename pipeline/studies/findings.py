"""From cells' results to figures with intervals, paired tests, and verdicts on claims."""

import math
from collections.abc import Callable
from typing import Any

import pandas as pd

from pipeline.evaluation import gate, metrics
from pipeline.evaluation.intervals import Estimate, compare, estimates
from pipeline.evaluation.jobs import LISTS, NEXT_LISTS, RATINGS
from pipeline.evaluation.metrics import RATING_METRICS
from pipeline.studies.cells import Cell, Result
from pipeline.studies.design import Claim, Experiment, Point
from pipeline.studies.variety import VARIETY, mean_over_users

HOLDS, FAILS, CLOSE, NOT_RUN = "holds", "does not hold", "too close to tell", "not run"
FIGURE_COLUMNS = ["experiment", "series", "x", "metric", "value", "low", "high", "users"]
GAIN_COLUMNS = ["against", "gain", "gain_low", "gain_high"]
CLAIM_COLUMNS = ["claim", "measured", "verdict"]
_TIMES = {"train_seconds": "Training, CPU s", "sweep_milliseconds": "One sweep, CPU ms"}
# A time is measured once, so one must be this many times another to count as different.
_TIME_MARGIN = 1.25


def metric_label(metric: str) -> str:
    return _TIMES.get(metric) or metrics.metric_label(metric)


def verdict(gain: Estimate) -> str:
    return HOLDS if gain.low > 0 else FAILS if gain.high < 0 else CLOSE


class Findings:
    def __init__(self, result: Callable[[Cell], Result]) -> None:
        self._result = result
        self._estimates: dict[Any, dict[str, Estimate]] = {}

    def figures(self, experiment: Experiment) -> pd.DataFrame:
        """Return a row for each point and metric that could be measured. A positive gain is better."""
        rows = []
        for metric in experiment.metrics:
            measured = {
                point: found for point in experiment.points if (found := self.estimate(point, metric))
            }
            for point, estimate in measured.items():
                row = [experiment.title, point.series, point.x, metric, *estimate, self._users(point, metric)]
                against = point.against
                if experiment.against_best:
                    rivals = (other for other in measured if other.x == point.x)
                    against = max(rivals, key=lambda other: _sign(metric) * measured[other].value)
                gain = None
                if against and against != point and metric in experiment.paired:
                    gain = self._paired_gain(point, against, metric, metric)
                rows.append(row + ([against.series, *gain] if against and gain else ["", *[math.nan] * 3]))
        return pd.DataFrame(rows, columns=FIGURE_COLUMNS + GAIN_COLUMNS)

    def judged(self, claim: Claim) -> tuple[str, str, str]:
        """Return the claim, what was measured, and the verdict."""
        other_metric = claim.worse_metric or claim.metric
        better, worse = self.estimate(claim.better, claim.metric), self.estimate(claim.worse, other_metric)
        if better is None or worse is None:
            reasons = (self._result(point.cell).reason for point in (claim.better, claim.worse))
            reason = next(filter(None, reasons), "no such users were tested")
            return claim.text, f"{_name(claim.better)} against {_name(claim.worse)}: {reason}", NOT_RUN
        second = f"{metric_label(other_metric)} " if claim.worse_metric else ""
        words = (
            f"{metric_label(claim.metric)} {better.value:.4g} for {_name(claim.better)}"
            f" against {second}{worse.value:.4g} for {_name(claim.worse)}"
        )
        if claim.metric in _TIMES:
            least, most = worse.value - better.value * _TIME_MARGIN, worse.value * _TIME_MARGIN - better.value
            return claim.text, words, verdict(Estimate(worse.value - better.value, least, most))
        gain = None
        if claim.better.among == claim.worse.among:
            gain = self._paired_gain(claim.better, claim.worse, claim.metric, other_metric)
        gain = gain or _apart(better, worse, claim.metric)
        words += f"; gain {gain.value:+.4f} [{gain.low:+.4f}, {gain.high:+.4f}]"
        users = min(self._users(claim.better, claim.metric), self._users(claim.worse, other_metric))
        if users < gate.FEWEST_USERS:
            return claim.text, f"{words}, on only {users} users", CLOSE
        return claim.text, f"{words}, on {users:,} users", verdict(gain)

    def estimate(self, point: Point, metric: str) -> Estimate | None:
        per_user, figures = self._per_user(point), self._result(point.cell).figures
        if per_user is None:
            return None
        if metric in figures:
            return Estimate(figures[metric], math.nan, math.nan)
        if metric in VARIETY:
            return mean_over_users(per_user["user"], per_user[metric])
        if (key := (point.cell, point.among)) not in self._estimates:
            self._estimates[key] = estimates(per_user)
        return self._estimates[key].get(metric)

    def _per_user(self, point: Point) -> pd.DataFrame | None:
        per_user = self._result(point.cell).per_user
        if per_user is not None and point.among:
            per_user = per_user[point.among.chosen(per_user)]
        return None if per_user is None or per_user.empty else per_user

    def _users(self, point: Point, metric: str) -> int:
        """Count the users who were tested on this metric."""
        if (per_user := self._per_user(point)) is None:
            return 0
        for job in (LISTS, NEXT_LISTS, RATINGS):
            if metric in job.metrics and job.tested in per_user:
                per_user = per_user[per_user[job.tested] > 0]
        return per_user["user"].nunique()

    def _paired_gain(self, point: Point, against: Point, metric: str, their_metric: str) -> Estimate | None:
        ours, theirs = self._per_user(point), self._per_user(against)
        if ours is None or theirs is None:
            return None
        if metric in VARIETY:
            return mean_over_users(ours["user"], ours[metric] - theirs[metric])
        if their_metric != metric:
            theirs = theirs.assign(**{metric: theirs[their_metric]})
        comparison = compare(ours, theirs, metric, seeded=2)
        return comparison.gain if comparison else None


def _sign(metric: str) -> int:
    return -1 if metric in (*RATING_METRICS, *_TIMES) else 1


def _apart(better: Estimate, worse: Estimate, metric: str) -> Estimate:
    """Return the gain of two unpaired estimates. Its interval leaves out 0 only if theirs do not overlap."""
    ends = sorted(_sign(metric) * end for end in (better.low - worse.high, better.high - worse.low))
    return Estimate(_sign(metric) * (better.value - worse.value), *ends)


def _name(point: Point) -> str:
    return f"{point.series} at {point.x}" if point.x else point.series
