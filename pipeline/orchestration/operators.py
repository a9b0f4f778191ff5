"""Runs a step as an Airflow task. A step is named by its import path, so parsing a DAG imports none."""

import pkgutil
from contextlib import nullcontext
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, BaseOperatorLink, Context, conf
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from airflow.sdk.execution_time.xcom import XCom

from pipeline.errors import FitError, InputError, NothingToDo
from pipeline.orchestration import watching
from pipeline.orchestration.form import changes_in
from pipeline.orchestration.notifying import notify, notify_of_failure

if TYPE_CHECKING:
    from pipeline.steps.work import Trigger, Work

DAG_DEFAULTS: dict[str, Any] = {
    "default_args": {
        "retries": 2,
        "retry_delay": timedelta(seconds=10),
        "on_failure_callback": notify_of_failure,
    },
    "max_active_runs": 1,
    "catchup": False,
    "is_paused_upon_creation": False,
    "tags": ["temporec"],
}
FIRST_TASK = "ingest"
_URL_KEY = "mlflow_url"


class MLflowLink(BaseOperatorLink):
    name = "MLflow run"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return str(XCom.get_value(ti_key=ti_key, key=_URL_KEY) or "")


class _Task(BaseOperator):
    operator_extra_links = (MLflowLink(),)

    def __init__(self, *, step: str, **options: Any) -> None:
        super().__init__(**options)
        self.step = step

    def execute(self, context: Context) -> Any:
        watcher = watching.current
        try:
            with watcher.following(self._label(context)) if watcher else nullcontext():
                result = self._call(pkgutil.resolve_name(f"pipeline.steps.{self.step}"), context)
        except NothingToDo as reason:
            raise AirflowSkipException(str(reason)) from None
        except (InputError, FitError) as error:
            # Another try would end the same way.
            raise AirflowFailException(str(error)) from None
        if watcher:
            watcher.results[self.task_id] = result
        return result

    def on_kill(self) -> None:
        """Airflow takes SIGTERM over, and by itself would let the step go on."""
        if watching.current:
            watching.current.abort()

    def _label(self, context: Context) -> str:
        return self.task_id

    def _call(self, step: Any, context: Context) -> Any:
        raise NotImplementedError


class Edge(_Task):
    """A first or last task. Its step takes the trigger; FIRST_TASK's returns the run's work folder."""

    def _call(self, step: Any, context: Context) -> Any:
        folder = step(_trigger(context))
        if folder:
            _open_work(folder, context)
        return folder


class Step(_Task):
    """Its step takes the run's `Work` and, if there is one, the `part` that the task is for."""

    def __init__(self, *, part: Any = None, **options: Any) -> None:
        super().__init__(**options)
        self.part = part

    def _label(self, context: Context) -> str:
        return self.task_id if context["ti"].map_index in (None, -1) else f"{self.task_id} ({self.part_name})"

    @property
    def part_name(self) -> str:
        if isinstance(self.part, dict):
            return ", ".join(f"{key} {value}" for key, value in self.part.items())
        return str(self.part)

    def _call(self, step: Any, context: Context) -> Any:
        work = _open_work(context["ti"].xcom_pull(task_ids=FIRST_TASK), context)
        return step(work) if self.part is None else step(work, self.part)


class Announce(Step):
    """Its step returns messages for the project's notifiers."""

    def _call(self, step: Any, context: Context) -> None:
        if messages := super()._call(step, context):
            notify(context, "\n".join(messages))


def mapped(task_id: str, step: str, parts: Any) -> Any:
    """A task for each of `parts`."""
    task = Step.partial(task_id=task_id, step=step, map_index_template="{{ task.part_name }}")
    return task.expand(part=parts)


def _open_work(folder: str, context: Context) -> "Work":
    from pipeline.steps.work import Work

    celery = "celery" in str(conf.get("core", "executor")).lower()
    side_by_side = conf.getint(*(("celery", "worker_concurrency") if celery else ("core", "parallelism")))
    work = Work(folder, max(1, side_by_side))
    context["ti"].xcom_push(_URL_KEY, work.plan.url)
    return work


def _trigger(context: Context) -> "Trigger":
    from pipeline.steps.work import Trigger
    from pipeline.tracking.owners import this_process

    run = context["dag_run"]
    # A DAG has one active run at a time, so on a scheduler the DAG is the owner.
    deployment = conf.get("api", "base_url", fallback="")
    return Trigger(
        dag_id=run.dag_id,
        run_id=run.run_id,
        started=f"{run.run_after:%Y%m%d-%H%M%S}",
        changes=changes_in(run.conf or {}),
        unattended=run.run_type != "manual",
        owner=this_process() if watching.current else f"airflow {deployment} {run.dag_id}",
    )
