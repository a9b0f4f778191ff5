"""An installation of temporec in a scratch folder, whose commands are run and measured."""

import json
import os
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pandas as pd

PROBE = Path(__file__).with_name("probe.py")
# Linux counts a parent's memory into its child's peak, so a small process starts each command.
_MEASURE = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
print(os.waitstatus_to_exitcode(status), time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak)
"""


class Row(NamedTuple):
    work: str
    value: float
    unit: str  # More is better only where it ends in /s.


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float

    def rows(self, work):
        return [Row(work, *pair) for pair in zip(self, ("s", "CPU s", "GB"), strict=True)]


@dataclass(frozen=True)
class Installation:
    programs: Path  # the `bin` of its virtual environment
    folder: Path  # holds its home, and is the working folder
    log: Path
    settings: tuple[str, ...] = ()  # for every run

    @cached_property
    def environment(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        others = ("TEMPOREC_", "MLFLOW_TRACKING_", "PYTHONDONTWRITEBYTECODE", "PYTHONPATH")
        return {key: value for key, value in os.environ.items() if not key.startswith(others)} | {
            "TEMPOREC_HOME": str(self.folder / "home"),
            "PATH": f"{self.programs}{os.pathsep}{os.environ['PATH']}",
            "MLFLOW_DISABLE_TELEMETRY": "true",
        }

    @property
    def with_mlflow(self):
        return self.environment | {"MLFLOW_TRACKING_URI": f"sqlite:///{self.folder}/home/mlflow.db"}

    @property
    def conf(self):
        """For a trigger."""
        return {"data": str(self.log)} | {k: _typed(v) for k, v in (s.split("=", 1) for s in self.settings)}

    def command(self, *arguments):
        return [str(self.programs / "temporec"), *map(str, arguments)]

    def output(self, command, environment=None):
        environment = environment or self.environment
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
        return done

    def measured(self, *arguments):
        done = self.output([sys.executable, "-c", _MEASURE, *self.command(*arguments)])
        code, *cost = map(float, done.stdout.split())
        if code:
            sys.exit(f"{' '.join(self.command(*arguments))} failed:\n{done.stderr}")
        return Cost(*cost)

    def has(self, command, option=""):
        usage = subprocess.run(self.command(command, "--help"), capture_output=True, text=True)
        return not usage.returncode and option in usage.stdout

    def probed(self, function, *arguments):
        """The rows of a function of probe.py, run by this installation's Python."""
        command = [str(self.programs / "python"), "-P", str(PROBE), function, *map(str, arguments)]
        return [Row(*row) for row in json.loads(self.output(command, self.with_mlflow).stdout)]

    def train(self):
        """A run in an empty home. Both models become champions, whatever the gate says."""
        cost = self.measured("run", "--data", self.log, *(f"--set={each}" for each in self.settings))
        for model in {
            row["model"] for row in json.loads(self.output(self.command("models", "--json")).stdout)
        }:
            self.measured("promote", model, "latest")
        return cost

    def trained(self):
        if not (self.folder / "home" / "mlflow.db").exists():
            self.train()
        return self

    @cached_property
    def events(self):
        """The log as it is read."""
        if not (self.folder / "clean.parquet").exists():
            self.measured("inspect", self.log, "--output", "clean.parquet")
        events = pd.read_parquet(self.folder / "clean.parquet")
        return events[events["user"] != ""]

    def live_events(self, count):
        """The log's last events again, each a second after the one before, by users in random order."""
        rows = self.events.tail(count).sample(count, replace=len(self.events) < count, random_state=0)
        first = max(int(self.events["timestamp"].max().timestamp()) + 1, 10**9)
        rows = rows.filter(["user", "item", "rating"]).assign(timestamp=range(first, first + count))
        return rows.dropna(axis=1)


def _typed(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


def generated(folder, users, items, events, rated=True):
    """A log of over ten million events is a folder of several, with the same items and other users."""
    from pipeline.data.generator import generate

    path = folder / f"{users}-{items}-{events}{'' if rated else '-unrated'}.parquet"
    if not path.exists():
        count = -(-events // 10**7)
        if count > 1:
            path.mkdir()
        for number in range(count):
            log = generate(users // count, items, events // count, seed=11 + number).log
            frame = (log if rated else replace(log, rating=None)).to_frame()
            if count > 1:
                frame.assign(user=f"{number}-" + frame["user"]).to_parquet(path / f"{number}.parquet")
            else:
                frame.to_parquet(path)
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
