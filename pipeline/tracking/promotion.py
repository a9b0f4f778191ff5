"""Everything that moves the alias `champion`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import BaseModel

from pipeline.errors import InputError, RunError
from pipeline.evaluation.gate import Verdict
from pipeline.tracking import experiments
from pipeline.tracking.history import history, is_held, set_champion, set_hold, succession
from pipeline.tracking.lock import name_lock
from pipeline.tracking.registry import Outcome, Registered, Version
from pipeline.tracking.rollout import Role, Rollout, make_challenger, role_of

if TYPE_CHECKING:
    from pipeline.recommender.recommender import Recommender


class Case(BaseModel):
    """A recipe's verdicts, as the champion may change between the evaluation and the decision."""

    alone: Verdict
    champion: int | None = None  # the version that the run started from
    against_incumbent: Verdict | None = None  # if that version has another recipe


def consider(
    registered: Registered,
    version: Version,
    case: Case,
    fault_of: Callable[["Recommender"], str | None],
    rollout: Rollout | None = None,
) -> Version:
    """Promote a run's version, refuse it or make it the challenger, once. Returns it with its decision."""
    rollout = rollout or Rollout()
    with name_lock(registered.name):
        if registered.find(str(version.number)).outcome is None:
            outcome, reason = _decide(registered, version, case, fault_of, rollout)
            if outcome == "promoted":
                set_champion(registered, version.number, "promoted")
            elif outcome == "challenger":
                make_challenger(registered, version, rollout.settings)
            registered.record(version, outcome, reason)
        return registered.find(str(version.number))


def _decide(
    registered: Registered,
    version: Version,
    case: Case,
    fault_of: Callable[["Recommender"], str | None],
    rollout: Rollout,
) -> tuple[Outcome, str]:
    champion = registered.champion()
    if champion and champion.number == version.number:
        return "promoted", (case.against_incumbent or case.alone).reason  # An earlier try moved the alias.
    if (experiment := experiments.running(registered)) and experiment.challenger == version.number:
        return "challenger", case.alone.reason  # An earlier try made it so.
    if champion and is_held(registered):
        return "refused", (
            f"promotion is held since the rollback to version {champion.number}; "
            f"`temporec promote {registered.model} VERSION` lifts the hold"
        )
    if champion and champion.origin.is_newer_than(version.origin):
        return "refused", f"version {champion.number}, the champion, was trained on newer data"
    if champion is None or champion.baseline:
        verdict = case.alone
    elif version.baseline:
        return "refused", f"version {champion.number} is champion, and a baseline never replaces a model"
    elif any(each.number == case.champion and _is_alike(each, champion) for each in registered.versions()):
        verdict = case.against_incumbent or case.alone
    elif _is_alike(champion, version):
        verdict = case.alone
    else:
        return "refused", (
            f"version {champion.number} became champion during this run, with a recipe that this one "
            "was not compared with; run again to compare them"
        )
    role = Role("promoted")
    if champion:
        is_new_recipe = verdict is case.against_incumbent
        role = role_of(registered, version, champion, is_new_recipe, rollout)
    if role.is_renewal:
        verdict = case.alone
    if role.refusal:
        return "refused", role.refusal
    if not verdict.passed:
        return "refused", verdict.reason
    try:
        fault = fault_of(registered.load(version).model)
    except RunError as error:
        fault = str(error).rstrip(".")
    if fault:
        return "refused", f"the stored model failed its check: {fault}"
    return role.outcome, verdict.reason


def _is_alike(one: Version, other: Version) -> bool:
    """Whether the same recipe and code made both."""

    def making(version: Version) -> object:
        conditions = version.origin.conditions
        return version.recipe, conditions and (conditions.feedback, conditions.code)

    return making(one) == making(other)


def promote(registered: Registered, wanted: str) -> Version:
    """Override the gate, and lift a hold."""
    registered.find(wanted)
    with name_lock(registered.name):
        version = registered.find(wanted)
        registered.load(version)  # What cannot answer never becomes champion.
        set_champion(registered, version.number, "promoted by hand")
        set_hold(registered, False)
        experiments.mended(registered.name)
        if version.outcome == "challenger":
            registered.record(
                version, "promoted", f"promoted by hand, after it was a challenger: {version.reason}"
            )
        elif version.outcome != "promoted":
            registered.record(
                version, "promoted", f"promoted by hand, over the gate's word: {version.reason}"
            )
        return version


def roll_back(registered: Registered) -> Version:
    """Bring back the champion before this one, and hold it."""
    if registered.champion_number() is None:
        registered.find("champion")  # Says why there is none.
    with name_lock(registered.name):
        versions = {version.number: version for version in registered.versions()}
        *earlier, champion = succession(history(registered))
        earlier = [number for number in earlier if number in versions and number != champion]
        if not earlier:
            raise InputError(
                f"No champion of {registered.title} is left from before version {champion}. "
                f"`temporec promote {registered.model} VERSION` chooses any version."
            )
        version = versions[earlier[-1]]
        registered.load(version)
        set_hold(registered, True)
        set_champion(registered, version.number, "rolled back")
        experiments.mended(registered.name)
        return version
