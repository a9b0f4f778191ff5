"""Sends failures and refusals through the Airflow notifiers that the project file names."""

import logging
import pkgutil
from typing import Any

from airflow.sdk import Context

from pipeline.config.project import read_project


def notify(context: Context, message: str) -> None:
    """Send a message to each notifier. Templates can use {{ message }}, which is not rendered again."""
    extended: Any = {**context, "message": message}
    for arguments in map(dict, read_project().get("notify", [])):
        path = arguments.pop("class")
        try:
            pkgutil.resolve_name(path)(**arguments)(extended)
        except Exception:
            # A chat service that is down must not fail a run, or keep the next notifier silent.
            logging.getLogger(__name__).exception("The notifier %s failed.", path)


def notify_of_failure(context: Context) -> None:
    task = context["ti"]
    cause = context.get("exception") or "its worker stopped answering"
    notify(context, f"{task.dag_id} failed at {task.task_id}, and the champions keep answering: {cause}")
