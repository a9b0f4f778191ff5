import json
import os
import shutil
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import fsspec
import mlflow.pyfunc
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import pipeline
from pipeline.data.events import as_events
from pipeline.data.place import Place
from pipeline.data.posted.store import EventStore
from pipeline.orchestration.servers import Servers, module
from pipeline.serving.app import create_app
from pipeline.serving.champions import Champions
from pipeline.steps.forgotten import is_erasure_pending
from pipeline.tracking import location, rewriting, runs
from pipeline.tracking.client import client
from pipeline.tracking.registry import Registered
from tests.commanding import QUICK_TOML, ratings
from tests.searching import holders
from tests.services import free_ports

LEAVER, SECOND, STAYER = "leaver-4711@example.com", "second-0815@example.com", "stayer-1234"


def write_logs(folder):
    """The leaver is the summary's example and the validation's, and has rows that are set aside."""
    (folder / "temporec.toml").write_text(QUICK_TOML)
    frame = ratings()
    last = ratings(0.9)["user"].iloc[-1]
    others = frame.loc[frame["user"] != last, "user"].value_counts().index[:2]
    frame["user"] = frame["user"].replace({last: LEAVER, others[0]: SECOND, others[1]: STAYER})
    for name, rows in (("log.csv", frame.head(len(ratings(0.9)))), ("newer.csv", frame)):
        bad = f"{LEAVER},1,4,never\n{LEAVER},1,4,5,6,7\n{STAYER},1,4,never\n"
        (folder / name).write_text(rows.to_csv(index=False) + bad)
    loop = frame[frame["user"] == LEAVER].sample(9000, replace=True, random_state=0)
    loop["timestamp"] -= pd.to_timedelta(range(9000), "s")
    pd.concat([frame, loop]).to_csv(folder / "looping.csv", index=False)


def events_of(*users):
    moment = int(ratings()["timestamp"].iloc[-1].timestamp())
    return [{"user": u, "item": str(n), "timestamp": moment + n} for u in users for n in range(1, 4)]


@pytest.fixture(scope="module")
def used_home(warm_commands, tmp_path_factory):
    folder = tmp_path_factory.mktemp("used")
    write_logs(folder)
    variables = {"TEMPOREC_HOME": str(folder / "home")}
    warm_commands.run(folder, ["run", "--data", "log.csv"], variables).ok()
    check = {"type": "expect_column_values_to_not_match_regex", "kwargs": {"column": "user", "regex": "^lea"}}
    (folder / "suite.json").write_text(json.dumps({"expectations": [check]}))
    failed = warm_commands.run(
        folder, ["run", "--data", "looping.csv", "--set", "suites=suite.json"], variables
    )
    assert failed.code == 2 and LEAVER in failed.err
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEMPOREC_HOME", variables["TEMPOREC_HOME"])
        with closing(EventStore("default")) as store:
            store.append(as_events(events_of(LEAVER, STAYER)))
            store.prune(store.read(Place(), 10), [0, 1])
    return folder / "home"


@pytest.fixture
def used(temporec, used_home, home, tmp_path):
    shutil.copytree(used_home, home, dirs_exist_ok=True)
    write_logs(tmp_path)
    return temporec


def sources(temporec, *arguments):
    lists = temporec("recommend", "--user", LEAVER, "--user", STAYER, *arguments).table()
    return lists.groupby("user", sort=False)["source"].first().tolist()


def test_no_byte_is_left_and_neither_a_later_run_nor_one_under_way_brings_a_user_back(used, home):
    failed = client().search_runs(["1"], "attributes.status = 'FAILED'")[0]
    client().delete_run(failed.info.run_id)
    client().delete_model_version("default-temporalmf", "1")
    before = holders(home, LEAVER)
    everywhere = {"artifacts", "events", "exports", "reports", "snapshots", "work"}
    assert {path.partition("/")[0] for path in before} == everywhere

    listed = used("forget", "--user", LEAVER).ok().out
    assert "With --yes" in listed and "default-dlda version 1" in listed and "3 posted events" in listed
    assert "No event" not in listed and "for 'typo'." in used("forget", "--user", "typo").ok().out
    assert holders(home, LEAVER) == before and not (home / "forgotten").exists()
    assert used("forget", "--user", LEAVER, "--name", "misspelt", "--yes").code == 2

    used("forget", "--user", LEAVER, "--yes").ok()
    assert holders(home, LEAVER) == []
    assert sources(used) == ["fallback", "model"]
    assert STAYER in next(home.glob("reports/default/*rejects.csv")).read_text()
    assert client().get_run(failed.info.run_id).info.lifecycle_stage == "deleted"
    packaged = mlflow.pyfunc.load_model(Registered("default", "dlda").find("1").source)
    assert set(packaged.predict(pd.DataFrame({"user": [LEAVER]}))["source"]) == {"fallback"}

    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(used, "run", "--data", "newer.csv")
        while not (run.done() or any(home.glob("work/default/*/validated"))):
            time.sleep(0.05)
        erasure = pipeline.forget([SECOND], yes=True)
        assert erasure.waits_for_run and not erasure.failed
        printed = run.result().ok().out
    assert "default-dlda version 2: promoted" in printed
    assert "The lists exported from D-LDA version 1" in printed
    live = client().get_run(Registered("default", "dlda").find("1").run_id).data.metrics
    assert live["exported/ndcg_at_10"] > 0 and live["exported/floor_ndcg_at_10"] > 0
    assert "How the exported lists did" in max(home.glob("reports/default/*report.html")).read_text()
    assert holders(home, LEAVER) == holders(home, SECOND) == []
    assert not is_erasure_pending("default")
    exported = pd.read_parquet(home / "exports/default/dlda/version-2")
    assert exported["user"].nunique() == ratings()["user"].nunique() - 2
    used("rollback", "dlda").ok()
    assert sources(used) == ["fallback", "model"]


def test_no_log_page_or_error_names_a_user_though_the_terminal_does(used, home, tmp_path):
    (tmp_path / "untimed.csv").write_text(f"user,item,timestamp\n{LEAVER},1,never\n")
    (tmp_path / "shifted.csv").write_text(f"user,item,timestamp\n1,2,{LEAVER}\n")
    (tmp_path / "headless.csv").write_text(f"{LEAVER},1\n{LEAVER},2\n")
    check = {
        "type": "expect_column_distinct_values_to_be_in_set",
        "kwargs": {"column": "user", "value_set": ["nobody"]},
    }
    (tmp_path / "suite.json").write_text(json.dumps({"expectations": [check]}))
    for source in ("untimed.csv", "shifted.csv", "headless.csv"):
        assert LEAVER in used("run", "--data", source).err
    assert LEAVER in used("run", "--data", "log.csv", "--set", "max_rejected_share=0").err
    assert used("run", "--data", "log.csv", "--set", "suites=suite.json").code == 2

    suffixes = {Path(path).suffix for path in holders(home, LEAVER) if not path.startswith("events/")}
    assert suffixes == {".csv", ".json", ".parquet"}
    assert not any(path.startswith("artifacts/") and path.endswith(".csv") for path in holders(home, LEAVER))
    examples = pd.concat(map(pd.read_csv, home.glob("reports/default/*-examples.csv")))
    assert {"few bad rows", "no user dominates an item"} <= set(examples["check"][examples["user"] == LEAVER])


def test_rows_of_others_stay_where_an_item_or_a_rating_equals_the_id(used, home, tmp_path):
    assert used("run", "--data", "log.csv", "--set", "max_rejected_share=0").code == 2

    def reports():
        files = [*home.glob("reports/default/*"), *home.glob("artifacts/**/*.html"), *home.glob("logs/*")]
        return {path: path.read_bytes() for path in files if not path.name.endswith("examples.csv")}

    before = reports()
    used("forget", "--user", "1", "--user", "4", "--yes").ok()
    changed = [path for path, content in reports().items() if content != before[path]]
    assert changed and all(path.name.endswith("rejects.csv") for path in changed)
    for path in changed:
        # Nothing tells whose the row with too many cells is, so it has lost them.
        assert pd.read_csv(path, dtype=str)["user"].fillna("").tolist() == [LEAVER, "", STAYER]


@pytest.mark.parametrize("fatal_step", range(1, 4))
def test_the_champion_answers_after_a_crash_and_a_second_call_finishes(used, home, monkeypatch, fatal_step):
    remove, steps = rewriting.StoredFiles._remove, iter(range(100))

    def remove_and_die(stored, folder):
        remove(stored, folder)
        if next(steps) == fatal_step:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(rewriting.StoredFiles, "_remove", remove_and_die)
        pipeline.forget(LEAVER, yes=True)
    assert sources(used)[1] == "model" and is_erasure_pending("default")
    assert not pipeline.forget(SECOND, yes=True).failed
    assert holders(home, LEAVER) == [] and sources(used) == ["fallback", "model"]


def test_caches_leftovers_and_damaged_versions_go_and_what_cannot_be_erased_is_an_error(used, home):
    runs.log(runs.open_run("default", "public", "public", {}).info.run_id, params={"data": "MovieLens:1M"})
    left = ["downloads/movielens-1m/ratings.dat", "tmp/x/ids.json", "snapshots/default/.draft/log.parquet"]
    for path in (*left, "airflow/logs/dag/attempt=1.log", "downloads/movielens-10m/other-names.dat"):
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(json.dumps({"event": f"The user {LEAVER!r} has half of the events."}))
    source = location.path_of(Registered("default", "temporalmf").find("1").source)
    (source / "data/recommender/compressed.npz").write_bytes(b"damaged")
    (unreadable := home / "snapshots/default/0a1b.parquet").write_text(LEAVER)

    result = used("forget", "--user", LEAVER, "--yes")
    assert (
        result.code == 1 and "0a1b.parquet cannot be read" in result.err and "which is damaged" in result.out
    )
    assert is_erasure_pending("default")
    unreadable.unlink()
    used("forget", "--user", LEAVER, "--yes").ok()
    assert holders(home, LEAVER) == ["downloads/movielens-10m/other-names.dat"]
    assert not is_erasure_pending("default")
    shutil.rmtree(home / "events")
    assert is_erasure_pending("default")


def test_servers_drop_the_user_and_answer_throughout(used, home):
    servers = [Champions("default", 1) for _ in range(2)]
    for champions in servers:
        champions.refresh()
    servers[1].start()
    asked, other = (TestClient(create_app(each), base_url="http://localhost") for each in servers)
    done = threading.Event()

    def source(http, user):
        return http.get("/recommend", params={"user": user}).raise_for_status().json()["results"][0]["source"]

    def keep_asking():
        while not done.wait(0.02):
            assert source(other, STAYER) == source(other, "posted-only") == "model"

    asked.post("/events", json={"events": events_of("posted-only")})
    servers[1].feed.follow()
    assert asked.post("/forget", json={"users": [LEAVER]}).json()["removed"]
    assert source(asked, LEAVER) == source(other, LEAVER) == "model"
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(keep_asking)
        try:
            assert asked.post("/forget", json={"users": [LEAVER], "yes": True}).json()["failed"] == []
            assert source(asked, LEAVER) == "fallback"
            receipt = other.post("/events", json={"events": events_of(LEAVER, "newcomer")}).json()
            assert receipt == {"accepted": 6, "new": 3}
            for _ in range(600):
                if source(other, LEAVER) == "fallback":
                    break
                time.sleep(0.1)
            assert source(other, LEAVER) == "fallback"
        finally:
            done.set()
            for champions in servers:
                champions.stop()
        asking.result()
    assert holders(home, LEAVER) == []


@pytest.mark.services
def test_it_reaches_a_teams_servers(temporec, home, tmp_path, monkeypatch, s3_endpoint, postgres_url):
    (port,), team, name = free_ports(1), tmp_path / "team", f"shop{uuid.uuid4().hex[:8]}"
    team.mkdir()
    write_logs(tmp_path)
    command = module("mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1)
    command += [
        "--backend-store-uri",
        f"sqlite:///{team}/mlflow.db",
        "--artifacts-destination",
        f"{team}/files",
    ]
    with Servers(tmp_path) as servers:
        servers.start(
            "mlflow", command, os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}, tmp_path
        )
        servers.wait_for("mlflow", port, "/health")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("TEMPOREC_EVENT_STORE", postgres_url)
        bucket = {"TEMPOREC_STORE": f"s3://temporec/{name}"}

        def holding():
            shutil.rmtree(team / "bucket", ignore_errors=True)
            fsspec.filesystem("s3", use_listings_cache=False).get(f"temporec/{name}/", f"{team}/bucket", True)
            return {path.partition("/")[0] for folder in (team, home) for path in holders(folder, LEAVER)}

        temporec("run", "--data", "log.csv", "--name", name, **bucket).ok()
        with closing(EventStore(name)) as store:
            store.append(as_events(events_of(LEAVER, STAYER)))
            store.prune(store.read(Place(), 10), [0, 1])
            assert holding() == {"bucket", "files"}
            assert "Set TEMPOREC_STORE" in temporec("forget", "--user", LEAVER, "--yes").err
            temporec("forget", "--user", LEAVER, "--yes", **bucket).ok()
            assert holding() == set() and set(store.everything()["user"].to_pylist()) == {STAYER}
        assert sources(temporec) == ["fallback", "model"]
