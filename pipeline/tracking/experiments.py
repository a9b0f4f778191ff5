"""Stores experiments, each as a tag on its registered model, and keeps the alias `challenger` in step.

One write changes a record, so a process that is killed leaves it whole. Whoever writes holds the name's lock.
"""

import hashlib
import json
import secrets

from pipeline.config.experiment import ExperimentSettings
from pipeline.config.models import trained_models
from pipeline.data.clock import now
from pipeline.online.experiment import CHALLENGER, Ending, Experiment, Verdict
from pipeline.tracking.client import client
from pipeline.tracking.registry import Registered, Version

_PREFIX = "temporec.experiment."


def experiments_of(registered: Registered) -> list[Experiment]:
    """Return one model's experiments, oldest first."""
    entry = registered.entry()
    tags = entry.tags if entry else {}
    return [Experiment.model_validate_json(tags[key]) for key in sorted(tags) if key.startswith(_PREFIX)]


def latest(name: str) -> Experiment | None:
    """Return the name's newest experiment, which is the only one that may be running."""
    every = (each for model in trained_models() for each in experiments_of(Registered(name, model)))
    return max(every, key=lambda experiment: experiment.number, default=None)


def running(registered: Registered) -> Experiment | None:
    """Return the experiment that is under way on this model, if any."""
    unended = next((each for each in experiments_of(registered) if not each.ending), None)
    return unended if unended and unended.challenger != registered.champion_number() else None


def begin(
    registered: Registered,
    champion: Version,
    challenger: Version,
    settings: ExperimentSettings,
    is_rollout: bool = False,
) -> Experiment:
    """Store a new experiment. None may be running."""
    last = mended(registered.name)
    number = last.number + 1 if last else 1
    experiment = Experiment(
        number=number,
        id=f"{number}-{secrets.token_hex(4)}",
        model=registered.model,
        challenger=challenger.number,
        is_popular=challenger.baseline is not None,
        is_rollout=is_rollout,
        recipes=(recipe_digest(champion), recipe_digest(challenger)),
        share=settings.chosen_share,
        interleave=settings.interleave,
        measure=settings.measure,
        min_days=settings.min_days,
        max_days=settings.max_days,
        started=now(),
    )
    return save(registered.name, experiment)


def end(name: str, experiment: Experiment, reason: str, verdict: Verdict = "undecided") -> Experiment:
    ending = Ending(time=now(), reason=reason, verdict=verdict)
    return save(name, experiment.model_copy(update={"ending": ending}))


def save(name: str, experiment: Experiment) -> Experiment:
    registered = Registered(name, experiment.model)
    key = f"{_PREFIX}{experiment.number:06}"
    client().set_registered_model_tag(registered.title, key, experiment.model_dump_json())
    _mend_alias(registered, experiment)
    return experiment


def mended(name: str) -> Experiment | None:
    """Return the newest experiment, after ending it if its challenger has become champion.

    It also puts the alias back, if a process was killed before it moved it or a person has moved it since.
    """
    if (experiment := latest(name)) is None:
        return None
    registered = Registered(name, experiment.model)
    if not experiment.ending and not running(registered):
        return end(name, experiment, "the challenger was made champion")
    _mend_alias(registered, experiment)
    return experiment


def recipe_digest(version: Version) -> str:
    """Return a hash that is equal for two versions that differ only in their data, seed or code."""
    conditions = version.origin.conditions
    making = version.baseline, version.recipe, conditions and conditions.feedback.flat()
    return hashlib.sha256(json.dumps(making, sort_keys=True).encode()).hexdigest()[:20]


def _mend_alias(registered: Registered, experiment: Experiment) -> None:
    entry, number = registered.entry(), experiment.challenger
    aliased = entry.aliases.get(CHALLENGER) if entry else None
    if experiment.ending:
        if aliased == number:
            client().delete_registered_model_alias(registered.title, CHALLENGER)
    elif aliased != number and registered.numbered(number):
        client().set_registered_model_alias(registered.title, CHALLENGER, str(number))
