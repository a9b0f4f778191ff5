"""Decides whether a run's version is for the alias `champion` or `challenger`, given the experiments.

A comparison is fair only while both arms are equally fresh, so a run renews both of them or neither.
"""

from typing import NamedTuple

from pipeline.config.experiment import ExperimentSettings
from pipeline.online.experiment import Experiment
from pipeline.tracking import experiments
from pipeline.tracking.experiments import recipe_digest
from pipeline.tracking.registry import Outcome, Registered, Version


class Rollout(NamedTuple):
    """What a run knows that bears on experiments."""

    settings: ExperimentSettings = ExperimentSettings()
    renews_champion: bool = False  # whether it also has the champion's recipe on its data, fit to ship

    def applies_to(self, model: str) -> bool:
        return self.settings.rollout and self.settings.model == model


class Role(NamedTuple):
    """What a version becomes if it passes the gate."""

    outcome: Outcome
    refusal: str = ""
    is_renewal: bool = False  # It is the challenger's recipe again, so it need not beat the champion offline.


def role_of(
    registered: Registered, version: Version, champion: Version, is_new_recipe: bool, rollout: Rollout
) -> Role:
    """Return the role of a run's version. The caller holds the name's lock."""
    latest = experiments.mended(registered.name)
    under_way = latest if latest and not latest.ending else None
    if under_way and under_way.model == registered.model and not under_way.is_popular:
        return _during(registered, under_way, version, champion, is_new_recipe, rollout)
    if not is_new_recipe:
        return Role("promoted")
    is_rolled_out = rollout.applies_to(registered.model)
    if tried := _tried(registered, version, champion, is_rolled_out):
        return Role("refused", f"{tried}; `temporec experiment start` tries it again")
    if is_rolled_out and under_way:
        return Role("refused", f"a new recipe waits until experiment {under_way.number} has ended")
    return Role("challenger" if is_rolled_out else "promoted")


def make_challenger(registered: Registered, version: Version, settings: ExperimentSettings) -> None:
    """Put the version in the running experiment, or begin a rollout with it. The caller holds the lock."""
    if experiment := experiments.running(registered):
        experiments.save(registered.name, experiment.model_copy(update={"challenger": version.number}))
    else:
        experiments.begin(registered, registered.find("champion"), version, settings, is_rollout=True)


def _during(
    registered: Registered,
    experiment: Experiment,
    version: Version,
    champion: Version,
    is_new_recipe: bool,
    rollout: Rollout,
) -> Role:
    title, challenger = f"experiment {experiment.number}", registered.numbered(experiment.challenger)
    if challenger is None:
        return Role("refused", f"{title} has lost its challenger; `temporec experiment stop` ends it")
    if recipe_digest(challenger) == recipe_digest(champion):
        return Role(
            "refused", f"{title} compares two versions of one recipe, so both stay until it has ended"
        )
    uneven = f"{title} needs both arms equally fresh, and this run does not renew the"
    if recipe_digest(version) == recipe_digest(challenger):
        if not version.origin.is_newer_than(challenger.origin):
            return Role("refused", f"version {challenger.number}, the challenger, already has this data")
        if rollout.renews_champion or version.origin.snapshot == champion.origin.snapshot:
            return Role("challenger", is_renewal=True)
        return Role("refused", f"{uneven} champion")
    if is_new_recipe or (champion.baseline and not version.baseline):
        return Role("refused", f"a new recipe waits until {title} has ended")
    if version.origin.snapshot == challenger.origin.snapshot:
        return Role("promoted")
    return Role("refused", f"{uneven} challenger")


def _tried(registered: Registered, version: Version, champion: Version, is_rolled_out: bool) -> str | None:
    """Return what became of this recipe in an experiment, if that rules out shipping it unasked."""
    for experiment in reversed(experiments.experiments_of(registered)):
        if experiment.recipes == (recipe_digest(champion), recipe_digest(version)) and experiment.ending:
            ending = experiment.ending
            # A run that began during an experiment has the challenger's recipe without being asked to.
            is_inherited = ending.time > version.origin.read_at * 1e6
            if is_rolled_out or is_inherited or ending.verdict == "champion":
                title = f"experiment {experiment.number}"
                return f"this recipe was tried in {title}, which ended because {ending.reason}"
            break
    return None
