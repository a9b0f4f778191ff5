"""The first page: health, what answers, how fresh it is, what it earned, and the experiment."""

import os
import re
from typing import NamedTuple
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, Response

from pipeline.config.experiment import ExperimentSettings
from pipeline.config.project import read_project
from pipeline.data.units import SECOND
from pipeline.online.results import results, start_of_last
from pipeline.serving.console.sources import SharedSource, unless_failing
from pipeline.serving.console.visits import HEADERS, Visit, address
from pipeline.serving.environment import AIRFLOW_VARIABLE
from pipeline.serving.held import Loaded
from pipeline.serving.service import Service
from pipeline.shop.editions import edition_or_empty
from pipeline.steps.decisions import refusals_in
from pipeline.steps.experiment_status import Status, read_status
from pipeline.steps.experiment_words import design, earnings, finding
from pipeline.steps.snapshots import last_with_lists
from pipeline.store import Store
from pipeline.tracking import location, runs
from pipeline.tracking.client import client, has_store
from pipeline.tracking.registry import Registered

_DAYS, _QUIET_DAYS, _OLD_DAYS = 7, 3, 14
_REPORT_POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'; sandbox"
)
_OUTCOMES = {"FINISHED": "ended well", "RUNNING": "is under way"}
_PARTS = {
    "events": "New events cannot be stored or read",
    "lists": "Served lists cannot be counted",
    "rules": "The latest rules cannot be used",
    "catalogue": "The latest catalogue cannot be read",
}


class Run(NamedTuple):
    """A training run."""

    started: int
    outcome: str
    has_failed: bool
    refusals: list[str]
    links: dict[str, str]
    is_in_airflow: bool


class Figures:
    """The parts of the page whose cost grows with the site's traffic."""

    def __init__(self, service: Service) -> None:
        self.days = min(_DAYS, service.settings.results.keep_days)
        self.earned = SharedSource(lambda: _earned(service, self.days))
        self.experiments = SharedSource(lambda: _status(service))


def show(figures: Figures, visit: Visit) -> Response:
    service, champions = visit.service, visit.service.champions
    name, answering = champions.name, champions.loaded.copy()
    main = unless_failing(visit.champion) if answering else None
    newest_event = _newest_event(service, main) if main else None
    return visit.page(
        "overview",
        problems=[
            (_PARTS.get(part, f"The latest version of {part} cannot be used"), cause)
            for part, cause in service.problems.items()
        ],
        answering=list(answering.values()),
        main=main,
        challengers=list(champions.challengers.copy().values()),
        newest_event=newest_event,
        is_quiet=newest_event is not None and newest_event < start_of_last(_QUIET_DAYS),
        is_old=main is not None and main.created * 1000 < start_of_last(_OLD_DAYS),
        catalogue_read=unless_failing(lambda: round(edition_or_empty(name).stock.read_at * SECOND)),
        runs=unless_failing(lambda: _runs(visit)),
        days=figures.days,
        earned=figures.earned.reading(),
        changes=unless_failing(lambda: len(champions.edits.in_force())),
        experiments=figures.experiments.reading(),
        words={"design": design, "finding": finding, "earnings": earnings},
    )


def report(visit: Visit) -> Response:
    """Answer with a run's own page, in which nothing may run or load."""
    key = _report_key(visit.service.champions.name, visit.field("run"))
    if key is None:
        raise HTTPException(404, "This run has no report.")
    return HTMLResponse(Store().read_text(key), headers=HEADERS | {"Content-Security-Policy": _REPORT_POLICY})


def _newest_event(service: Service, champion: Loaded) -> int:
    """Ask the store too, as a model's clock passes over impressions and the first events after a pause."""
    posted = unless_failing(lambda: service.feed.store.head().received)
    return max(champion.packaged.model.inspector().newest_event(), posted or 0)


def _status(service: Service) -> Status:
    own = ExperimentSettings.among(read_project(), "experiment.")
    return read_status(service.champions.name, service.settings.model_copy(update={"experiment": own}))


def _earned(service: Service, days: float) -> list[dict[str, object]]:
    """Return the results of each scenario over all versions, without the site's own lists."""
    name, since = service.champions.name, start_of_last(days)
    table = results(name, service.settings, since, last_with_lists(name, since, service.settings))
    own = table[table["model"] != ""].groupby("scenario")[["lists", "clicks", "conversions", "revenue"]].sum()
    return [{str(key): value for key, value in row.items()} for row in own.reset_index().to_dict("records")]


def _runs(visit: Visit) -> dict[str, Run]:
    """Return the last training run, and the one that made the champion if that is another."""
    champions, found = visit.service.champions, {}
    if has_store() and (last := runs.last_started(champions.name, "retrain")):
        found["The last training run"] = _run(champions.name, last.info.run_id)
    if champions.loaded:
        kind, champion = visit.kind_and_champion()
        version = Registered(champions.name, kind).numbered(champion.version)
        own = version and _run(champions.name, version.run_id)
        if own and own not in found.values():
            found[f"The run that made version {champion.version}"] = own
    return found


def _run(name: str, run_id: str) -> Run:
    run = client().get_run(run_id)
    if parent := run.data.tags.get(runs.PARENT_TAG):
        return _run(name, parent)
    tags, info, links = run.data.tags, run.info, {}
    key = tags.get(runs.KEY_TAG, "")
    if _report_key(name, key):
        links["Report"] = address("report", run=key)
    # `temporec run` uses an Airflow of its own, which is gone afterwards.
    airflow = os.environ.get(AIRFLOW_VARIABLE, "http://127.0.0.1:8080").rstrip("/")
    if is_in_airflow := tags.get(runs.OWNER_TAG, "").startswith("airflow "):
        dag, own = (quote(tags[f"airflow.{each}"], safe="") for each in ("dag_id", "run_id"))
        links["Airflow run"] = f"{airflow}/dags/{dag}/runs/{own}"
    else:
        links["Start a run in Airflow"] = f"{airflow}/dags/retrain"
    links["MLflow run"] = location.run_url(info.experiment_id, info.run_id)
    outcome, refusals = _OUTCOMES.get(info.status, "failed"), refusals_in(tags)
    if refusals and info.status == "FINISHED":
        outcome = "refused a new version"
    return Run(info.start_time * 1000, outcome, info.status not in _OUTCOMES, refusals, links, is_in_airflow)


def _report_key(name: str, run: str) -> str | None:
    """Return where a run's report is. One that stopped at the checks of its data has only their page."""
    if not re.fullmatch(r"[\w-]{1,100}", run, re.ASCII):
        return None
    keys = (f"reports/{name}/{run}-{page}.html" for page in ("report", "validation"))
    return next(filter(Store().exists, keys), None)
