"""The results of served lists in the commands, the report and MLflow."""

import re
from contextlib import closing

import pandas as pd

from pipeline.data.clock import now
from pipeline.data.events import as_events
from pipeline.data.list_ids import new_list_id
from pipeline.data.parts import PartedLog
from pipeline.data.posted.store import EventStore
from pipeline.data.units import DAY
from pipeline.online.served import Served, ServedLists
from pipeline.steps import snapshots
from pipeline.store import Store
from pipeline.tracking.client import client
from pipeline.tracking.registry import Registered
from tests.faults import parent_runs


def test_results_reach_the_commands_the_report_and_mlflow(trained, home, project):
    assert "No list was served" in trained("results").ok().out
    assert trained("lists").ok().out == "list,user,time,scenario,model,experiment,version,arm,item,rank\n"

    exported = pd.read_parquet(home / "exports/default/dlda/version-1")
    trained("recommend", "--all", "--output", "mail.parquet").ok()
    mailed = pd.read_parquet(project / "mail.parquet")
    both = pd.concat([exported, mailed])
    assert set(both.groupby("list")["user"].nunique()) == {1} and set(both["list"].value_counts()) == {10}
    assert set(both["version"]) == {1} and both["time"].max() > pd.Timestamp(now() - DAY, unit="us", tz="UTC")

    time = now() - DAY
    served = Served("one", "ann", time, "<home>", "dlda", "1", "", "", ["a", "=b+1"])
    events = [
        {"item": "a", "event": "click"},
        {"item": "a", "event": "purchase", "value": 30},
        {"item": "a", "event": "refund", "value": 10},
        {"item": "m", "event": "purchase", "value": 5, "list": mailed["list"][0]},
        {"item": "s", "event": "click", "list": "search-1"},
        {"item": "e", "event": "click", "list": new_list_id(time - 100 * DAY)},
    ]
    with closing(ServedLists("default")) as lists, closing(EventStore("default")) as store:
        lists.append([served, served._replace(list="two", user="bob", time=time + 1)])
        store.append(as_events([{"user": "ann", "timestamp": time + 9, **event} for event in events]))

    trained("results", "--output", "results.csv").ok()
    assert (project / "results.csv").read_text().splitlines() == [
        "scenario,model,version,lists,clicks,conversions,revenue,refunds",
        "<home>,dlda,1,2,2,1,20.0,10.0",
        "export,dlda,1,,1,1,5.0,0.0",
        ",,,,1,0,0.0,0.0",
    ]
    assert "(the site's own lists)" in trained("results").ok().out
    assert trained("results", "--events").table()["value"].sum() == 25
    assert trained("lists").table()["item"].tolist() == ["a", "'=b+1"] * 2
    trained("lists", "--since", str(time + 1), "--output", "lists.parquet").ok()
    assert pd.read_parquet(project / "lists.parquet")[["user", "rank"]].to_numpy().tolist() == [
        ["bob", 1],
        ["bob", 2],
    ]
    assert trained("lists", "--since", "soon").code == 2

    with closing(ServedLists("default")) as lists:
        lists.append([served._replace(list="expired", time=time - 100 * DAY)])
    trained("run", "--data", "newer.csv").ok()
    assert set(trained("lists").table()["list"]) == {"one", "two"}
    report = re.sub(' data-label="[^"]*"', "", max(home.glob("reports/default/*report.html")).read_text())
    assert "<td>&lt;home&gt;</td><td>dlda</td><td>1</td><td>2</td><td>2</td><td>1.0000</td>" in report
    metrics = parent_runs()[-1].data.metrics
    assert (metrics["served/dlda/1/revenue"], metrics["served/dlda/1/_home_/clicks"]) == (25, 2)
    own = client().get_run(Registered("default", "dlda").find("1").run_id).data.metrics
    assert (own["served/conversions"], own["served/export/revenue"]) == (2, 5)


def test_a_click_that_only_a_runs_file_has_is_credited(trained):
    served = Served(new_list_id(now()), "ann", now() - DAY, "home", "dlda", "1", "", "", ["a"])
    with closing(ServedLists("default")) as lists:
        lists.append([served])
    click = {"user": "ann", "item": "a", "timestamp": served.time + 1, "list": served.list}
    snapshot = snapshots.NewSnapshot("default", PartedLog.of(as_events([click]))).publish()
    record = snapshots.accepted("default").model_copy(update={"snapshot": snapshot})
    Store().write(snapshots.accepted_key("default"), record)
    assert trained("results", "--events").table()["list"].tolist() == [served.list]
