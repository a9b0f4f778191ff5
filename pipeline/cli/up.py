"""The command up."""

import argparse
import json
import os
import signal
import sys
import time

from filelock import Timeout

from pipeline.cli.console import Console, console_port
from pipeline.cli.options import changes_from, settings_from
from pipeline.cli.ports import require_free
from pipeline.config.project import OVERRIDES_VARIABLE
from pipeline.config.settings import Settings
from pipeline.errors import InputError
from pipeline.home import home, home_path, local_lock
from pipeline.orchestration import stack
from pipeline.orchestration.servers import Servers
from pipeline.tracking import location


def run(args: argparse.Namespace) -> None:
    settings = settings_from(args)
    if args.airflow_port == args.mlflow_port:
        raise InputError("--airflow-port and --mlflow-port must differ.")
    require_free(args.airflow_port, "--airflow-port")
    if location.is_in_home():
        require_free(args.mlflow_port, "--mlflow-port")
    port = console_port(args)
    os.environ[OVERRIDES_VARIABLE] = json.dumps(changes_from(args))
    os.umask(0o077)
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        with (
            local_lock("up").acquire(timeout=0),
            Servers(home("logs")) as servers,
            Console(settings, port, args.airflow_port) as console,
        ):
            try:
                _serve(servers, console, args, settings)
            except KeyboardInterrupt:
                print("Stopping.", file=sys.stderr)
    except Timeout:
        raise InputError(f"`temporec up` is already running for {home_path()}. Use that one.") from None


def _serve(servers: Servers, console: Console, args: argparse.Namespace, settings: Settings) -> None:
    print(f"Starting Airflow and MLflow. Their logs: {home('logs')}", file=sys.stderr)
    mlflow = location.shown_uri()
    if location.is_in_home():
        mlflow = os.environ[location.UI_VARIABLE] = f"http://{stack.LOOPBACK}:{args.mlflow_port}"
        stack.start_mlflow(servers, args.mlflow_port)
    console.start()
    stack.start_airflow(servers, args.airflow_port)
    if location.is_in_home():
        servers.wait_for("mlflow", args.mlflow_port, "/health")
    scheduled = settings.data and settings.schedule
    print(
        f"Airflow   http://{stack.LOOPBACK}:{args.airflow_port}",
        f"          log in as admin, with the password {stack.admin_password()}",
        *console.banner(),
        f"MLflow    {mlflow}",
        f"Schedule  {f'{settings.schedule} (UTC)' if scheduled else 'none; trigger `retrain` in Airflow'}",
        "Ctrl-C stops everything.",
        sep="\n",
        flush=True,
    )
    while True:
        servers.check()
        console.watch()
        time.sleep(1)
