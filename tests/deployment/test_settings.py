"""Airflow's settings under compose and under `temporec up`."""

import json
from pathlib import Path

import pytest
import yaml

from pipeline.orchestration import stack
from pipeline.orchestration.environment import airflow_environment

SERVICES = yaml.safe_load((Path(__file__).parents[2] / "docker-compose.yml").read_text())["services"]


@pytest.fixture
def local(tmp_path):
    return airflow_environment(tmp_path, stack._settings(8080))


def test_a_task_may_wait_hours_for_a_free_worker(local):
    for environment in (SERVICES["airflow-scheduler"]["environment"], local):
        assert float(environment["AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT"]) >= 12 * 3600


def test_compose_has_the_theme_that_the_browser_test_sees(local):
    compose = SERVICES["airflow-api-server"]["environment"]
    assert json.loads(compose["AIRFLOW__API__THEME"]) == json.loads(local["AIRFLOW__API__THEME"])
