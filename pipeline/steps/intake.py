"""The steps ingest, validate and split."""

import time
from contextlib import redirect_stderr

from pipeline.config.project import resolve, with_secrets
from pipeline.config.recipes import MODELS
from pipeline.config.settings import Settings
from pipeline.data.facts import ReadingFacts
from pipeline.data.lists import read_titles
from pipeline.data.log import EventLog, iso_time
from pipeline.data.reading import Reading, read_source
from pipeline.data.secrets import redact
from pipeline.data.writing import write_table
from pipeline.errors import InputError, NothingToDo
from pipeline.home import home
from pipeline.reports.page import page, paragraph
from pipeline.steps import planning, snapshots
from pipeline.steps.layers import layers
from pipeline.steps.progress import bar_stream, say
from pipeline.steps.store import Store
from pipeline.steps.work import WHOLE, Plan, Trigger, Work
from pipeline.tracking import location, runs


def ingest(trigger: Trigger) -> str:
    """Read the source into a snapshot, open the MLflow run, and write the plan. Returns the work folder."""
    read_at = time.time()
    project, changes = layers(trigger.changes)
    name = resolve(project, changes).name
    say(f"Writing to {Store().url}, and to MLflow at {location.shown_uri()}")
    champions = planning.champions_of(name)
    settings = resolve(project, changes, {model: champion.recipe for model, champion in champions.items()})
    runs.close_abandoned(name, trigger.owner, "KILLED")
    try:
        reading = _read(settings)
        titles = _publish_titles(settings, reading)
    except InputError as error:
        _record_unreadable(trigger, settings, error)
        raise
    say(*reading.summary())
    snapshot = reading.log.digest()
    if trigger.unattended and planning.is_unchanged(name, planning.fingerprint(settings, snapshot, titles)):
        raise NothingToDo("The data, the recipes and the code are those of the last finished run.")

    # A cleared task finds its earlier work again, unless the source or the project file has changed.
    key = _key(trigger, snapshot, titles, project, changes)
    run_id, url = _open_run(trigger, name, key)
    work = Work(f"work/{name}/{key}")
    snapshots.publish_snapshot(name, reading.log)
    work.store.write(work.key("reading.json"), reading.facts)
    if not work.store.exists(work.key("plan.json")):
        plan = Plan(
            key=key,
            run_id=run_id,
            url=url,
            settings=planning.storable(settings) | {"data": redact(with_secrets(settings.data or ""))},
            named=[*project, *changes],
            snapshot=snapshot,
            titles=titles,
            read_at=read_at,
            has_ratings=reading.log.rating is not None,
            source=planning.source_to_remember(settings),
            champions=champions,
        )
        work.store.write(work.key("plan.json"), plan)
    _log_reading(work, reading)
    return work.folder


def check(work: Work, previous: EventLog | None) -> None:
    """Run the suites and write their report. A failed check raises."""
    from pipeline.data.validation import validate as run_suites
    from pipeline.reports.validation import validation_page

    facts, run_id = work.store.read(work.key("reading.json"), ReadingFacts), work.plan.run_id
    validation = run_suites(facts, work.log, work.settings, previous)
    runs.log(run_id, metrics=validation.drift)
    html = validation_page(work.name, facts, validation)
    report = _publish_validation(run_id, work.report_key("validation.html"), html)
    if not validation.passed:
        runs.log(run_id, tags={"error": validation.message})
        raise InputError(f"{validation.message}\nThe validation report: {report}")
    say(f"Passed {len(validation.checks)} checks.", *validation.warnings)


def validate(work: Work) -> None:
    """Check the snapshot against the last accepted one, and accept it."""
    last = snapshots.accepted(work.name)
    # A cleared task, or the slower of two runs, must not be held against a log that came after it.
    overtaken = last is not None and last.read_at > work.plan.read_at
    if overtaken and work.store.exists(work.key("validated")):
        return
    check(work, snapshots.last_accepted(work.name))
    if not overtaken:
        plan = work.plan
        record = snapshots.Accepted(
            snapshot=plan.snapshot, titles=plan.titles, read_at=plan.read_at, source=plan.source
        )
        work.store.write(snapshots.accepted_key(work.name), record)
    work.store.write_text(work.key("validated"), "")


def split(work: Work) -> list[str]:
    """The cuts that the fitting tasks map over."""
    if not work.cuts:
        raise InputError("All events share one time, so the log cannot be cut into a past and a future.")
    times = {label: iso_time(cut.time) for label, cut in work.cuts.items()}
    recipes = {key: value for key, value in work.plan.settings.items() if key.split(".")[0] in work.models}
    runs.log(work.plan.run_id, params=recipes, tags=times)
    say(f"Testing on what follows {', '.join(times.values())}.")
    return [*work.cuts, WHOLE]


def _read(settings: Settings) -> Reading:
    with redirect_stderr(bar_stream()):
        return read_source(with_secrets(settings.data or ""), settings, home("downloads"))


def _publish_titles(settings: Settings, reading: Reading) -> str | None:
    titles = read_titles(with_secrets(settings.items), settings) if settings.items else reading.titles
    if titles:
        return snapshots.publish_titles(settings.name, titles)
    last = snapshots.accepted(settings.name)
    return last.titles if last and not settings.accept_data_change else None


def _key(trigger: Trigger, *content: object) -> str:
    return f"{trigger.started}-{planning.digest(trigger.dag_id, trigger.run_id, *content)[:8]}"


def _open_run(trigger: Trigger, name: str, key: str) -> tuple[str, str]:
    tags = {runs.OWNER_TAG: trigger.owner, "airflow.dag_id": trigger.dag_id, "airflow.run_id": trigger.run_id}
    info = runs.open_run(name, key, f"{trigger.dag_id} {trigger.started}", tags).info
    return info.run_id, location.run_url(info.experiment_id, info.run_id)


def _log_reading(work: Work, reading: Reading) -> None:
    log, run_id = reading.log, work.plan.run_id
    sizes = {"events": len(log), "users": len(log.users), "items": len(log.items)}
    runs.log(
        run_id,
        params={key: value for key, value in work.plan.settings.items() if key.split(".")[0] not in MODELS},
        metrics=sizes | {f"rows_{key}": count for key, count in reading.counts.items()},
    )
    log_snapshot(work, run_id)
    if len(reading.rejects):
        key = work.report_key("rejects.csv")
        with work.store.writing(key) as path:
            write_table([reading.rejects], path)
        say(f"Rows set aside, with their reasons: {work.store.location(key)}")


def log_snapshot(work: Work, run_id: str) -> None:
    uri = work.store.location(snapshots.snapshot_key(work.name, work.plan.snapshot))
    runs.log_dataset(run_id, work.name, work.plan.snapshot, uri, len(work.log))


def _publish_validation(run_id: str, key: str, html: str) -> str:
    store = Store()
    store.write_text(key, html)
    runs.log_text(run_id, html, "validation.html")
    return store.location(key)


def _record_unreadable(trigger: Trigger, settings: Settings, error: InputError) -> None:
    key = _key(trigger)
    run_id, _ = _open_run(trigger, settings.name, key)
    runs.log(run_id, tags={"error": str(error)})
    html = page(f"Validation of {settings.name}", [paragraph(f"The source cannot be read.\n{error}", "bad")])
    _publish_validation(run_id, f"reports/{settings.name}/{key}-validation.html", html)
