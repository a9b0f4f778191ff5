"""temporec beside its peers: python -m benchmarks.peers SOURCE [accuracy|lda|temporalmf]..."""

import importlib
import sys

import pandas as pd

from pipeline import read_log

PARTS = ("accuracy", "lda", "temporalmf")
REPEATS = 3


def main(source, *parts):
    log = read_log(source)
    for part in parts or PARTS:
        compare = importlib.import_module(f"benchmarks.{part}").compare
        rows = compare(log) if part == "accuracy" else compare(log, REPEATS)
        print(pd.DataFrame(rows).to_string(index=False, float_format="{:.4f}".format), end="\n\n", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
