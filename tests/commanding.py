"""Runs the real command in one long-lived process, so that Airflow and MLflow are imported once."""

import io
import json
import multiprocessing
import os
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import pandas as pd

from pipeline.data.generator import generate

QUICK = {
    "dlda.topics": 8,
    "dlda.sweeps": 20,
    "dlda.chains": 1,
    "dlda.ranker.windows": 1,
    "dlda.ranker.hidden_units": 0,
    "temporalmf.ranker.windows": 0,
    "temporalmf.factors": 4,
    "temporalmf.sweeps": 20,
    "evaluation.cuts": 1,
    "evaluation.window": 0.2,
    "threads": 1,
}
QUICK_TOML = "".join(f"{key} = {value}\n" for key, value in QUICK.items())


def ratings(share=1.0):
    """The first `share` of one planted log."""
    frame = generate(300, 200, 9000, seed=1).log.to_frame()
    return frame.head(round(share * len(frame)))


@dataclass
class Result:
    code: int
    out: str
    err: str

    def ok(self):
        assert self.code == 0, self.err
        return self

    def table(self):
        return pd.read_csv(io.StringIO(self.ok().out), dtype={"user": str, "item": str, "similar": str})

    def json(self):
        return json.loads(self.ok().out)


class WarmCommands(ProcessPoolExecutor):
    def __init__(self):
        super().__init__(1, multiprocessing.get_context("spawn"))

    def run(self, folder, arguments, environment=()):
        variables = {**os.environ, **dict(environment)}
        return self.submit(_run, folder, [str(argument) for argument in arguments], variables).result()


def _run(folder, arguments, variables):
    from pipeline.cli.main import main

    airflow = {
        key: value for key, value in os.environ.items() if key.startswith(("AIRFLOW_HOME", "AIRFLOW__"))
    }
    os.environ.clear()
    os.environ.update(variables | airflow)
    os.chdir(folder)
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        os.dup2(out.fileno(), 1)
        os.dup2(err.fileno(), 2)
        try:
            code = main(arguments)
        except SystemExit as refusal:
            code = refusal.code
        except Exception:
            traceback.print_exc()
            code = 1
        sys.stdout.flush()
        sys.stderr.flush()
        out.seek(0)
        err.seek(0)
        return Result(code, out.read(), err.read())
