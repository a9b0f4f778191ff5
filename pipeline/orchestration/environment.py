"""Airflow's settings for the instances that temporec starts. They share nothing with the user's own."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from pipeline.home import HOME_VARIABLE, home
from pipeline.tracking import QUIET_MLFLOW

BUNDLES = [{"name": "temporec", "classpath": "pipeline.orchestration.bundle.TemporecBundle", "kwargs": {}}]


def airflow_environment(airflow_home: Path, settings: Mapping[str, object]) -> dict[str, str]:
    """Return this process's environment, with `settings` ("section.key") as Airflow's only settings."""
    # Connections stay, as a user sets them for tasks, and they do not name Airflow's database.
    inherited = {
        key: value
        for key, value in os.environ.items()
        if not key.lstrip("_").startswith("AIRFLOW") or key.startswith("AIRFLOW_CONN_")
    }
    # An empty file stops Airflow from writing one that holds secrets and this folder's path.
    (airflow_home / "airflow.cfg").touch()
    ours = {
        "core.load_examples": False,
        "dag_processor.dag_bundle_config_list": json.dumps(BUNDLES),
        "logging.colored_console_log": False,
        **settings,
    }
    named = {f"AIRFLOW__{key.replace('.', '__').upper()}": str(value) for key, value in ours.items()}
    return inherited | named | QUIET_MLFLOW | {"AIRFLOW_HOME": str(airflow_home), HOME_VARIABLE: str(home())}
