"""Compares temporec with its peers.

Usage: python -m benchmarks.peers SOURCE [accuracy|leave_one_out|ratings|lda|temporalmf|sasrec]...
"""

import importlib
import sys

import pandas as pd

from pipeline import read_log

PARTS, OPTIONAL = ("accuracy", "leave_one_out", "ratings", "lda", "temporalmf"), ("sasrec",)
TIMED, REPEATS = ("lda", "temporalmf"), 3


def main(source=None, *parts):
    if source is None or set(parts) - {*PARTS, *OPTIONAL}:
        sys.exit(__doc__)
    log = read_log(source)
    for part in parts or PARTS:
        compare = importlib.import_module(f"benchmarks.{part}").compare
        table = pd.DataFrame(compare(log, REPEATS) if part in TIMED else compare(log))
        text = table.to_string(index=False, float_format="{:.4f}".format)
        print(f"{part}:\n{text if len(table) else 'The log has nothing to measure this on.'}\n", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
