"""Runs a step as an Airflow task. A step is named by its import path, so parsing a DAG imports none."""

import pkgutil
from collections.abc import Callable
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, BaseOperatorLink, Context, conf
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from airflow.sdk.execution_time.xcom import XCom

from pipeline.config.advice import as_settings
from pipeline.errors import FitError, InputError, NothingToDo, RunError
from pipeline.orchestration import watching
from pipeline.orchestration.form import changes_in
from pipeline.orchestration.notifying import notify, notify_of_failure

if TYPE_CHECKING:
    from pipeline.steps.context import RunContext, Trigger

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
# Airflow refuses to map over more than `max_map_length`, and each task costs a second or more to start.
MAX_MAPPED_TASKS = 64
_URL_KEY = "mlflow_url"


class MLflowLink(BaseOperatorLink):
    name = "MLflow run"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return str(XCom.get_value(ti_key=ti_key, key=_URL_KEY) or "")


class _Task(BaseOperator):
    operator_extra_links: tuple[BaseOperatorLink, ...] = (MLflowLink(),)

    def __init__(self, *, step: str, **options: Any) -> None:
        super().__init__(**options)
        self.step = step

    def execute(self, context: Context) -> Any:
        return self.run_step(context)

    def run_step(self, context: Context) -> Any:
        watcher = watching.current
        try:
            with watcher.following(self._label(context)) if watcher else nullcontext():
                result = self._call(pkgutil.resolve_name(f"pipeline.steps.{self.step}"), context)
        except NothingToDo as reason:
            raise AirflowSkipException(as_settings(str(reason))) from None
        except Exception as error:
            is_ours = isinstance(error, InputError | FitError | RunError)
            cause = str(error) if is_ours else f"{type(error).__name__}: {error}"
            cause = error.stored if isinstance(error, InputError) else cause
            cause = cause if watcher else as_settings(cause)
            # Airflow itself shows a cause only as the head of a traceback.
            for line in cause.splitlines():
                self.log.error("%s", line)
            if is_ours:
                self.log.info("::group::Traceback")  # Folded, or it would push the cause out of sight.
            if isinstance(error, InputError | FitError):
                raise AirflowFailException(cause) from None  # Another try would end the same way.
            if isinstance(error, RunError) and not watcher:
                raise RunError(cause) from error
            raise
        if watcher:
            watcher.results[self.task_id] = result
        return result

    def on_kill(self) -> None:
        """Stop the step. Airflow handles SIGTERM itself, and would let the step go on."""
        if watching.current:
            watching.current.abort()

    def _label(self, context: Context) -> str:
        return self.task_id

    def _call(self, step: Any, context: Context) -> Any:
        raise NotImplementedError


class Edge(_Task):
    """A first or last task. Its step takes the trigger; FIRST_TASK's returns the run's work folder."""

    def _call(self, step: Any, context: Context) -> Any:
        return step(_trigger(context))


class Step(_Task):
    """Its step takes the run's `RunContext` and, if there is one, the `part` that the task is for."""

    def __init__(self, *, part: Any = None, **options: Any) -> None:
        super().__init__(**options)
        self.part = part

    def _call(self, step: Any, context: Context) -> Any:
        run = _open_run(context["ti"].xcom_pull(task_ids=FIRST_TASK), context)
        run.collect_garbage()
        result = step(run) if self.part is None else step(run, self.part)
        follower: Any = next(self.iter_mapped_dependants(), None)
        if follower is None:
            return result
        return follower.operator_class.batches_in_process(result) if watching.current else _batches(result)


class Batch(_Task):
    """One of a mapped task's instances. Its step is called as a `Step`'s, for each of `parts` in turn."""

    def __init__(self, *, parts: list[Any], keywords: dict[str, str] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.parts, self.keywords = parts, keywords or {}

    @staticmethod
    def batches_in_process(parts: list[Any]) -> list[list[Any]]:
        """Group the parts into tasks for a DAG that runs in this process, one task after another."""
        return _batches(parts)

    def _label(self, context: Context) -> str:
        return f"{self.task_id} ({self.part_name})"

    @property
    def part_name(self) -> str:
        first, *others = self.parts
        if isinstance(first, dict):
            first = ", ".join(f"{key} {value}" for key, value in first.items())
        return f"{first} and {len(others)} more" if others else str(first)

    def _call(self, step: Any, context: Context) -> None:
        def skip_of(run: "RunContext", part: Any) -> NothingToDo | None:
            run.collect_garbage()
            try:
                step(run, part, **self.keywords)
            except NothingToDo as skip:
                return skip
            return None

        run = _open_run(context["ti"].xcom_pull(task_ids=FIRST_TASK), context)
        skips = list(filter(None, self._for_each(skip_of, run)))
        if len(skips) == len(self.parts):
            raise skips[0]

    def _for_each(self, work: Callable[["RunContext", Any], Any], run: "RunContext") -> list[Any]:
        return [work(run, part) for part in self.parts]


class Cuts(Batch):
    """A batch whose parts are the labels of cuts."""

    @staticmethod
    def batches_in_process(parts: list[Any]) -> list[list[Any]]:
        return [parts]  # Each task would load the log again.

    def _for_each(self, work: Callable[["RunContext", Any], Any], run: "RunContext") -> list[Any]:
        from pipeline.steps.cuts import at_each_cut

        return at_each_cut(work, run, self.parts)


class Shards(Batch):
    """A batch whose parts each name a model and a shard of users."""

    @staticmethod
    def batches_in_process(parts: list[Any]) -> list[list[Any]]:
        return [list(own) for _, own in groupby(parts, itemgetter("model"))]  # Each task loads its model.


class Announce(Step):
    """Its step returns messages for the project's notifiers."""

    def _call(self, step: Any, context: Context) -> None:
        if messages := super()._call(step, context):
            notify(context, "\n".join(messages))


class Notifying(_Task):
    """A task that stands alone. Its step takes a function that sends a message to the project's notifiers."""

    operator_extra_links = ()

    def _call(self, step: Any, context: Context) -> Any:
        return step(partial(notify, context))


def mapped(task_id: str, step: str, parts: Any, kind: type[Batch] = Batch, **options: Any) -> Any:
    """Return a task for each of `parts`, the output of a `Step`.

    Where they are many, a task takes several.
    """
    task = kind.partial(task_id=task_id, step=step, map_index_template="{{ task.part_name }}", **options)
    return task.expand(parts=parts)


def _batches(parts: list[Any]) -> list[list[Any]]:
    count = min(len(parts), MAX_MAPPED_TASKS, conf.getint("core", "max_map_length"))
    return [parts[at * len(parts) // count : (at + 1) * len(parts) // count] for at in range(count)]


def _open_run(folder: str, context: Context) -> "RunContext":
    from pipeline.steps.context import RunContext

    celery = "celery" in str(conf.get("core", "executor")).lower()
    side_by_side = conf.getint(*(("celery", "worker_concurrency") if celery else ("core", "parallelism")))
    run = RunContext(folder, max(1, side_by_side))
    _link_to(context, run.plan.url)
    return run


def _trigger(context: Context) -> "Trigger":
    from pipeline.steps.context import Trigger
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
        link_to=partial(_link_to, context),
    )


def _link_to(context: Context, url: str) -> None:
    if not watching.current:
        context["ti"].xcom_push(_URL_KEY, url)
