"""The Airflow DAG `catalogue`."""

from airflow.sdk import DAG, CronTriggerTimetable

from pipeline.config.project import read_project, resolve
from pipeline.config.settings import Settings
from pipeline.orchestration.form import attach_form
from pipeline.orchestration.operators import DAG_DEFAULTS, Edge

IN_FORM = {"items", "name", "accept_data_change", "catalogue", "rules"}
cron = resolve(read_project(), {}).items_schedule

with DAG(
    "catalogue",
    description="Read the catalogue again, for every version and without training",
    schedule=CronTriggerTimetable(cron, timezone="UTC") if cron else None,
    **DAG_DEFAULTS,
) as catalogue:
    Edge(task_id="refresh", step="catalogues:refresh")
attach_form(catalogue, without=tuple({key.split(".")[0] for key, _ in Settings.fields()} - IN_FORM))
