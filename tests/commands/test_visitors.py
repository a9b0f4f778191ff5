"""Attributes and logins through runs, servers, the command line, MLflow, the export and an erasure."""

import time
from contextlib import ExitStack

import mlflow.pyfunc
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from pipeline.serving.app import create_app
from pipeline.serving.champions import Champions
from pipeline.steps.snapshots import last_accepted
from pipeline.tracking.registry import Registered
from tests.commanding import QUICK_TOML, ratings
from tests.posting import post, results
from tests.searching import holders

MEMBER, PHONE, LAPTOP = "member-4711", "phone-0815", "laptop-0042"
IN_FILE, POSTED, OF_EVENT = "filed-secret", "posted-secret", "event-secret"
RULE = 'rules.where = "side = coalesce(user.side, context.side, side)"\n'


@pytest.fixture
def server(mlflow_home, project, monkeypatch):
    monkeypatch.chdir(project)
    with ExitStack() as stack:

        def start():
            champions = Champions("default")
            stack.callback(champions.stop)
            champions.refresh()
            champions.start()
            return stack.enter_context(TestClient(create_app(champions), base_url="http://127.0.0.1"))

        yield start


@pytest.fixture
def holding(warm_commands, home):
    """Searches the home from another process, as closing a SQLite file here would drop the servers' locks."""
    return lambda text: warm_commands.submit(holders, home, text).result()


def items(rows):
    return pd.DataFrame(rows)["item"].tolist()


def side(item):
    return int(item[-1]) % 2


def soon(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_attributes_and_a_login_count_everywhere_until_either_id_is_forgotten(
    temporec, project, home, server, holding
):
    log = ratings(0.9)
    busiest, other = log["user"].value_counts().index[:2]
    log = log.replace({"user": {busiest: LAPTOP}})
    log.to_csv("log.csv", index=False)
    catalogue = pd.DataFrame({"item": ratings()["item"].unique()})
    catalogue.assign(side=catalogue["item"].map(side)).to_csv("items.csv", index=False)
    users = {"customer_id": [other, MEMBER], "side": [1, 0], "note": ["kept-secret", IN_FILE]}
    pd.DataFrame(users).to_csv("users.csv", index=False)
    (project / "temporec.toml").write_text(QUICK_TOML + RULE)

    early = server()
    login = {"user": MEMBER, "anonymous": LAPTOP, "note": POSTED}
    assert early.post("/users", json={"users": [login]}).json() == {"accepted": 1}
    run = temporec("run", "--data", "log.csv", "--items", "items.csv", "--user-attributes", "users.csv").ok()
    assert "Attributes of 2 users, 2 of them in the log" in run.err and "1 anonymous id" in run.err
    trained = last_accepted("default").whole().to_frame()["user"]
    assert (trained == MEMBER).sum() == (log["user"] == LAPTOP).sum() and LAPTOP not in set(trained)
    exported = pd.read_parquet(home / "exports/default/dlda/version-1")
    sides = exported["item"].map(side).groupby(exported["user"]).agg(set)
    assert (sides[MEMBER], sides[other], set().union(*sides.drop([MEMBER, other]))) == ({0}, {1}, {0, 1})
    assert holding(IN_FILE) == holding("kept-secret") == ["users/default/attributes.parquet"]

    first, second = server(), server()
    assert {side(item) for item in items(results(first, ["guest"], context={"side": 1}))} == {1}
    best, moment = items(results(first, [MEMBER]))[0], int(log["timestamp"].max().timestamp()) + 1
    post(first, [{"user": PHONE, "item": best, "timestamp": moment, "context": {"note": OF_EVENT}}])
    assert best in items(results(first, [MEMBER]))
    first.post("/users", json={"users": [{"user": MEMBER, "anonymous": PHONE}]}).raise_for_status()
    joined = items(results(first, [MEMBER]))
    assert best not in joined
    soon(lambda: items(results(second, [MEMBER])) == joined)
    assert items(results(server(), [MEMBER])) == joined
    assert items(temporec("recommend", "--user", MEMBER).table()) == joined

    first.post("/users", json={"users": [{"user": other, "side": 0}]}).raise_for_status()
    stored = mlflow.pyfunc.load_model(Registered("default", "dlda").find("1").source)
    assert {side(item) for item in items(stored.predict(pd.DataFrame({"user": [other]})))} == {0}

    listed = temporec("forget", "--user", PHONE, "--yes").ok().out
    assert "2 logins" in listed and "1 row of users/default/attributes.parquet" in listed
    for trace in (MEMBER, PHONE, LAPTOP, IN_FILE, POSTED, OF_EVENT):
        assert holding(trace) == [], trace
    soon(lambda: items(results(second, [MEMBER])) == items(results(second, ["stranger"])))
    first.post("/users", json={"users": [login]}).raise_for_status()
    assert holding(POSTED) == [] and holding("kept-secret")


def test_a_faulty_table_of_users_is_refused_without_its_cells(temporec, project, holding):
    (project / "users.csv").write_text(f"user,note\n1,fine\n2,{IN_FILE},more\n")
    refused = temporec("run", "--data", "log.csv", "--user-attributes", "users.csv")
    assert refused.code == 2 and "row 3 of" in refused.err
    assert IN_FILE not in refused.out + refused.err and holding(IN_FILE) == []
