"""`temporec serve` beside `mlflow models serve`, while events flow, and the memory of an export.

python -m benchmarks.serving requests|live|export
"""

import http.client
import itertools
import json
import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from benchmarks.harness import TEMPOREC, generated, measured, scratch_home
from pipeline.orchestration.servers import Servers, module
from pipeline.tracking.location import home_uri

PORTS = {"temporec": 18_000, "mlflow": 18_001}
REQUESTS, ROUNDS = 1000, 5
# Answering costs the same however long a model was trained.
BRIEF = ["evaluation.cuts=1", "export.top=0", "dlda.sweeps=10", "columns.rating=none"]


def train(folder, users, items):
    log = generated(folder / "log.parquet", users, items, 1_000_000)
    measured(folder, "run", "--data", log, *(f"--set={setting}" for setting in BRIEF))
    measured(folder, "promote", "dlda", "latest")


def ask(server, users):
    """Requests a second for one client that asks for one user's top 10 at a time, and the answers."""
    answers = []
    with closing(http.client.HTTPConnection("127.0.0.1", PORTS[server])) as connection:
        started = time.perf_counter()
        for user in users:
            if server == "temporec":
                path, body = "/recommend", {"users": [user]}
            else:
                path, body = "/invocations", {"dataframe_records": [{"user": user}]}
            connection.request("POST", path, json.dumps(body), {"content-type": "application/json"})
            answers.append(connection.getresponse().read())
        rate = len(users) / (time.perf_counter() - started)
    return rate, [
        json.loads(answer)["results" if server == "temporec" else "predictions"] for answer in answers
    ]


def requests():
    import pandas as pd

    with scratch_home() as folder, Servers(folder) as servers:
        train(folder, 6_000, 4_000)
        users = pd.read_parquet(folder / "log.parquet")["user"].drop_duplicates().head(REQUESTS).tolist()
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"MLFLOW_TRACKING_URI": home_uri(), "PATH": path}
        theirs = ["models", "serve", "-m", "models:/default-dlda@champion", "--env-manager", "local"]
        servers.start("temporec", [TEMPOREC, "serve", "--port", str(PORTS["temporec"])], environment, folder)
        servers.start("mlflow", module("mlflow", *theirs, "--port", PORTS["mlflow"]), environment, folder)
        for server, port in PORTS.items():
            servers.wait_for(server, port, "/health")
        if ask("temporec", users[:100])[1] != ask("mlflow", users[:100])[1]:
            sys.exit("The two servers answer differently.")
        rates = [[ask(server, users)[0] for server in PORTS] for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rates, strict=True))
    print(f"temporec serve {ours:.0f}/s, mlflow models serve {theirs:.0f}/s: {ours / theirs:.1f} times")


def post(connection, path, body):
    started = time.perf_counter()
    connection.request("POST", path, body, {"content-type": "application/json"})
    response = connection.getresponse()
    text = response.read()
    if response.status != 200:
        sys.exit(f"{path}: {text.decode()}")
    return time.perf_counter() - started


def live():
    """The log's last events are posted again with later times: in batches, alone, and beside lists."""
    import numpy as np
    import pandas as pd

    with scratch_home() as folder, Servers(folder) as servers:
        train(folder, 6_000, 4_000)
        log = pd.read_parquet(folder / "log.parquet").sort_values("timestamp").tail(200_000)
        moments = int(log["timestamp"].max().timestamp()) + 1 + np.arange(len(log))
        events = log[["user", "item"]].assign(timestamp=moments).to_dict("records")
        port = PORTS["temporec"]
        servers.start("temporec", [TEMPOREC, "serve", "--port", str(port)], dict(os.environ), folder)
        servers.wait_for("temporec", port, "/health")

        def send(start, stop, size, pause=0.0):
            seconds = []
            with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                for at in range(start, stop, size):
                    seconds.append(
                        post(connection, "/events", json.dumps({"events": events[at : at + size]}))
                    )
                    time.sleep(pause)
            return seconds

        print(f"In batches of 5,000: {150_000 / sum(send(0, 150_000, 5000)):,.0f} events/s")
        print(f"One event: median {1000 * statistics.median(send(150_000, 152_000, 1)):.2f} ms")
        waits, users = [], itertools.cycle(log["user"].tail(5000))
        with ThreadPoolExecutor(1) as pool, closing(http.client.HTTPConnection("127.0.0.1", port)) as asking:
            started, flow = time.perf_counter(), pool.submit(send, 152_000, 172_000, 20, 0.02)
            while not flow.done():
                waits.append(post(asking, "/recommend", json.dumps({"users": [next(users)]})))
        rate = 20 * len(flow.result()) / (time.perf_counter() - started)
    median, p99 = 1000 * np.quantile(waits, [0.5, 0.99])
    print(f"A list beside {rate:,.0f} events/s: median {median:.2f} ms, 99th percentile {p99:.2f} ms")


def export():
    with scratch_home() as folder:
        train(folder, 110_000, 21_000)
        seconds, gigabytes = measured(folder, "recommend", "--all", "--output", "lists.parquet")
    print(f"Lists for all users: {seconds:.0f} s, {gigabytes:.2f} GB")


if __name__ == "__main__":
    {"requests": requests, "live": live, "export": export}[sys.argv[1]]()
