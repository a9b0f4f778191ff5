"""`temporec serve` beside `mlflow models serve`, and the memory of an export.

python -m benchmarks.serving requests|export
"""

import http.client
import json
import os
import statistics
import sys
import time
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


def export():
    with scratch_home() as folder:
        train(folder, 110_000, 21_000)
        seconds, gigabytes = measured(folder, "recommend", "--all", "--output", "lists.parquet")
    print(f"Lists for all users: {seconds:.0f} s, {gigabytes:.2f} GB")


if __name__ == "__main__":
    {"requests": requests, "export": export}[sys.argv[1]]()
