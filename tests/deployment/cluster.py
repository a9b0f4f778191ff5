"""The compose file's own services, commands and settings, run as processes on loopback."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import psycopg
import pytest

from pipeline.orchestration.servers import Servers
from tests.deployment.airflow_api import AirflowApi
from tests.faults import wait_until
from tests.services import free_ports, program

ROOT = Path(__file__).parents[2]


def compose_services(folder):
    for name in ("docker-compose.yml", "Makefile"):
        shutil.copy(ROOT / name, folder)
    config = [program("docker-compose"), "config", "--format", "json"]
    assert b"make secrets" in subprocess.run(config, cwd=folder, capture_output=True, check=False).stderr
    subprocess.run(["make", "--silent", "secrets"], cwd=folder, check=True)
    assert (folder / ".env").stat().st_mode & 0o077 == 0
    return json.loads(subprocess.run(config, cwd=folder, capture_output=True, check=True).stdout)["services"]


@contextmanager
def running(root, compose, postgres_url, redis_url, lay_out):
    """With no worker yet. An S3 server must be up, and `lay_out` fills each service's project folder."""
    with psycopg.connect(postgres_url, autocommit=True) as database:
        for name in ("airflow", "mlflow"):
            database.execute(f"CREATE DATABASE {name}")
    ports = dict(zip(("5000", "8080", "8000"), free_ports(3), strict=True))
    here = {
        r"//\S+@postgres:5432": re.search(r"//.+:\d+", postgres_url)[0],
        r"redis://\S+": redis_url,
        r"0\.0\.0\.0|(mlflow|airflow-api-server)(?=:\d)": "127.0.0.1",
        r"(?<=[: ])(5000|8080|8000)\b": lambda match: str(ports[match[0]]),
        "/var/log/airflow": str(root / "task-logs"),
        r"\$\$": "$",
    }

    def process_of(service, label):
        """Its command, environment and working folder, none of which another service can see."""
        folder = root / label
        (folder / "state").mkdir(parents=True, exist_ok=True)
        lay_out(folder)

        def local(text):
            for pattern, replacement in {**here, "/var/lib/temporec": str(folder / "state")}.items():
                text = re.sub(pattern, replacement, text)
            return text

        environment = {key: local(value) for key, value in compose[service]["environment"].items()}
        environment |= {key: value for key, value in os.environ.items() if key.startswith("AWS_")}
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        command = compose[service]["command"]
        return ["sh", "-c", "exec " + local(shlex.join(command))], os.environ | environment, folder

    def start_workers(*labels, cores=None):
        for label in labels:
            command, environment, folder = process_of("worker", label)
            command[-1] += f" --celery-hostname {label}@localhost"
            # Airflow notes a task's host by calling this, and the workers' folders differ.
            environment["AIRFLOW__CORE__HOSTNAME_CALLABLE"] = "os.getcwd"
            servers.start(label, command, environment, folder)
            if cores:
                os.sched_setaffinity(servers.pid_of(label), cores)
        wait_until(lambda: all("ready." in servers.log_of(label).read_text() for label in labels), 180, 1)

    with Servers(root) as servers, pytest.MonkeyPatch.context() as patch:
        command, environment, folder = process_of("init", "init")
        subprocess.run(command, env=environment, cwd=folder, check=True)
        for service in ("mlflow", "airflow-api-server", "airflow-dag-processor"):
            servers.start(service, *process_of(service, service))
        servers.wait_for("mlflow", ports["5000"], "/health")
        servers.wait_for("airflow-api-server", ports["8080"], "/execution/health")
        for service in ("airflow-scheduler", "serve"):
            servers.start(service, *process_of(service, service))
        for key in ("MLFLOW_TRACKING_URI", "TEMPOREC_STORE"):
            patch.setenv(key, environment[key])
        token = {"authorization": f"Bearer {compose['serve']['environment']['TEMPOREC_TOKEN']}"}
        yield SimpleNamespace(
            api=AirflowApi(ports["8080"], compose["airflow-api-server"]["environment"]["ADMIN_PASSWORD"]),
            ask=lambda: httpx.get(
                f"http://127.0.0.1:{ports['8000']}/recommend?user=7", headers=token, timeout=30
            ),
            post=lambda events: httpx.post(
                f"http://127.0.0.1:{ports['8000']}/events", json={"events": events}, headers=token, timeout=30
            ),
            servers=servers,
            start_workers=start_workers,
        )
