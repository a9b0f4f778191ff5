"""Runs on a log whose newest events are broken, and would keep the last backtest."""

import numpy as np
import pandas as pd

from pipeline.data.generator import generate
from pipeline.tracking.registry import Registered
from tests.faults import parent_runs

LOG = generate(users=3000, items=1000, events=50_000, seed=5).log.to_frame().drop(columns="rating")
OLD, NIGHT = LOG[:47_700], LOG[47_700:]


def test_garbled_events_stop_the_run_and_a_sale_does_not(temporec, project):
    def run(*nights):
        pd.concat([OLD, *nights]).to_csv(project / "log.csv", index=False)
        return temporec("run", "--data", "log.csv", "--set", "reuse_backtest=0.5")

    run().ok()
    result = run(NIGHT.assign(user=NIGHT["item"], item=NIGHT["user"]))
    assert result.code == 2 and "swapped or shifted" in result.err

    # Every id is known, so only the champion can tell that the items were renumbered.
    items = OLD["item"].unique()
    other = dict(zip(items, np.random.default_rng(0).permutation(items), strict=True))
    for _ in range(2):  # A refused log does not become the one to compare with.
        result = run(NIGHT.assign(item=NIGHT["item"].replace(other)))
        assert result.code == 2 and "That is close to chance" in result.err
    assert len(Registered("default", "dlda").versions()) == 1

    rare = OLD["item"].value_counts().index[-4:]
    result = run(NIGHT, *(NIGHT.assign(item=item) for item in rare)).ok()
    assert "has grown" in result.out and Registered("default", "dlda").champion_number() == 2
    assert parent_runs()[-1].data.metrics["champion_lead_kept"] > 0.5
