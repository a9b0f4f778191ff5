"""The whole DAG at two sizes, or on an awkward log.

python -m benchmarks.scale sizes|shapes [--set KEY=VALUE]...
"""

import sys

import pandas as pd

from benchmarks.harness import generated, measured, scratch_home

USERS, ITEMS, EVENTS = 10_000, 5_000, 1_000_000


def sizes(options):
    """`temporec run` does every task in one process, so its peak memory bounds each task's."""
    for users, items, events in ((USERS, ITEMS, EVENTS), (10 * USERS, 3 * ITEMS, 10 * EVENTS)):
        with scratch_home() as folder:
            log = generated(folder / "log.parquet", users, items, events)
            seconds, gigabytes = measured(folder, "run", "--data", log, *options)
            print(f"{events:,} events: {seconds:.0f} s, {gigabytes:.2f} GB", flush=True)


def awkward(log):
    """A bot that rated everything, an item that everyone rated, and half the events on one timestamp."""
    times = log["timestamp"].sample(frac=1, random_state=0).to_numpy()
    items, users = log["item"].unique(), log["user"].unique()
    bot = pd.DataFrame({"user": "bot", "item": items, "rating": 3.0, "timestamp": times[: len(items)]})
    hit = pd.DataFrame({"user": users, "item": "hit", "rating": 4.0, "timestamp": times[: len(users)]})
    log = log.copy()
    log.loc[len(log) // 8 : 5 * len(log) // 8, "timestamp"] = log["timestamp"].iloc[3 * len(log) // 8]
    return pd.concat([log, bot, hit])


def shapes(options):
    """Many users and items, so that a step that is quadratic in either would show."""
    with scratch_home() as folder:
        plain = generated(folder / "plain.parquet", 50_000, 30_000, 500_000)
        awkward(pd.read_parquet(plain)).to_parquet(folder / "awkward.parquet")
        for shape in ("plain", "awkward"):
            seconds, gigabytes = measured(
                folder, "run", "--data", f"{shape}.parquet", "--name", shape, *options
            )
            print(f"{shape}: {seconds:.0f} s, {gigabytes:.2f} GB", flush=True)


if __name__ == "__main__":
    {"sizes": sizes, "shapes": shapes}[sys.argv[1]](sys.argv[2:])
