"""Times every feature through every interface, in one table, perhaps beside another installation."""

import argparse
import json
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import httpx
import pandas as pd

from benchmarks import erasure, restarts, serving, workers
from benchmarks.harness import Installation, Row, free_port, generated
from pipeline.orchestration.servers import Servers

# Users, items and events.
SIZES = {
    "tiny": (300, 400, 10_000),
    "small": (2_000, 2_500, 100_000),
    "medium": (10_000, 5_000, 1_000_000),
    "three-million": (30_000, 8_000, 3_000_000),
    "large": (100_000, 15_000, 10_000_000),
    "fifth-of-huge": (200_000, 1_000_000, 20_000_000),
    "huge": (1_000_000, 1_000_000, 100_000_000),
}


def run(side):
    """`temporec run` does every task in one process, so its peak memory bounds each task's."""
    shutil.rmtree(side.folder / "home", ignore_errors=True)
    yield from side.train().rows("temporec run")
    stored = (path for path in (side.folder / "home" / "artifacts").rglob("*") if "recommender" in path.parts)
    yield Row("The stored models", sum(path.stat().st_size for path in stored) / 1e6, "MB")


def retraining(side):
    """A run on the whole log, in a home that has had one on 99% of it."""
    events = side.events
    side = replace(side, folder=side.folder / "retraining", log=side.folder / "grown.parquet")
    shutil.rmtree(side.folder, ignore_errors=True)
    events[events["timestamp"] <= events["timestamp"].quantile(0.99)].to_parquet(side.log, index=False)
    yield from side.train().rows("The first run")
    events.to_parquet(side.log, index=False)
    yield from side.train().rows("After 1% more events")


def commands(side):
    fresh = side.trained().live_events(1000)
    user, item = fresh.iloc[0][["user", "item"]]
    fresh.to_csv(side.folder / "fresh.csv", index=False)
    for work, *arguments in (
        ("models",),
        ("recommend --user", user),
        ("recommend --explain --user", user),
        ("recommend --events fresh.csv --user", user),
        ("similar --item", item),
        ("audience --item", item),
        *[("predict --pairs fresh.csv",)] * ("rating" in fresh),
        ("inspect", side.log),
    ):
        if side.has(work.split()[0]):
            costs = [side.measured(*work.split(), *arguments) for _ in range(4)]
            yield from sorted(costs[1:])[1].rows(work)[:2]
    yield from side.measured("recommend", "--all", "--output", "lists.parquet").rows("recommend --all")


def notebook(side):
    return side.probed("notebook", side.log)


def one_model(side):
    """D-LDA in a notebook, from the file to a list, with any `--set` for it."""
    recipe = dict(each.removeprefix("dlda.").split("=", 1) for each in side.settings)
    return side.probed("one_model", side.log, json.dumps(recipe))


def pyfunc(side):
    side.trained().live_events(1000).to_parquet(side.folder / "asked.parquet")
    return side.probed("pyfunc", "asked.parquet")


def catalogue(side):
    """Logs that differ only in their items, of which not all draw an event."""
    events = min(len(side.events), 10**6)
    logs = [
        generated(side.folder.parent, events // 50, items, events) for items in (events // 200, events // 4)
    ]
    return side.probed("catalogue", *logs)


def scheduler(side):
    """The DAG under `temporec up`, from the trigger to the end."""
    side, port = replace(side, folder=side.folder / "scheduler"), free_port()
    shutil.rmtree(side.folder, ignore_errors=True)
    command = side.command("up", "--airflow-port", port, "--mlflow-port", free_port())
    with Servers(side.folder) as servers, httpx.Client(timeout=120, trust_env=False) as http:
        servers.start("up", command, side.environment, side.folder)
        servers.wait_for("up", port, "/api/v2/version")
        http.base_url = f"http://127.0.0.1:{port}"
        password = json.loads((side.folder / "home" / "passwords.json").read_text())["admin"]
        login = http.post("/auth/token", json={"username": "admin", "password": password})
        http.headers["authorization"] = f"Bearer {login.raise_for_status().json()['access_token']}"
        while "Ctrl-C" not in servers.log_of("up").read_text() or http.get("/api/v2/dags/retrain").is_error:
            servers.check()
            time.sleep(1)
        runs, started = "/api/v2/dags/retrain/dagRuns", time.perf_counter()
        http.post(
            runs, json={"dag_run_id": "timed", "logical_date": None, "conf": side.conf}
        ).raise_for_status()
        while (state := http.get(f"{runs}/timed").json()["state"]) in ("queued", "running"):
            time.sleep(1)
        if state != "success":
            sys.exit(f"The DAG failed. With --keep, its logs are in {side.folder}.")
        yield Row("The retrain DAG", time.perf_counter() - started, "s")


def awkward(side):
    """A bot that had everything, an item that everyone had, and half the events on one timestamp."""
    log = side.events.filter(["user", "item", "rating", "timestamp"]).reset_index(drop=True)
    bot, hit = log.drop_duplicates("item").assign(user="bot"), log.drop_duplicates("user").assign(item="hit")
    log.loc[len(log) // 8 : 5 * len(log) // 8, "timestamp"] = log["timestamp"].iloc[3 * len(log) // 8]
    side = replace(side, folder=side.folder / "awkward", log=side.folder / "awkward.parquet")
    pd.concat([log, bot, hit]).to_parquet(side.log, index=False)
    shutil.rmtree(side.folder, ignore_errors=True)
    return side.train().rows("temporec run")


PARTS = {
    "run": run,
    "retraining": retraining,
    "commands": commands,
    "http": serving.one_at_a_time,
    "load": serving.under_load,
    "erasure": erasure.after_many_posts,
    "restarts": restarts.with_many_events,
    "pyfunc": pyfunc,
    "notebook": notebook,
    "one_model": one_model,
    "catalogue": catalogue,
    "scheduler": scheduler,
    "workers": workers.second_worker,
    "awkward": awkward,
}
# The first needs servers, the second forgets a user of the models that other parts share, and the third
# stores millions of events.
_ONLY_BY_NAME = "workers", "erasure", "restarts"


def table(figures):
    """`figures` has the columns side, part, work, value and unit."""
    wide = figures.pivot_table("value", ["part", "work", "unit"], "side", sort=False).reset_index()
    if "other" in wide:
        ratio, unit = wide["other"] / wide["this"], wide["unit"]
        wide["times better"] = ratio.mask(unit.str.endswith("/s"), 1 / ratio).mask(unit == "×")
    return wide.to_string(
        index=False, na_rep="", float_format=lambda v: f"{v:,.0f}" if v >= 100 else f"{v:.3g}"
    )


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        metavar="PART",
        help=f"{', '.join(PARTS)}; by default, all but {', '.join(_ONLY_BY_NAME)}",
    )
    parser.add_argument("--size", choices=SIZES, default="small", help="of the generated log (small)")
    parser.add_argument("--unrated", action="store_true", help="leave the ratings out of the generated log")
    parser.add_argument("--data", type=Path, metavar="FILE", help="a log of your own instead")
    parser.add_argument("--beside", type=Path, metavar="DIR", help="another checkout, after `make install`")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="keep logs and models here, and use them again"
    )
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every run")
    args, rows = parser.parse_args(), []
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    programs = {"this": Path(sys.executable).parent}
    programs |= {"other": args.beside.resolve() / ".venv" / "bin"} if args.beside else {}
    with tempfile.TemporaryDirectory() as scratch:
        root = (args.keep or Path(scratch)).resolve()
        root.mkdir(parents=True, exist_ok=True)
        log = args.data.resolve() if args.data else generated(root, *SIZES[args.size], not args.unrated)
        for part in args.parts or [part for part in PARTS if part not in _ONLY_BY_NAME]:
            for label, folder in programs.items():
                print(f"{part}: {label}", file=sys.stderr)
                side = Installation(folder, root / f"{label}-{log.stem}", log, tuple(args.set))
                rows += [(label, part, *row) for row in PARTS[part](side)]
    print(table(pd.DataFrame(rows, columns=["side", "part", *Row._fields])))


if __name__ == "__main__":
    main()
