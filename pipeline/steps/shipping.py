"""The steps register, promote and notify."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.config.project import read_project, resolve
from pipeline.errors import InputError, RunError
from pipeline.evaluation.backtest import System
from pipeline.evaluation.sanity import fault_of
from pipeline.home import home
from pipeline.models.catalogue import model_type
from pipeline.steps.baseline import baseline_case, baseline_for, fit_baseline
from pipeline.steps.context import RunContext
from pipeline.steps.decisions import Decision, as_tags, load_decisions, save_decisions
from pipeline.steps.erasure import in_mlflow
from pipeline.steps.experiments import renew_baseline
from pipeline.steps.exporting import shards
from pipeline.steps.forgotten import forgotten_users
from pipeline.steps.ranking import load_answers, saved_model
from pipeline.steps.refusals import with_advice
from pipeline.steps.regression import add_measured
from pipeline.steps.scoring import Evaluation, load_evaluation
from pipeline.steps.snapshots import export_folder
from pipeline.tracking import experiments, runs
from pipeline.tracking.history import is_held
from pipeline.tracking.lock import name_lock
from pipeline.tracking.packaging import log_model
from pipeline.tracking.promotion import consider
from pipeline.tracking.registry import MODEL_FOLDER, Origin, Registered, Version
from pipeline.tracking.rollout import Rollout


def register(run: RunContext) -> None:
    evaluation, unchanged = load_evaluation(run), _unchanged(run)
    for model in (model for model in run.models if model not in unchanged):
        case = evaluation.cases[model]
        verdict = case.against_incumbent or case.alone
        may_ship = verdict.passed and not _may_be_challenger(run, evaluation, model)
        if not may_ship and (substitute := _substitute(run, evaluation, model)):
            # First, so that `latest` is the recipe that this run was given.
            _register(run, evaluation, model, substitute)
        _register(run, evaluation, model, run.candidate(model))


def promote(run: RunContext) -> list[dict[str, Any]]:
    """Promote or refuse each model, and return the shards to export."""
    evaluation, unchanged = load_evaluation(run), _unchanged(run)
    made = []
    for model in run.models:
        made.append(unchanged.get(model) or _decide(run, evaluation, model, run.candidate(model)))
        champion_stays = made[-1].is_refused or made[-1].is_challenger
        if champion_stays and (substitute := _substitute(run, evaluation, model)):
            made.append(_decide(run, evaluation, model, substitute))
        renew_baseline(Registered(run.name, model))
    for decision in made:
        decision.answering = Registered(run.name, decision.model).champion_number()
    save_decisions(run, made)
    print("\n\n".join(with_advice(run, made)), flush=True)  # for the task's log
    runs.log(run.plan.run_id, tags=as_tags(made))
    return [
        shard
        for decision in made
        if decision.promoted and model_type(decision.baseline or decision.model).ranks
        for shard in shards(run, decision.model, decision.version)
    ]


def refusals(run: RunContext) -> list[str]:
    return [str(decision) for decision in load_decisions(run) if decision.is_refused]


def _unchanged(run: RunContext) -> dict[str, Decision]:
    """Return the models that would only be copies of their champions, in a run that changes another.

    A run that changes nothing at all was started by a person, and registers as any other.
    """
    same = [model for model in run.models if _repeats_champion(run, model)]
    return {
        model: Decision(
            model=model,
            title=Registered(run.name, model).title,
            version=run.plan.champions[model].number,
            promoted=False,
            reason="its data, settings and code are the champion's",
            is_refresh=False,
            system=model,
            is_unchanged=True,
        )
        for model in same
        if same != run.models and _is_whole(run, model)
    }


def _repeats_champion(run: RunContext, model: str) -> bool:
    champion, system = run.plan.champions.get(model), run.candidate(model)
    ours = (run.plan.snapshot, system.recipe, run.conditions(system))
    return champion is not None and (champion.snapshot, champion.recipe, champion.conditions) == ours


def _is_whole(run: RunContext, model: str) -> bool:
    """Tell whether the champion still loads."""
    registered = Registered(run.name, model)
    try:
        registered.load(registered.find(str(run.plan.champions[model].number)))
    except (InputError, RunError):
        return False
    return True


def _changes(run: RunContext, system: System) -> list[str]:
    incumbent = run.incumbent(system.kind)
    if incumbent is None:
        return []

    def settings(of: System) -> dict[str, Any]:
        return {f"{of.kind}.{key}": value for key, value in of.recipe.items()} | of.feedback.flat()

    before = settings(incumbent)
    return [f"{key}={now} (was {before[key]})" for key, now in settings(system).items() if now != before[key]]


def _substitute(run: RunContext, evaluation: Evaluation, model: str) -> System | None:
    """Return what ships if the candidate is refused: the champion's recipe on newer data, or a baseline."""
    incumbent = run.incumbent(model)
    if incumbent is None:
        return baseline_for(run, evaluation, model)
    return incumbent if incumbent.ships and not is_held(Registered(run.name, model)) else None


def _rollout(run: RunContext, evaluation: Evaluation, model: str) -> Rollout:
    substitute = _substitute(run, evaluation, model)
    renews = substitute is not None and (
        substitute.kind != model or evaluation.cases[substitute.label].alone.passed
    )
    return Rollout(resolve(read_project(), {}).experiment, renews)


def _may_be_challenger(run: RunContext, evaluation: Evaluation, model: str) -> bool:
    if experiment := experiments.running(Registered(run.name, model)):
        return not experiment.is_popular
    return run.incumbent(model) is not None and _rollout(run, evaluation, model).applies_to(model)


def _store_files(run: RunContext, run_id: str, model: str, system: System) -> str:
    """Put a system that was fitted on the whole log into MLflow, and return where its files are."""
    if system.kind == model:
        with saved_model(run, system, MODEL_FOLDER) as folder:
            add_measured(run, system, folder)
            return log_model(run_id, system.kind, folder)
    with tempfile.TemporaryDirectory(dir=home("tmp")) as scratch:
        fit_baseline(run, system).save(Path(scratch, MODEL_FOLDER))
        return log_model(run_id, system.kind, Path(scratch, MODEL_FOLDER))


def _register(run: RunContext, evaluation: Evaluation, model: str, system: System) -> Version:
    """Make `system` a version of `model`, once. A system of another kind is a baseline."""
    registered, run_id = Registered(run.name, model), evaluation.run_ids[system.label]
    if version := registered.of_run(run_id):
        return version
    source, baseline = _store_files(run, run_id, model, system), None if system.kind == model else system.kind
    plan, conditions = run.plan, run.conditions(system)
    origin = Origin(snapshot=plan.snapshot, read_at=plan.read_at, conditions=conditions, posted=plan.posted)
    origin.tested_until = plan.reused.until if plan.reused else None
    # A task that was given up for dead may still be running beside its retry.
    with name_lock(run.name):
        if version := registered.of_run(run_id):
            return version
        if forgotten := forgotten_users(run.name):  # The list may have grown since the log was read.
            for removal in in_mlflow.model(source, f"The new {registered.title}", forgotten):
                removal.remove()
        version = registered.add(
            run_id, source, system.recipe, origin, evaluation.headline(system.label), baseline
        )
        # Numbers start again when a registered model is deleted, and the old lists must not mix in.
        run.store.remove(export_folder(run.name, model, version.number))
        return version


def _decide(run: RunContext, evaluation: Evaluation, model: str, system: System) -> Decision:
    registered, version = Registered(run.name, model), _register(run, evaluation, model, system)
    if version.baseline:
        # It need only load. Recent popularity may rightly differ much from that at the last cut.
        version = consider(registered, version, baseline_case(model), lambda loaded: None)
    else:
        cut = list(run.cuts)[-1]
        check = partial(fault_of, holdout=run.holdout_at(cut), earlier=load_answers(run, system, cut))
        case = evaluation.cases[system.label]
        version = consider(registered, version, case, check, _rollout(run, evaluation, model))
    tags = {"version": str(version.number), "decision": str(version.outcome), "reason": version.reason}
    runs.log(version.run_id, tags=tags)
    return Decision(
        model=model,
        baseline=version.baseline,
        title=registered.title,
        version=version.number,
        promoted=version.outcome == "promoted",
        is_challenger=version.outcome == "challenger",
        reason=version.reason,
        is_refresh=system.label != system.kind,
        system=system.label,
        changes=_changes(run, system),
    )
