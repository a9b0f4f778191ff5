"""CPU time, peak memory and bytes written for snapshotting and validating a log on two nights in a row.

    python -m benchmarks.snapshots [--events 20000000 100000000] [--users 2000000] [--items 1000000]

The second night's log has one more part. Parts are generated when they are loaded, and that time is left out.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd

from pipeline.config.reading import DataSettings
from pipeline.data.facts import ReadingFacts
from pipeline.data.log import DAY, Coded, EventLog, Vocabulary
from pipeline.data.parts import PART_EVENTS, Part, PartedLog
from pipeline.data.validation import validate
from pipeline.steps.snapshots import NewSnapshot, open_snapshot, snapshot_folder
from pipeline.store import Store

NAME, FIRST_DAY = "benchmark", 18_000


class Days:
    """Generates a part for each day, with long-tailed activity."""

    def __init__(self, users: int, items: int) -> None:
        self.users, self.items, self.cpu_seconds = users, items, 0.0

    def log(self, days: int) -> PartedLog:
        numbers = range(FIRST_DAY, FIRST_DAY + days)
        return PartedLog(
            [Part(PART_EVENTS, n * DAY, (n + 1) * DAY - 1, partial(self._day, n)) for n in numbers]
        )

    def _day(self, number: int) -> EventLog:
        started, random = time.process_time(), np.random.default_rng(number)

        def ids(prefix: str, count: int, skew: int) -> Coded:
            used, codes = np.unique(
                (random.random(PART_EVENTS) ** skew * count).astype(int), return_inverse=True
            )
            return Coded(Vocabulary(f"{prefix}{each:08}" for each in used.tolist()), codes.astype(np.int32))

        times = number * DAY + np.linspace(0, DAY - 1, PART_EVENTS).astype(np.int64)
        log = EventLog.of(ids("u", self.users, 2), ids("item-", self.items, 3), times, {})
        self.cpu_seconds += time.process_time() - started
        return log


def night(days: Days, count: int, previous: str | None) -> tuple[str, dict[str, float]]:
    """Store and validate a log of `count` days, and return its snapshot and what that cost."""
    import great_expectations  # noqa: F401

    store, folder = Store(), snapshot_folder(NAME)
    size, started = store.size(folder) if previous else 0, time.process_time()
    snapshot = NewSnapshot(NAME, days.log(count)).publish()
    stored = time.process_time()
    earlier = open_snapshot(NAME, previous) if previous else None
    validation = validate(ReadingFacts(), open_snapshot(NAME, snapshot), DataSettings(), earlier)
    assert validation.passed, validation.message
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return snapshot, {
        "snapshot_cpu_s": stored - started - days.cpu_seconds,
        "validate_cpu_s": time.process_time() - stored,
        "written_mb": (store.size(folder) - size) / 1e6,
        "peak_gb": peak / 1e9,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[20_000_000, 100_000_000])
    parser.add_argument("--users", type=int, default=2_000_000)
    parser.add_argument("--items", type=int, default=1_000_000)
    args = parser.parse_args()
    results = {}
    for events in args.events:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TEMPOREC_HOME"] = os.environ["TEMPOREC_STORE"] = folder
            snapshot = None
            for number in (1, 2):
                days, count = Days(args.users, args.items), events // PART_EVENTS + number - 1
                with ProcessPoolExecutor(1, get_context("spawn")) as process:  # Each has its own peak.
                    snapshot, results[events, number] = process.submit(night, days, count, snapshot).result()
    print(pd.DataFrame(results).T.rename_axis(["events", "night"]).round(2).to_string())


if __name__ == "__main__":
    main()
