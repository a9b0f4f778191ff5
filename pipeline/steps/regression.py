"""Tests changed code. The old code is gone, so the new is compared with the champion's stored metrics."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

import pandas as pd

from pipeline.config.models import entry
from pipeline.config.rules import RuleSettings
from pipeline.data.catalogue import Catalogue
from pipeline.data.earlier import EarlierEvents, MappedFile
from pipeline.data.earlier_writing import write_earlier
from pipeline.data.log import EventLog
from pipeline.data.window import window_of
from pipeline.errors import FitError, RunError
from pipeline.evaluation.backtest import System, backtest, has_ratings
from pipeline.evaluation.gate import Verdict, judge_code
from pipeline.evaluation.jobs import jobs_of
from pipeline.home import home
from pipeline.migrations.retraining import was_tested_on_impressions
from pipeline.ranking.activity import activity_cuts
from pipeline.ranking.feedback import Feedback
from pipeline.recommender.storage import FORMAT, MANIFEST
from pipeline.steps.context import Champion, RunContext
from pipeline.steps.progress import say
from pipeline.steps.snapshots import open_snapshot, snapshot_key
from pipeline.tracking import files
from pipeline.tracking.registry import MODEL_FOLDER, Registered, Version

_MEASURED = "measured.parquet"
Parsed = TypeVar("Parsed")


def keep_measured(run: RunContext, system: System, per_user: pd.DataFrame) -> None:
    """Write a system's per-user metrics to the run's folder, with hashes in place of the users' ids."""
    with run.store.writing(run.key(system.label, _MEASURED)) as path:
        _without_ids(per_user).to_parquet(path)


def add_measured(run: RunContext, system: System, folder: Path) -> None:
    """Put a system's per-user metrics among its version's files, which outlive the run."""
    with run.store.reading(run.key(system.label, _MEASURED)) as path:
        (folder / _MEASURED).write_bytes(path.read_bytes())


def drop_measured(folder: Path, users: list[str]) -> None:
    """Remove these users' rows from the stored metrics. Anyone who has an id can compute its hash."""
    if (path := folder / _MEASURED).exists():
        measured, gone = pd.read_parquet(path), _without_ids(pd.DataFrame({"user": users}))
        measured[~measured["user"].isin(gone["user"])].to_parquet(path)


def code_verdicts(run: RunContext, model: str, per_user: dict[str, pd.DataFrame]) -> dict[str, Verdict]:
    """Return each contender's verdict by its label, or none if the champion was made by this code."""
    champion, candidate = run.plan.champions.get(model), run.candidate(model)
    if champion is None or champion.baseline:
        return {}
    if champion.conditions.code == run.plan.code[model] and champion.recipe.keys() == candidate.recipe.keys():
        return {}
    own = run.incumbent(model) or candidate
    verdict = _verdict(run, champion, own, per_user[own.label])
    if verdict.passed or own.recipe == candidate.recipe:
        return {own.label: verdict, model: verdict}
    # Another recipe may be just what the new code needs.
    return {own.label: verdict, model: _verdict(run, champion, candidate, per_user[model])}


def _verdict(run: RunContext, champion: Champion, system: System, per_user: pd.DataFrame) -> Verdict:
    """Test `system` on the champion's cuts. `per_user` is what it measured in this run."""
    then, number, evaluation = champion.conditions, champion.number, champion.conditions.evaluation
    if evaluation is None or not run.store.exists(snapshot_key(run.name, champion.snapshot)):
        reason = f"the changed code is unverified, as the run or the snapshot of version {number} is gone"
        return Verdict(passed=True, reason=reason, verified=False)

    if (log := _tested_events(run, champion)) is None:
        reason = f"the changed code is unverified, as `memory` has no room for the events of version {number}"
        return Verdict(passed=True, reason=reason, verified=False)
    is_same_log = (champion.snapshot, then.window_start) == (run.plan.snapshot, run.tested_from)
    is_same_log &= int(log.time[-1]) == max(run.cuts.values()).until
    has_impressions = Feedback.given(log, then.feedback).has_impressions
    jobs = jobs_of(system.kind, has_ratings(log, then.feedback), has_impressions=has_impressions)
    version, rules = Registered(run.name, system.kind).find(str(number)), run.plan.rules
    if has_impressions and was_tested_on_impressions(_stored_format(version)):
        reason = f"the changed code is unverified, as the figures of version {number} count impressions"
        return Verdict(passed=True, reason=reason, verified=False)
    is_same_shop = (then.catalogue, then.rules) == (run.plan.catalogue, rules.digest())
    if not (
        is_same_log
        and is_same_shop
        and (evaluation, then.feedback) == (run.settings.evaluation, system.feedback)
    ):
        catalogue = run.log.catalogue
        if not is_same_shop:
            try:
                catalogue, rules = _catalogue_and_rules(Registered(run.name, system.kind), version)
            except RunError:
                reason = f"the changed code is unverified, as version {number} cannot be loaded"
                return Verdict(passed=True, reason=reason, verified=False)
        log = replace(log, catalogue=catalogue)
        say(f"The code has changed, so {entry(system.kind).label} is tested on version {number}'s cuts too.")
        system = system._replace(feedback=then.feedback)
        cuts, most = activity_cuts(log, evaluation.cuts, evaluation.window), evaluation.max_users
        try:
            per_user = backtest(
                system, log, cuts, seed=then.seed, threads=run.threads, max_users=most, rules=rules
            )
        except FitError as error:
            return Verdict(passed=False, reason=f"the changed code fails on version {number}'s data: {error}")

    verdict = judge_code(
        jobs, _without_ids(per_user), version.metrics, _measured(version), f"version {number}"
    )
    if not verdict.passed:
        verdict.reason += (
            f"; version {number}, with data of {datetime.fromtimestamp(champion.read_at, UTC):%F}, stays and "
            f"ages until the code is mended, or `temporec promote {system.kind} latest` accepts the loss"
        )
    return verdict


def _tested_events(run: RunContext, champion: Champion) -> EventLog | None:
    """Return the events that the champion was tested on, unless they are too many for this run's memory."""
    snapshot, then = open_snapshot(run.name, champion.snapshot), champion.conditions
    if champion.tested_until is not None:
        snapshot = snapshot.until(champion.tested_until)
    start = snapshot.parts[0].first if then.window_start is None else then.window_start
    room = window_of(snapshot, run.settings.memory)
    if len(snapshot.until(start - 1)) < room.left_out:
        return None
    log = snapshot.since(start)
    if then.window_start is None:
        return log

    def earlier_file() -> MappedFile:
        with tempfile.TemporaryDirectory(dir=home("tmp")) as scratch:
            path = Path(scratch, "earlier.arrow")
            write_earlier(snapshot, start, Feedback.given(log, then.feedback).has_weight, path)
            return MappedFile(path)

    return replace(log, earlier=EarlierEvents(earlier_file))


def _catalogue_and_rules(registered: Registered, version: Version) -> tuple[Catalogue | None, RuleSettings]:
    """Return the catalogue and the rules with which a version was measured."""
    then = version.origin.conditions
    if not (then and (then.catalogue or then.rules)):
        return None, RuleSettings()
    model = registered.load(version).model
    return model.log.catalogue, model.rules


def _stored_format(version: Version) -> int:
    """Return the format of a version's model, or the current one if its manifest is missing or damaged."""
    manifest = _read(version, MANIFEST, lambda path: json.loads(path.read_text()))
    return int((manifest or {}).get("format", FORMAT))


def _measured(version: Version) -> pd.DataFrame | None:
    """Return a version's per-user metrics, or None if it stored none or they are damaged."""
    return _read(version, _MEASURED, pd.read_parquet)


def _read(version: Version, name: str, parse: Callable[[Path], Parsed]) -> Parsed | None:
    stored, folder = files.repository(version.source), f"data/{MODEL_FOLDER}"
    if f"{folder}/{name}" not in (file.path for file in stored.list_artifacts(folder)):
        return None
    with tempfile.TemporaryDirectory() as scratch:
        try:
            return parse(Path(stored.download_artifacts(f"{folder}/{name}", scratch)))
        except ValueError:
            return None


def _without_ids(per_user: pd.DataFrame) -> pd.DataFrame:
    return per_user.assign(user=pd.util.hash_array(per_user["user"].to_numpy(object)))
