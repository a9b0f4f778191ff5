"""Runs the real command in a scratch home, and measures it."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

TEMPOREC = str(Path(sys.executable).with_name("temporec"))


@contextmanager
def scratch_home():
    """A working folder with a home in it, which this process and its children use."""
    with tempfile.TemporaryDirectory() as folder:
        for variable in ("MLFLOW_TRACKING_URI", "TEMPOREC_STORE", "TEMPOREC_EVENT_STORE", "TEMPOREC_CONFIG"):
            os.environ.pop(variable, None)
        os.environ["TEMPOREC_HOME"] = f"{folder}/home"
        yield Path(folder)


def measured(folder, *arguments):
    """The command's seconds, and its peak memory in GB."""
    started = time.perf_counter()
    process = subprocess.Popen([TEMPOREC, *map(str, arguments)], cwd=folder, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"temporec {arguments[0]} failed.")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def generated(path, users, items, events):
    """Written by another process, as a child's peak memory starts from its parent's."""
    code = (
        "from pipeline.data.generator import generate;"
        f"generate({users}, {items}, {events}).log.to_frame().to_parquet({str(path)!r})"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    return path
