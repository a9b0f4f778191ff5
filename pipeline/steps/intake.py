"""The steps ingest, validate and split."""

import time
from contextlib import redirect_stderr
from dataclasses import replace
from functools import partial

import pandas as pd

from pipeline.config.advice import as_settings
from pipeline.config.models import entry, trained_models
from pipeline.config.project import missing_file, resolve, with_secrets
from pipeline.config.ranker import RankerSettings
from pipeline.config.settings import POSTED, Settings
from pipeline.data.catalogue import EMPTY
from pipeline.data.facts import ReadingFacts
from pipeline.data.joined_log import joined_log
from pipeline.data.log import iso_time
from pipeline.data.parts import PartedLog
from pipeline.data.posted.source import NothingPosted, read_data
from pipeline.data.posted.users import posted_logins
from pipeline.data.reading import Reading
from pipeline.data.secrets import redact
from pipeline.data.window import window_of
from pipeline.data.writing import write_table
from pipeline.errors import InputError, NothingToDo, RunError
from pipeline.evaluation.backtest import has_ratings
from pipeline.evaluation.jobs import jobs_of
from pipeline.home import home
from pipeline.online.impressions import impressions_in
from pipeline.ranking.components import require_known_names
from pipeline.ranking.statistics.vectors import embed_catalogue
from pipeline.reports.page import page, paragraph
from pipeline.shop import editions
from pipeline.shop.editions import Edition
from pipeline.steps import catalogues, feedback, planning, reuse, rules, snapshots
from pipeline.steps.code import model_code
from pipeline.steps.context import WHOLE, Plan, RunContext, Trigger
from pipeline.steps.forgotten import forgotten_users, without_forgotten
from pipeline.steps.layers import layers
from pipeline.steps.progress import bar_stream, say, say_apart
from pipeline.steps.scenarios import settle_scenarios
from pipeline.steps.visitors import take_attributes, with_logins
from pipeline.store import Store
from pipeline.tracking import location, runs
from pipeline.tracking.lock import name_lock
from pipeline.tracking.registry import Registered


def ingest(trigger: Trigger) -> str:
    """Read the source into a snapshot, open the MLflow run, and write the plan. Returns the work folder."""
    read_at = time.time()
    project, changes = layers(trigger.changes)
    name = resolve(project, changes).name
    say(f"Writing to {Store().url}, and to MLflow at {location.shown_uri()}")
    champions = planning.champions_of(name)
    # A run fits the champion's recipe beside any other, so starting from the challenger's renews both arms.
    origins = champions | planning.challengers_of(name)
    settings = resolve(project, changes, {model: origin.recipe for model, origin in origins.items()})
    runs.close_abandoned(name, trigger.owner, "KILLED")
    for model in champions:
        Registered(name, model).copy_files_out_of_runs()
    try:
        for key in ("items", "user_attributes"):  # They are read after the log, which may take long.
            if fault := missing_file(key, getattr(settings, key)):
                raise InputError(fault)
        for key in (key for key in [*project, *changes] if key.endswith(".ranker.without")):
            require_known_names(RankerSettings(without=settings.flat()[key]))
        reading, forgotten = _read(trigger, settings), forgotten_users(name)
        reading = with_logins(without_forgotten(reading, forgotten), name)
        window = window_of(reading.parts, settings.memory)
        log = replace(reading.parts.since(window.start), catalogue=reading.catalogue)
        gathered = catalogues.gather(settings, log)
        log = gathered.log
        settings, notes = feedback.settle(settings, [*project, *changes], origins, log)
        settings, standing, kept, rule_notes = rules.settle(settings, project, changes, log)
        scenarios, scenario_notes = settle_scenarios(settings, project, standing, log)
        notes += gathered.notes + rule_notes + scenario_notes + embed_catalogue(log.catalogue)
        notes += take_attributes(settings, log) + window.notes()
    except InputError as error:
        if trigger.unattended and isinstance(error, NothingPosted):
            raise NothingToDo(str(error)) from None
        _record_unreadable(trigger, settings, error)
        raise
    is_rated = has_ratings(log, settings)
    able = {model: bool(jobs_of(model, is_rated)) for model in trained_models()}
    code = {model: model_code(model) for model in able if able[model]}
    notes += [
        f"{entry(model).label} was skipped: the log has no ratings." for model in able if not able[model]
    ]
    say(*reading.summary(), *notes)
    new = snapshots.NewSnapshot(name, reading.parts)
    snapshot, catalogue = new.id, editions.publish_catalogue(name, log.catalogue)
    stock = gathered.published(name)
    if trigger.unattended and planning.is_unchanged(
        name, planning.fingerprint(settings, snapshot, catalogue, standing)
    ):
        if stock.items != editions.edition_or_empty(name).stock.items:
            catalogues.refresh_without_run(trigger, settings)
        raise NothingToDo("The data, the recipes and the code are those of the last finished run.")

    # A cleared task finds its earlier work again, unless the source, the project file or the code changed.
    key = _key(trigger, snapshot, catalogue, standing.digest(), project, changes, code)
    # Under the lock, so that either an erasure finds the run open, or the run finds its list.
    with name_lock(name):
        if len(forgotten_users(name)) != len(forgotten):
            raise RunError("Users were forgotten while the log was read. It must be read again.")
        run_id, url = _open_run(trigger, name, key)
    run = RunContext(f"work/{name}/{key}")
    new.publish()
    run.store.write(run.key("reading.json"), reading.facts)
    if not run.store.exists(run.key("plan.json")):
        run.plan = Plan(
            key=key,
            run_id=run_id,
            url=url,
            settings=planning.storable(settings) | {"data": redact(with_secrets(settings.data or ""))},
            named=[*project, *changes],
            snapshot=snapshot,
            window=window,
            items=stock.items,
            catalogue=catalogue,
            rules=standing,
            read_at=read_at,
            has_ratings=is_rated,
            source=planning.source_to_remember(settings),
            champions=champions,
            code=code,
            notes=notes,
            posted=reading.posted,
            edition=Edition(
                stock=stock,
                rules=kept,
                scenarios=scenarios,
                described=editions.publish_catalogue(name, reading.catalogue),
            ),
            rule_changes={key: value for key, value in changes.items() if key.startswith("rules.")},
        )
        if trigger.dag_id == "retrain":
            reuse.take_over(run)
        run.store.write(run.key("plan.json"), run.plan)
    _log_reading(run, reading)
    return run.folder


def check(run: RunContext, previous: PartedLog | None) -> None:
    """Run the suites and write their report. A failed check raises."""
    from pipeline.data.validation import validate as run_suites
    from pipeline.reports.validation import validation_page
    from pipeline.steps.new_events import score_champion

    if previous and (logins := posted_logins(run.name)):  # A login loses no event.
        previous = previous.changed(partial(joined_log, logins=logins))
    catalogue = editions.open_catalogue(run.name, run.plan.catalogue)
    log = run.snapshot.changed(lambda part: replace(part, catalogue=catalogue or None))
    facts, run_id = run.store.read(run.key("reading.json"), ReadingFacts), run.plan.run_id
    items = (
        editions.open_catalogue(run.name, run.plan.items),
        catalogues.last_items(run.name) if previous else EMPTY,
    )
    impressions = partial(impressions_in, weights=run.settings.weights)
    validation = run_suites(
        facts, log, run.settings, previous, items, partial(score_champion, run), impressions
    )
    runs.log(run_id, metrics=validation.drift)
    html = validation_page(run.name, facts, validation, _publish_examples(run, validation.users_rows))
    report = _publish_validation(run_id, run.report_key("validation.html"), html)
    stored = validation.without_users()
    if not validation.passed:
        runs.log(run_id, tags={"error": stored.message})
        pointer = f"\nThe validation report: {report}"
        raise InputError(validation.message + pointer, stored.message + pointer)
    say(f"Passed {len(validation.checks)} checks.")
    for stored_warning, warning in zip(stored.warnings, validation.warnings, strict=True):
        say_apart(stored_warning, warning)
    if validation.warnings:
        say(f"The validation report: {report}")


def validate(run: RunContext) -> None:
    """Check the snapshot against the last accepted one, and accept it."""
    last = snapshots.accepted(run.name)
    # A cleared task, or the slower of two runs, must not be held against a log that came after it.
    overtaken = last is not None and last.read_at > run.plan.read_at
    if overtaken and run.store.exists(run.key("validated")):
        return
    plan, previous = run.plan, snapshots.last_accepted(run.name)
    try:
        check(run, previous)
    except InputError:
        if previous and plan.edition and run.settings.items:
            catalogues.accept_stock_alone(
                run.settings, plan.edition.stock, snapshots.in_window(previous, run.settings)
            )
        raise
    if not overtaken:
        if plan.edition is None:
            raise InputError("An earlier release planned this run. Clear it from `ingest`, or run again.")
        catalogues.accept(run.name, plan.edition, "run")
        record = snapshots.Accepted(snapshot=plan.snapshot, read_at=plan.read_at, source=plan.source)
        run.store.write(snapshots.accepted_key(run.name), record)
    run.keep_earlier_events()
    run.store.write_text(run.key("validated"), "")


def split(run: RunContext) -> list[str]:
    """Return the labels of the cuts that the fitting tasks map over."""
    if not run.cuts:
        raise InputError("All events share one time, so the log cannot be cut into a past and a future.")
    times = {label: iso_time(cut.time) for label, cut in run.cuts.items()}
    recipes = {key: value for key, value in run.plan.settings.items() if key.split(".")[0] in run.models}
    runs.log(run.plan.run_id, params=recipes, tags=times)
    if run.plan.reused:
        say(f"Keeping an earlier run's tests on what follows {', '.join(times.values())}.")
        return [WHOLE]
    say(f"Testing on what follows {', '.join(times.values())}.")
    return [WHOLE, *reversed(run.all_cuts)]  # The longest first, so that workers finish together.


def _read(trigger: Trigger, settings: Settings) -> Reading:
    previous = snapshots.last_accepted(settings.name) if settings.data == POSTED else None
    try:
        with redirect_stderr(bar_stream()):
            return read_data(settings, home("downloads"), previous)
    except (InputError, RunError):
        catalogues.refresh_without_run(trigger, settings)
        raise


def _key(trigger: Trigger, *content: object) -> str:
    return f"{trigger.started}-{planning.digest(trigger.dag_id, trigger.run_id, *content)[:8]}"


def _open_run(trigger: Trigger, name: str, key: str) -> tuple[str, str]:
    tags = {runs.OWNER_TAG: trigger.owner, "airflow.dag_id": trigger.dag_id, "airflow.run_id": trigger.run_id}
    info = runs.open_run(name, key, f"{trigger.dag_id} {trigger.started}", tags).info
    url = location.run_url(info.experiment_id, info.run_id)
    trigger.link_to(url)
    return info.run_id, url


def _log_reading(run: RunContext, reading: Reading) -> None:
    run_id, models = run.plan.run_id, trained_models()
    sizes = {"events": len(reading.parts), "users": reading.extent.users, "items": reading.extent.items}
    runs.log(
        run_id,
        params={key: value for key, value in run.plan.settings.items() if key.split(".")[0] not in models},
        metrics=sizes | {f"rows_{key}": count for key, count in reading.counts.items()},
    )
    log_snapshot(run, run_id)
    if reading.counts["set_aside"]:
        key = run.report_key("rejects.csv")
        with run.store.writing(key) as path:
            write_table(reading.set_aside, path)
        say(f"Rows set aside, with their reasons: {run.store.location(key)}")


def log_snapshot(run: RunContext, run_id: str) -> None:
    uri = run.store.location(snapshots.snapshot_key(run.name, run.plan.snapshot))
    runs.log_dataset(run_id, run.name, run.plan.snapshot, uri, len(run.snapshot))


def _publish_examples(run: RunContext, rows: list[dict[str, str]]) -> str:
    """Write the rows to a table, from which `forget` can take a user's, and return its location."""
    if not rows:
        return ""
    key = run.report_key("examples.csv")
    with run.store.writing(key) as path:
        write_table([pd.DataFrame(rows).fillna("")], path)
    return run.store.location(key)


def _publish_validation(run_id: str, key: str, html: str) -> str:
    store = Store()
    store.write_text(key, html)
    runs.log_text(run_id, html, "validation.html")
    return store.location(key)


def _record_unreadable(trigger: Trigger, settings: Settings, error: InputError) -> None:
    key = _key(trigger)
    run_id, _ = _open_run(trigger, settings.name, key)
    runs.log(run_id, tags={"error": error.stored})
    cause = paragraph(f"The source cannot be read.\n{as_settings(error.stored)}", "bad")
    html = page(f"Validation of {settings.name}", [cause])
    _publish_validation(run_id, f"reports/{settings.name}/{key}-validation.html", html)
