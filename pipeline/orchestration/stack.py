"""Airflow and MLflow on this machine's loopback. `airflow standalone` would listen on every address."""

import base64
import json
import os
import secrets
import subprocess
from collections.abc import Callable
from pathlib import Path

from pipeline.errors import RunError
from pipeline.home import home, write_private
from pipeline.orchestration.environment import airflow_environment
from pipeline.orchestration.servers import Servers, module
from pipeline.tracking import location

LOOPBACK = "127.0.0.1"
# How long a task may stay silent before another try begins. Airflow's own default is five minutes.
HEARTBEAT_TIMEOUT_SECONDS = 40
# How long a task may wait behind others. After its own ten minutes, three times over, Airflow fails it.
QUEUED_TIMEOUT_SECONDS = 24 * 3600
# Airflow puts a refusal at the top of the trigger form, a long way above the button.
_REFUSAL = "[role=dialog]:has([data-testid=trigger-dag-submit]) .chakra-alert__root"
# No task here defers, so no triggerer runs. Airflow's home page would show its absence in red.
_TRIGGERER = (
    "div:has(> .chakra-heading) + .chakra-stack > [data-testid=state-badge]:nth-child(3):nth-last-child(2)"
)
THEME = {
    "globalCss": {
        _REFUSAL: {"position": "sticky !important", "top": "0", "zIndex": "10"},
        _TRIGGERER: {"display": "none !important"},
    }
}


def admin_password() -> str:
    return _kept(passwords_path(), lambda: {"admin": secrets.token_urlsafe(15)})["admin"]


def passwords_path() -> Path:
    return home() / "passwords.json"


def start_mlflow(servers: Servers, port: int) -> None:
    from pipeline.tracking.client import client

    client()  # Makes the store, which two processes must not do at once.
    command = module("mlflow", "server", "--host", LOOPBACK, "--port", port, "--workers", 1)
    command += ["--backend-store-uri", location.home_uri(), "--no-serve-artifacts"]
    command += ["--default-artifact-root", location.artifact_root()]
    # The job runner would add nine processes and 2 GB.
    servers.start("mlflow", command, os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}, home())


def start_airflow(servers: Servers, port: int) -> None:
    environment = airflow_environment(home("airflow"), _settings(port))
    with servers.log_of("airflow-migrate").open("ab") as log:
        for step in (("db", "migrate"), ("dags", "reserialize")):
            if subprocess.run(module("airflow", *step), env=environment, stdout=log, stderr=log).returncode:
                raise RunError(f"`airflow {' '.join(step)}` failed. Its log: {log.name}")
    plugins = {"AIRFLOW__CORE__PLUGINS_FOLDER": str(Path(__file__).with_name("plugins"))}
    servers.start("airflow-api-server", module("airflow", "api-server"), environment | plugins)
    servers.start("airflow-dag-processor", module("airflow", "dag-processor"), environment)
    # A task would fail before this answers, and the first request to the tasks' API takes seconds.
    servers.wait_for("airflow-api-server", port, "/execution/health")
    servers.start(
        "airflow-scheduler",
        module("pipeline.orchestration.preloaded", "scheduler", "--skip-serve-logs"),
        environment,
    )
    servers.wait_for("airflow-scheduler", port, "/api/v2/monitor/health", _is_healthy)


def _is_healthy(report: bytes) -> bool:
    return all(json.loads(report)[part]["status"] == "healthy" for part in ("scheduler", "dag_processor"))


def _settings(port: int) -> dict[str, object]:
    admin_password()
    keys = _kept(home("airflow") / "secrets.json", _new_keys)
    return {
        "api.host": LOOPBACK,
        "api.port": port,
        "api.base_url": f"http://{LOOPBACK}:{port}",
        "api.default_wrap": True,  # or a failure's cause runs off the log's edge
        "api.secret_key": keys["api"],
        "api.theme": json.dumps(THEME),
        "api_auth.jwt_secret": keys["jwt"],
        "core.fernet_key": keys["fernet"],
        "core.parallelism": 2,
        # The audit log keeps even a trigger that the form refused for its password.
        "core.sensitive_var_conn_names": "conf",
        "core.simple_auth_manager_users": "admin:admin",
        "core.simple_auth_manager_passwords_file": passwords_path(),
        "dag_processor.parsing_processes": 1,
        # SQLite waits only five seconds for another writer, which is short while fits use every core.
        "database.sql_alchemy_conn": f"sqlite:///{home('airflow') / 'airflow.db'}?timeout=30",
        "logging.file_task_handler_new_folder_permissions": "0o700",
        "logging.file_task_handler_new_file_permissions": "0o600",
        "scheduler.task_instance_heartbeat_timeout": HEARTBEAT_TIMEOUT_SECONDS,
        "scheduler.task_queued_timeout": QUEUED_TIMEOUT_SECONDS,
        # A worker often misses a task's exit, and then idles until the next heartbeat is due.
        "workers.min_heartbeat_interval": 1,
        "workers.max_failed_heartbeats": 15,  # as patient as Airflow's three, five seconds apart
    }


def _new_keys() -> dict[str, str]:
    fernet = base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()
    return {"api": secrets.token_hex(32), "jwt": secrets.token_hex(32), "fernet": fernet}


def _kept(path: Path, make: Callable[[], dict[str, str]]) -> dict[str, str]:
    if not path.exists():
        write_private(path, json.dumps(make()))
    path.chmod(0o600)
    kept: dict[str, str] = json.loads(path.read_text())
    return kept
