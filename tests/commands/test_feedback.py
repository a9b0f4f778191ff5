import numpy as np
import pandas as pd

from tests.commanding import ratings
from tests.faults import parent_runs


def orders():
    """Customers who reorder, with views, refunds, guests' baskets, and ratings only of late."""
    random, first = np.random.default_rng(0), ratings(0.5)
    later = pd.to_timedelta(random.integers(2, 200, len(first)), unit="D")
    log = pd.concat([first, first.assign(timestamp=first["timestamp"] + later)])
    log = log[log["timestamp"] <= first["timestamp"].max()].sort_values("timestamp", ignore_index=True)
    log["event"] = random.choice(["purchase", "view", "refund"], len(log), p=[0.8, 0.15, 0.05])
    log["basket"] = "b" + log["user"] + log["timestamp"].dt.strftime("%y%j")
    log["rating"] = log["rating"].where((log.index > 0.85 * len(log)) & (log.index % 2 == 0))
    return log.assign(user=log["user"].mask(log["user"].str.endswith("7")))


def test_a_run_chooses_repeats_and_says_what_events_mean(temporec, project, home):
    log = orders()
    log.to_csv(project / "orders.csv", index=False)
    result = temporec("run", "--data", "orders.csv", "--set", "target_events=bought")
    assert result.code == 2 and "Its types are 'purchase', 'refund', 'view'" in result.err

    result = temporec("run", "--data", "orders.csv", "--set", "target_events=purchase").ok()
    report = next(home.glob("reports/default/*-report.html")).read_text()
    for words in (
        "(exclude_seen=false).\n  Chosen from the log",
        "speaks against",
        "no target",
        "own most frequent",
    ):
        assert words in result.out and words in report
    assert "for own most recent items" in " ".join(result.out.split())

    customers = set(log["user"].dropna())
    assert set(temporec("recommend", "--all", "--version", "1").table()["user"]) == customers
    for export in home.glob("exports/default/*/version-1"):
        assert set(pd.read_parquet(export)["user"]) == customers
    assert result.out.split("For user ")[1].split(",")[0] in customers
    assert parent_runs()[-1].data.metrics["test_of_guests"] > 0


def test_a_name_keeps_its_setting_and_a_change_faces_the_gate(trained, project):
    orders().to_csv(project / "orders.csv", index=False)
    result = trained("run", "--data", "orders.csv", "--accept-data-change", "--set", "target_events=all").ok()
    assert "(exclude_seen=true).\n  Kept from the champion, though" in result.out

    result = trained("run", "--set", "exclude_seen=auto").ok()
    assert "(exclude_seen=false).\n  Chosen" in result.out and "D-LDA, champion's recipe" in result.out
    kept, changed = (run.data for run in parent_runs()[-2:])
    assert (kept.params["exclude_seen"], changed.params["exclude_seen"]) == ("True", "False")
    assert kept.tags["temporec.fingerprint"] != changed.tags["temporec.fingerprint"]
