"""The server that `temporec up` runs for the console. Airflow and MLflow go on if it fails."""

import argparse
import os
import sys
from contextlib import suppress
from typing import Self

from pipeline.cli.ports import free_port, require_free
from pipeline.config.settings import Settings
from pipeline.errors import InputError, RunError
from pipeline.home import home
from pipeline.orchestration.servers import Servers, module
from pipeline.orchestration.stack import LOOPBACK, admin_password
from pipeline.serving.environment import AIRFLOW_VARIABLE
from pipeline.store import Store

# Not the port of `temporec serve`, which may be started beside it.
_USUAL_PORT = 8090
_LABEL = "console"


def console_port(args: argparse.Namespace) -> int | None:
    """Return the port for the console, or None if it is not wanted."""
    if args.no_console:
        return None
    port: int = args.console_port or _USUAL_PORT
    try:
        if port in (args.airflow_port, args.mlflow_port):
            raise InputError("--console-port must differ from --airflow-port and --mlflow-port.")
        require_free(port, "--console-port")
    except InputError:
        if args.console_port:
            raise
        return free_port()
    return port


class Console:
    def __init__(self, settings: Settings, port: int | None, airflow_port: int) -> None:
        self._settings, self._port, self._airflow_port = settings, port, airflow_port
        self._servers = Servers(home("logs"))
        self._name = ""  # the one that it serves, or empty while it does not run
        self._is_settled = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._stop()

    def start(self) -> None:
        if self._port is None:
            return
        name = self._chosen_name()
        airflow = f"http://{LOOPBACK}:{self._airflow_port}"
        environment = os.environ | {"TEMPOREC_CONSOLE_PASSWORD": admin_password(), AIRFLOW_VARIABLE: airflow}
        command = module("pipeline.cli.main", "serve", "--console-only", "--name", name, "--port", self._port)
        self._servers.start(_LABEL, command, environment)
        self._name = name

    def banner(self) -> list[str]:
        """Wait until it answers, and return the line that says where it is."""
        if self._port is None:
            return []
        try:
            self._servers.wait_for(_LABEL, self._port, "/console/style.css")
        except RunError as error:
            self._stop()
            return [f"Console   none: {error}"]
        return [f"Console   http://{LOOPBACK}:{self._port}/console, with the same login"]

    def watch(self) -> None:
        """Say if it has stopped. In a new home, turn to the name of the first run."""
        try:
            self._servers.check()
        except RunError as error:
            print(f"The {error}", file=sys.stderr)
            self._stop()
        if self._name and not self._is_settled and self._chosen_name() != self._name:
            self._stop()
            self.start()

    def _chosen_name(self) -> str:
        """Return the settings' name, unless that is only the default and just other names have been run."""
        own, names = self._settings.name, []
        with suppress(Exception):  # The store may be down, and the next look is soon.
            names = [own] if "name" in self._settings.model_fields_set else Store().list("snapshots")
        self._is_settled = bool(names)
        return own if own in names else next(iter(names), own)

    def _stop(self) -> None:
        if self._name:
            self._servers.stop(_LABEL)
        self._name = ""
