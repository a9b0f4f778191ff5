"""The step monitor: logs each experiment's arms to MLflow, acts on its verdict, and tells the notifiers."""

import time
from collections.abc import Callable
from dataclasses import replace

from pipeline.config.project import read_project, resolve
from pipeline.config.settings import Settings
from pipeline.data.clock import now
from pipeline.data.secrets import scrub
from pipeline.data.units import SECOND
from pipeline.errors import InputError, RunError
from pipeline.online.arms import Results
from pipeline.online.experiment import CHAMPION, Experiment, Verdict
from pipeline.steps.experiment_status import Standing, Status, read_status
from pipeline.steps.experiment_words import design, finding
from pipeline.steps.exporting import export_outside_run
from pipeline.steps.layers import chosen_name
from pipeline.steps.progress import say
from pipeline.tracking import experiments, location, runs
from pipeline.tracking.history import is_held, set_champion
from pipeline.tracking.lock import name_lock
from pipeline.tracking.registry import Registered, registered_names
from pipeline.words import counted

Notify = Callable[[str], None]
_ENDED = "ended"


def monitor(notify: Notify) -> None:
    """Look after every name's experiment, and log what the project's own name earns."""
    project = read_project()
    settings, own = resolve(project, {}), chosen_name(project, {})
    others, failures = settings.changed({"experiment.baseline_share": 0}), []
    for name in registered_names():
        try:
            watch(name, settings if name == own else others, notify)
            _export_rolled_out(name)
        except Exception as error:  # One name's fault must not leave another's harmful challenger running.
            say(f"The experiment of {name} cannot be monitored. {scrub(str(error), location.tracking_uri())}")
            failures.append(error)
    if failures:
        raise failures[0]


def watch(name: str, settings: Settings, notify: Notify) -> None:
    """Act on one name's status. A call that is cut short is made up for by the next."""
    last = experiments.latest(name)
    is_open = last is not None and _ENDED not in last.announced
    if not (is_open or settings.experiment.baseline_share):
        return
    status = read_status(name, settings)
    if status.earnings:
        _log_earnings(name, status)
    if is_open and (standing := status.standing):
        if not standing.experiment.ending:
            standing = replace(standing, experiment=_decided(name, standing))
        _log_experiment(name, standing)
        for kind, message in _news(standing).items():
            if kind not in standing.experiment.announced:
                say(message)
                notify(message)
                _mark_announced(name, standing, kind)


def conclude(name: str, standing: Standing) -> None:
    """Log the last figures of an experiment that a person has stopped, who needs no notice of it."""
    _log_experiment(name, standing)
    _mark_announced(name, standing, _ENDED)


def _decided(name: str, standing: Standing) -> Experiment:
    """End the experiment if there is cause, and return its record."""
    judged, registered = standing.experiment, Registered(name, standing.experiment.model)
    with name_lock(name):
        experiment = experiments.mended(name)
        if experiment is None or experiment.id != judged.id:
            return judged
        if experiment.ending or registered.champion_number() != standing.champion:
            return experiment  # It has changed since it was judged.

        def ended(reason: str, verdict: Verdict = "undecided") -> Experiment:
            return experiments.end(name, experiment, reason, verdict)

        if standing.verdict == "champion":
            return ended("the challenger did harm", "champion")
        fault = _load_fault(registered, str(experiment.challenger))
        # If neither loads, their store may be down, which says nothing against the challenger.
        if fault and not _load_fault(registered, CHAMPION):
            return ended(f"the challenger cannot be loaded ({fault})")
        is_due = (
            experiment.is_rollout and standing.days_judged >= experiment.min_days and standing.has_equal_data
        )
        if standing.verdict == "challenger" and is_due and not is_held(registered):
            # If the process dies after this, the next call finds the alias moved and ends the experiment.
            set_champion(registered, experiment.challenger, "promoted")
            if version := registered.numbered(experiment.challenger):
                registered.record(version, "promoted", f"it won experiment {experiment.number}")
            return ended("the challenger won and was promoted", "challenger")
        if standing.days >= experiment.max_days:
            return ended(f"it reached its limit of {counted(experiment.max_days, 'day')}", standing.verdict)
        return experiment


def _export_rolled_out(name: str) -> None:
    """Write the export that a run left out, if the challenger of its rollout has since become champion."""
    if (experiment := experiments.latest(name)) and experiment.is_rollout:
        registered = Registered(name, experiment.model)
        if registered.champion_number() == experiment.challenger:
            export_outside_run(registered, experiment.challenger)


def _load_fault(registered: Registered, version: str) -> str | None:
    try:
        registered.load(registered.find(version))
    except (InputError, RunError) as error:
        return str(error).rstrip(".")[:500]
    return None


def _news(standing: Standing) -> dict[str, str]:
    """Return the messages that hold now, by their kinds. Each kind is sent once."""
    experiment, title = standing.experiment, f"Experiment {standing.experiment.number} on {standing.title}"
    if ending := experiment.ending:
        return {_ENDED: f"{title} has ended, because {ending.reason}.\n{finding(standing)}"}
    news = (
        {"started": f"{title} has begun with a new recipe. {design(experiment)}"}
        if experiment.is_rollout
        else {}
    )
    if standing.results.comparison.is_split_off:
        news["split"] = f"{title} needs a look.\n{finding(standing)}"
    elif standing.verdict == "challenger":
        news["verdict"] = f"{title} has a verdict.\n{finding(standing)}"
    return news


def _mark_announced(name: str, standing: Standing, kind: str) -> None:
    """Record that this kind of news is out. The verdict at the end is kept too, as the lists will expire."""
    with name_lock(name):
        if (stored := experiments.latest(name)) and stored.id == standing.experiment.id:
            if stored.ending and kind == _ENDED:
                stored.ending.verdict = standing.verdict
            experiments.save(name, stored.model_copy(update={"announced": [*stored.announced, kind]}))


def _log_experiment(name: str, standing: Standing) -> None:
    """Add a point to each curve of the experiment's MLflow run, at the seconds since its start."""
    experiment = standing.experiment
    run_id = runs.open_run(
        name, f"experiment-{experiment.id}", f"experiment {experiment.number}", {}
    ).info.run_id
    runs.log(
        run_id,
        params=experiment.model_dump(include={"id", "model", "share", "interleave", "measure"}),
        metrics=_metrics(standing.results) | {"challenger/version": experiment.challenger},
        tags={"verdict": standing.verdict, "finding": finding(standing)},
        step=(now() - experiment.started) // SECOND,
    )
    if experiment.ending:
        runs.log(run_id, tags={"reason": experiment.ending.reason})
        runs.close_run(run_id)


def _log_earnings(name: str, status: Status) -> None:
    own = status.settings.experiment
    assert status.earnings
    key, title = (
        f"baseline-{own.model}-{own.baseline_share}-{own.measure}",
        f"{own.measure} over the baseline",
    )
    run = runs.open_run(name, key, title, {}).info
    seconds = int(time.time() - run.start_time / 1000)
    params = {"model": own.model, "share": own.baseline_share, "measure": own.measure}
    runs.log(run.run_id, params=params, metrics=_metrics(status.earnings), step=seconds)
    runs.close_run(run.run_id)


def _metrics(results: Results) -> dict[str, float]:
    found = results.comparison
    metrics = {
        f"{arm}/{key}": value
        for arm, totals in results.arms.items()
        for key, value in totals._asdict().items()
    }
    lift = {"lift": found.lift, "lift_low": found.low, "lift_high": found.high}
    return metrics | {key: value for key, value in lift.items() if value is not None}
