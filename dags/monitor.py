"""The Airflow DAG `monitor`."""

from airflow.sdk import DAG, CronTriggerTimetable

from pipeline.config.project import read_project, resolve
from pipeline.orchestration.operators import DAG_DEFAULTS, Notifying

with DAG(
    "monitor",
    description="Log an experiment's arms to MLflow, stop a challenger that does harm, and promote a winner",
    schedule=CronTriggerTimetable(resolve(read_project(), {}).experiment.schedule, timezone="UTC"),
    **DAG_DEFAULTS,
) as monitor:
    Notifying(task_id="monitor", step="monitoring:monitor")
