"""Time and peak memory of reading and validating a log, at one and at ten million rows.

    python -m benchmarks.reading [--form csv|iso|parquet] [--rows 1000000 10000000]

Each size runs in a new process and is checked against a previous snapshot, as on every run but the first.
The ratio that is held to its limit leaves out imports, which would flatter it.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.config.reading import DataSettings
from pipeline.data.reading import read_source
from pipeline.data.validation import validate
from pipeline.data.writing import write_table
from pipeline.steps.snapshots import NewSnapshot, open_snapshot

MAX_PEAK_GB, MAX_GROWTH = 3.0, 1.2
NAME = "benchmark"


def prepare(path: Path, rows: int, form: str) -> None:
    """A shuffled log with long-tailed activity, and a snapshot of its first nine tenths."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "user": (rng.random(rows) ** 2 * (rows // 50)).astype(int),
            "item": (rng.random(rows) ** 3 * (rows // 200)).astype(int),
            "rating": rng.integers(1, 11, rows) / 2,
            "timestamp": rng.integers(1_400_000_000, 1_700_000_000, rows),
        }
    )
    earlier = read_source(frame[frame["timestamp"] < frame["timestamp"].quantile(0.9)], DataSettings())
    path.with_name("previous.txt").write_text(NewSnapshot(NAME, earlier.parts).publish())
    if form != "csv":
        frame["timestamp"] = pd.to_datetime(frame["timestamp"], unit="s", utc=True)
    write_table([frame], path)


def measure(path: Path) -> dict[str, float]:
    import great_expectations  # noqa: F401

    settings, started, cpu_started = DataSettings(), time.perf_counter(), time.process_time()
    reading = read_source(path, settings)
    read = time.perf_counter() - started
    previous = open_snapshot(NAME, path.with_name("previous.txt").read_text())
    validation = validate(reading.facts, reading.parts, settings, previous)
    assert validation.passed, validation.message
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "read_s": read,
        "total_s": time.perf_counter() - started,
        "cpu_s": time.process_time() - cpu_started,
        "cpu_with_imports_s": time.process_time(),
        "peak_gb": peak / 1e9,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--form", choices=["csv", "iso", "parquet"], default="csv")
    parser.add_argument("--rows", type=int, nargs=2, default=[1_000_000, 10_000_000])
    parser.add_argument("--step", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.step:
        step, path, rows = args.step
        print(
            json.dumps(
                prepare(Path(path), int(rows), args.form) if step == "prepare" else measure(Path(path))
            )
        )
        return 0

    results = {}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TEMPOREC_HOME"] = os.environ["TEMPOREC_STORE"] = str(Path(folder, "home"))
        path = Path(folder, "log.parquet" if args.form == "parquet" else "log.csv")
        for rows in args.rows:
            # Preparing has its own process too: a child inherits its parent's peak memory.
            for step in ("prepare", "measure"):
                command = [sys.executable, __file__, "--form", args.form, "--step", step, path, str(rows)]
                results[rows] = json.loads(subprocess.check_output(command))
    print(pd.DataFrame(results).T.rename_axis("rows").round(2).to_string())
    small, large = (results[rows] for rows in args.rows)
    ratio, allowed = large["cpu_s"] / small["cpu_s"], MAX_GROWTH * args.rows[1] / args.rows[0]
    print(f"CPU time ratio: {ratio:.1f} (at most {allowed:g})")
    print(f"Peak memory: {large['peak_gb']:.2f} GB (at most {MAX_PEAK_GB:g})")
    return int(ratio > allowed or large["peak_gb"] > MAX_PEAK_GB)


if __name__ == "__main__":
    sys.exit(main())
