"""The steps register, promote and export."""

from functools import partial
from typing import Any, Literal

from pydantic import BaseModel

from pipeline.data.writing import write_table
from pipeline.evaluation.soundness import fault_of
from pipeline.steps.fitting import load_answers, saved_model
from pipeline.steps.progress import say
from pipeline.steps.scoring import Evaluation, load_evaluation
from pipeline.steps.snapshots import export_folder
from pipeline.steps.work import System, Work
from pipeline.tracking import runs
from pipeline.tracking.history import is_held
from pipeline.tracking.lock import name_lock
from pipeline.tracking.packaging import log_model
from pipeline.tracking.promotion import consider
from pipeline.tracking.registry import MODEL_FOLDER, Origin, Registered, Version


class Decision(BaseModel):
    model: str
    title: str
    version: int
    promoted: bool
    reason: str
    is_refresh: bool

    def __str__(self) -> str:
        what = " (the champion's recipe on the new data)" if self.is_refresh else ""
        outcome = "promoted to champion" if self.promoted else "refused"
        return f"{self.title} version {self.version}{what}: {outcome}; {self.reason}."


class Decisions(BaseModel):
    format: Literal[1] = 1
    made: list[Decision]


def register(work: Work) -> None:
    evaluation = load_evaluation(work)
    for model in work.models:
        verdict, refresh = evaluation.cases[model].against_rival, _refresh(work, model)
        if refresh and verdict and not verdict.passed:
            # First, so that `latest` is the recipe that this run was asked for.
            _register(work, evaluation, refresh)
        _register(work, evaluation, work.candidate(model))


def promote(work: Work) -> list[dict[str, Any]]:
    """Returns the shards to export."""
    evaluation = load_evaluation(work)
    made = []
    for model in work.models:
        made.append(_decide(work, evaluation, work.candidate(model)))
        if not made[-1].promoted and (refresh := _refresh(work, model)):
            made.append(_decide(work, evaluation, refresh))
    work.store.write(work.key("decisions.json"), Decisions(made=made))
    starts = range(0, len(work.log.users), work.settings.export.shard_users)
    return [
        {"model": decision.model, "version": decision.version, "shard": shard}
        for decision in made
        if decision.promoted and work.settings.export.top
        for shard in range(len(starts))
    ]


def load_decisions(work: Work) -> list[Decision]:
    return work.store.read(work.key("decisions.json"), Decisions).made


def export(work: Work, shard: dict[str, Any]) -> None:
    registered, settings = Registered(work.name, shard["model"]), work.settings.export
    packaged = registered.load(registered.find(str(shard["version"])))
    packaged.model.threads = work.threads
    start = shard["shard"] * settings.shard_users
    users = packaged.model.log.users.ids[start : start + settings.shard_users].tolist()
    folder = export_folder(work.name, shard["model"], shard["version"])
    with work.store.writing(f"{folder}/part-{shard['shard']:05}.parquet") as path:
        write_table(packaged.lists_in_blocks(users, settings.top), path)
    say(f"{len(users):,} users' lists are in {work.store.location(folder)}")


def _refresh(work: Work, model: str) -> System | None:
    rival = work.rival(model)
    return rival if rival and rival.ships and not is_held(Registered(work.name, model)) else None


def _register(work: Work, evaluation: Evaluation, system: System) -> Version:
    registered, run_id = Registered(work.name, system.kind), evaluation.run_ids[system.label]
    if version := registered.of_run(run_id):
        return version
    with saved_model(work, system, MODEL_FOLDER) as folder:
        source = log_model(run_id, folder, work.titles)
    origin = Origin(snapshot=work.plan.snapshot, read_at=work.plan.read_at)
    # A task that was given up for dead may still be running beside its retry.
    with name_lock(work.name):
        return registered.of_run(run_id) or registered.add(
            run_id, source, system.recipe, origin, evaluation.headline(system.label)
        )


def _decide(work: Work, evaluation: Evaluation, system: System) -> Decision:
    registered, last_cut = Registered(work.name, system.kind), list(work.cuts)[-1]
    check = partial(fault_of, exam=work.exam_at(last_cut), earlier=load_answers(work, system, last_cut))
    version = consider(registered, _register(work, evaluation, system), evaluation.cases[system.label], check)
    decision = Decision(
        model=system.kind,
        title=registered.title,
        version=version.number,
        promoted=version.outcome == "promoted",
        reason=version.reason,
        is_refresh=system.label != system.kind,
    )
    tags = {"version": str(version.number), "decision": str(version.outcome), "reason": version.reason}
    runs.log(version.run_id, tags=tags)
    runs.log(work.plan.run_id, tags={f"decision.{system.label}": str(decision)})
    return decision
