"""Reads how a name's experiment and its lasting share on the baseline stand."""

from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

from pipeline.config.settings import Settings
from pipeline.data.clock import now
from pipeline.data.log import iso_time
from pipeline.data.posted.users import posted_logins
from pipeline.data.units import DAY, SECOND
from pipeline.online.arms import Results, Traffic, baseline_results, experiment_results
from pipeline.online.attribution import credited
from pipeline.online.experiment import Experiment, Verdict
from pipeline.online.served import ServedLists
from pipeline.steps.snapshots import last_with_lists
from pipeline.tracking import experiments
from pipeline.tracking.history import dated_history
from pipeline.tracking.lock import name_lock
from pipeline.tracking.registry import Registered


@dataclass(frozen=True)
class Standing:
    """How one experiment stands."""

    experiment: Experiment
    results: Results
    title: str  # of the registered model
    champion: int | None  # its version now
    until: int  # the experiment's end, or else the present, in microseconds
    judged_since: int  # its start, or else the last time that a person changed the champion
    has_equal_data: bool  # whether both arms were fitted on the same snapshot

    @property
    def verdict(self) -> Verdict:
        """A verdict that ended the experiment stands, whatever has been logged or deleted since."""
        ending = self.experiment.ending
        return ending.verdict if ending and ending.verdict != "undecided" else self.results.comparison.verdict

    @property
    def days(self) -> float:
        return (self.until - self.experiment.started) / DAY

    @property
    def days_judged(self) -> float:
        return (self.until - self.judged_since) / DAY

    @property
    def days_needed(self) -> float | None:
        """The further days until a verdict, if the lift stays and new users keep coming as they have."""
        comparison = self.results.comparison
        if not (comparison.users and comparison.users_needed):
            return None
        return self.days_judged * (comparison.users_needed / comparison.users - 1)


@dataclass(frozen=True)
class Status:
    settings: Settings
    standing: Standing | None  # of the newest experiment
    earnings: Results | None  # against the lasting share on the baseline, if there is one

    def as_json(self) -> dict[str, Any]:
        found: dict[str, Any] = {"verdict": "undecided", "arms": {}, "running": False}
        if standing := self.standing:
            experiment, ending = standing.experiment, standing.experiment.ending
            about = {"model", "challenger", "is_popular", "is_rollout", "share", "interleave", "measure"}
            found |= _results_as_json(standing.results) | experiment.model_dump(include=about)
            found |= {
                "verdict": standing.verdict,
                "running": ending is None,
                "experiment": experiment.id,
                "champion": standing.champion,
                "started": iso_time(experiment.started),
                "judged_since": iso_time(standing.judged_since),
                "ended": ending and iso_time(ending.time),
                "reason": ending and ending.reason,
                "days_needed": standing.days_needed,
            }
        if self.earnings:
            found["baseline"] = {"share": self.settings.experiment.baseline_share} | _results_as_json(
                self.earnings
            )
        return found


def read_status(name: str, settings: Settings) -> Status:
    """Return the status from the lists and events that are stored now."""
    experiment, own = _newest(name), settings.experiment
    if not (experiment or own.baseline_share):
        return Status(settings, None, None)
    since = _start_of(experiment) if experiment else now()
    if own.baseline_share:
        since = min(since, now() - round(settings.results.keep_days * DAY))
    with closing(ServedLists(name)) as lists:
        credits = credited(
            name, since, settings, with_refunds=True, log=last_with_lists(name, since, settings)
        )
        traffic = Traffic(lists, credits, posted_logins(name))
        standing = _standing(name, experiment, traffic) if experiment else None
        return Status(
            settings, standing, baseline_results(traffic, name, own) if own.baseline_share else None
        )


def _start_of(experiment: Experiment) -> int:
    """Return a time before all of the experiment's lists, even on a server whose clock is behind."""
    return experiment.started - DAY


def _newest(name: str) -> Experiment | None:
    experiment = experiments.latest(name)
    if experiment and not experiment.ending and not experiments.running(Registered(name, experiment.model)):
        with name_lock(name):
            return experiments.mended(name)
    return experiment


def _standing(name: str, experiment: Experiment, traffic: Traffic) -> Standing:
    registered = Registered(name, experiment.model)
    until = experiment.ending.time if experiment.ending else now()
    # A run renews both arms at once. After any other change, the earlier lists were another champion's.
    by_hand = [
        moment
        for change in dated_history(registered)
        if change.action != "promoted" and change.version != experiment.challenger
        if experiment.started < (moment := round(change.time.timestamp() * SECOND)) <= until
    ]
    results = experiment_results(traffic, experiment, _start_of(experiment))
    if by_hand:
        results = results._replace(
            comparison=experiment_results(traffic, experiment, max(by_hand)).comparison
        )
    number = registered.champion_number()
    versions = [registered.numbered(each) for each in (number, experiment.challenger) if each]
    has_equal_data = len({version.origin.snapshot for version in versions if version}) < 2
    judged_since = max(by_hand, default=experiment.started)
    return Standing(experiment, results, registered.title, number, until, judged_since, has_equal_data)


def _results_as_json(results: Results) -> dict[str, Any]:
    comparison = {key: value for key, value in asdict(results.comparison).items() if key != "verdict"}
    return {"arms": {arm: totals._asdict() for arm, totals in results.arms.items()}, "comparison": comparison}
