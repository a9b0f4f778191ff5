"""Scores the champion on the events that came since the last accepted snapshot, for the step validate."""

from mlflow.exceptions import MlflowException

from pipeline.config.models import DEFAULT_FOR_LISTS
from pipeline.data.log import EventLog
from pipeline.data.validation.continuity import drift, steady_times
from pipeline.errors import RunError
from pipeline.evaluation.collapse import champion_figures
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
    # Its backtest vouches for one window. Past that a low score may be mere age, which a run cures.
    since = run.log.between(int(steady_times(model.log.time)[-1]), int(run.log.time[-1]))
    vouched = since.take(slice(round(run.settings.evaluation.window * len(model.log))))
    events = vouched.take(vouched.time > end)
    return champion_figures(model, version.metrics, events, drift(run.log, previous).get("activity_ratio", 1))
