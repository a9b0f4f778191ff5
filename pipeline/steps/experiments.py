"""Starts and stops experiments, and registers the baseline where that is the challenger."""

import tempfile
from pathlib import Path

from pipeline.config.experiment import POPULAR, ExperimentSettings
from pipeline.errors import InputError
from pipeline.home import home
from pipeline.online.experiment import Experiment
from pipeline.recommender.baseline import KIND, baseline_like
from pipeline.tracking import experiments, runs
from pipeline.tracking.lock import name_lock
from pipeline.tracking.packaging import log_model
from pipeline.tracking.registry import MODEL_FOLDER, Registered, Version


def start(registered: Registered, wanted: str, settings: ExperimentSettings) -> Experiment:
    """Start an experiment whose challenger is the version that `wanted` names, or the baseline."""
    registered.find("champion")  # Says why there is none, before a lock is made for a wrong name.
    with name_lock(registered.name):
        if (last := experiments.mended(registered.name)) and not last.ending:
            raise InputError(f"Experiment {last.number} is running. End it with `temporec experiment stop`.")
        champion = registered.find("champion")
        is_popular = wanted.strip().lower() == POPULAR
        challenger = _register_baseline(registered, champion) if is_popular else registered.find(wanted)
        if challenger.number == champion.number:
            raise InputError(
                f"Version {champion.number} is the champion of {registered.title}. "
                f"Choose another from `temporec models`, or `{POPULAR}`."
            )
        if not registered.load(challenger).model.ranks:
            raise InputError(f"Version {challenger.number} of {registered.title} does not rank items.")
        return experiments.begin(registered, champion, challenger, settings)


def stop(name: str) -> Experiment:
    """End the running experiment, so that the champion gets all users again."""
    if experiments.latest(name):
        with name_lock(name):
            if (experiment := experiments.mended(name)) and not experiment.ending:
                return experiments.end(name, experiment, "it was stopped by hand")
    raise InputError(f"No experiment of {name} is running.")


def renew_baseline(registered: Registered) -> None:
    """If the challenger is the baseline, fit it again on the data that the champion now has."""
    with name_lock(registered.name):
        if (experiment := experiments.running(registered)) and experiment.is_popular:
            champion, challenger = registered.find("champion"), registered.numbered(experiment.challenger)
            if challenger and champion.origin.is_newer_than(challenger.origin):
                number = _register_baseline(registered, champion).number
                experiments.save(registered.name, experiment.model_copy(update={"challenger": number}))


def _register_baseline(registered: Registered, champion: Version) -> Version:
    """Return recent popularity on the champion's data as a version, which is registered if it is new."""
    title = f"popular, as of {registered.model} version {champion.number}"
    run_id = runs.open_run(registered.name, f"{POPULAR}-{champion.run_id}", title, {}).info.run_id
    try:
        if version := registered.of_run(run_id):
            return version
        with tempfile.TemporaryDirectory(dir=home("tmp")) as scratch:
            baseline_like(registered.load(champion).model).save(Path(scratch, MODEL_FOLDER))
            source = log_model(run_id, KIND, Path(scratch, MODEL_FOLDER))
        version = registered.add(run_id, source, {}, champion.origin, {}, KIND)
        registered.record(version, "challenger", "it is the popularity baseline, for an experiment")
        return version
    finally:
        runs.close_run(run_id)
