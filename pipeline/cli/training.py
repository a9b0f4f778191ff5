"""The commands run and tune."""

import argparse
import os
from typing import Any

from pipeline.cli.options import changes_from, keep_demo_local
from pipeline.config.project import SECRET_PREFIX, Layer, resolve, with_secrets
from pipeline.config.settings import DEMO, SOURCES
from pipeline.data.secrets import redact
from pipeline.orchestration.in_process import run_dag
from pipeline.steps import progress
from pipeline.steps.layers import layers


def run(args: argparse.Namespace) -> None:
    execute("retrain", changes_from(args))
    print(f"\n{progress.conclusion}")


def tune(args: argparse.Namespace) -> None:
    execute("tune", changes_from(args))
    print(f"\n{progress.conclusion}")


def execute(dag_id: str, changes: Layer) -> dict[str, Any]:
    """Run a DAG here and now, and return its tasks' results."""
    if resolve(*layers(changes)).data == DEMO:
        keep_demo_local()
    return run_dag(dag_id, changes | _hidden_sources(changes))


def _hidden_sources(changes: Layer) -> Layer:
    """Move each source with a password into the environment, and return references to them.

    Airflow stores and logs a trigger's settings.
    """
    hidden = {}
    for key in SOURCES:
        source = changes.get(key)
        if source and redact(source) != source:
            variable = f"{SECRET_PREFIX}{key.upper()}_OF_THIS_RUN"
            os.environ[variable] = with_secrets(source)
            hidden[key] = f"${{{variable}}}"
    return hidden
