"""Scores the champion on the events that came since the last accepted snapshot, for the step validate."""

from mlflow.exceptions import MlflowException

from pipeline.config.models import DEFAULT_FOR_LISTS
from pipeline.data.log import EventLog
from pipeline.data.validation.continuity import drift, steady_times
from pipeline.errors import RunError
from pipeline.evaluation.collapse import champion_figures
from pipeline.online.impressions import impressions_in
from pipeline.steps.context import RunContext
from pipeline.tracking.registry import Registered


def score_champion(run: RunContext, previous: EventLog) -> dict[str, float]:
    """Return the `champion_figures` on the new events, or none if there is no champion fit to judge them."""
    champion, registered = run.plan.champions.get(DEFAULT_FOR_LISTS), Registered(run.name, DEFAULT_FOR_LISTS)
    end = int(steady_times(previous.time)[-1])
    if champion is None or run.log.time[-1] <= end:
        return {}
    version = registered.find(str(champion.number))
    try:
        model = registered.load(version, mapped=True).model
    except (RunError, MlflowException):
        return {}  # `score_champions` reports it, and the run is to replace it.
    model.threads = run.threads
    log, previous, trained = (_actions(run, each) for each in (run.log, previous, model.log))
    if not (len(log) and len(previous)):
        return {}  # The suites refuse a log of impressions alone.
    # Its backtest vouches for one window. Past that a low score may be mere age, which a run cures.
    since = log.between(int(steady_times(model.log.time)[-1]), int(log.time[-1]))
    vouched = since.take(slice(round(run.settings.evaluation.window * len(trained))))
    events = vouched.take(vouched.time > end)
    return champion_figures(model, version.metrics, events, drift(log, previous).get("activity_ratio", 1))


def _actions(run: RunContext, log: EventLog) -> EventLog:
    """Return the log without impressions, whose arrival would pass for a surge of activity."""
    is_impression = impressions_in(log, run.settings.weights)
    return log.take(~is_impression) if is_impression.any() else log
