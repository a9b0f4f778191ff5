"""Scores the champion on the events that came since the last accepted snapshot, for the step validate."""

from mlflow.exceptions import MlflowException

from pipeline.config.models import DEFAULT_FOR_LISTS
from pipeline.data.log import EventLog
from pipeline.data.parts import joined
from pipeline.data.validation.outline import steady_times
from pipeline.errors import RunError
from pipeline.evaluation.collapse import champion_figures
from pipeline.online.impressions import impressions_in
from pipeline.steps.context import RunContext
from pipeline.tracking.registry import Registered


def score_champion(run: RunContext, end: int, activity_ratio: float) -> dict[str, float]:
    """Return the `champion_figures` on the events after `end`, or none if no champion can judge them."""
    champion, registered = run.plan.champions.get(DEFAULT_FOR_LISTS), Registered(run.name, DEFAULT_FOR_LISTS)
    if champion is None or run.snapshot.parts[-1].last <= end:
        return {}
    version = registered.find(str(champion.number))
    try:
        model = registered.load(version, mapped=True).model
    except (RunError, MlflowException):
        return {}  # `score_champions` reports it, and the run is to replace it.
    model.threads = run.threads
    # Its backtest vouches for one window. Past that a low score may be mere age, which a run cures.
    count = round(run.settings.evaluation.window * len(_actions(run, model.log)))
    vouched = _first_actions(run, int(steady_times(model.log.time)[-1]), count)
    return champion_figures(model, version.metrics, vouched.take(vouched.time > end), activity_ratio)


def _first_actions(run: RunContext, after: int, count: int) -> EventLog:
    """Return the first `count` actions after a time."""
    logs = []
    for part in run.snapshot.parts:
        if part.last > after and count > 0:
            logs.append(_actions(run, part.load().between(after, part.last)).take(slice(count)))
            count -= len(logs[-1])
    return joined(logs)


def _actions(run: RunContext, log: EventLog) -> EventLog:
    """Return the log without impressions, whose arrival would pass for a surge of activity."""
    is_impression = impressions_in(log, run.settings.weights)
    return log.take(~is_impression) if is_impression.any() else log
