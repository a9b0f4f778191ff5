"""The installed command as a process of its own, for tests that signal it or run it twice at once."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from tests.commanding import QUICK_TOML, ratings
from tests.deployment.airflow_api import AirflowApi
from tests.faults import wait_until
from tests.services import free_ports

TEMPOREC = Path(sys.executable).with_name("temporec")


def lay_out(folder, settings=""):
    (folder / "temporec.toml").write_text(settings + QUICK_TOML)
    ratings(0.9).to_csv(folder / "log.csv", index=False)
    ratings().to_csv(folder / "newer.csv", index=False)


@contextmanager
def started(folder, *arguments, command=TEMPOREC, **variables):
    """Standard error is merged into standard output."""
    with subprocess.Popen(
        [command, *map(str, arguments)],
        cwd=folder,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, words):
    seen = ""
    while words not in seen:
        line = process.stdout.readline()
        assert line, f"it ended before saying {words!r}:\n{seen}"
        seen += line
    return seen


def finish(process):
    output = process.stdout.read()
    assert process.wait() == 0, output
    return output


@contextmanager
def up(folder, stop=signal.SIGINT, **options):
    """`temporec up`, which must listen on loopback alone and leave no process behind."""
    airflow_port, mlflow_port, console_port = ports = free_ports(3)
    flags = "--airflow-port", airflow_port, "--mlflow-port", mlflow_port, "--console-port", console_port
    with started(folder, "up", *flags, **options) as process:
        banner = read_until(process, "Ctrl-C")
        api = AirflowApi(airflow_port, banner.partition("password ")[2].split()[0])
        api.mlflow_url = f"http://127.0.0.1:{mlflow_port}"
        api.console_url = f"http://127.0.0.1:{console_port}/console"
        assert api.url in banner and api.mlflow_url in banner and api.console_url in banner
        yield api
        family = psutil.Process(process.pid).children(recursive=True)
        pids = {each.pid for each in family}
        listening = {
            tuple(c.laddr) for c in psutil.net_connections() if c.pid in pids and c.status == "LISTEN"
        }
        assert listening == {("127.0.0.1", port) for port in ports}
        process.send_signal(stop)
        assert process.wait(60) == (0 if stop == signal.SIGINT else -stop)
        wait_until(lambda: not any(map(is_alive, family)), 0 if stop == signal.SIGINT else 40)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def served(folder, **variables):
    """`temporec serve`, as a function that returns the version that answers."""
    from pipeline.orchestration.servers import answers

    (port,) = free_ports(1)
    with started(folder, "serve", "--port", port, **variables):
        wait_until(lambda: answers(port, "/health"), 120)
        url = f"http://127.0.0.1:{port}/recommend?user=7"
        yield lambda: httpx.get(url, timeout=30).raise_for_status().json()["version"]


def kill_tree(pid):
    root = psutil.Process(pid)
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            process.kill()
