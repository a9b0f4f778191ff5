"""The retrain DAG on the compose file's services, with one Celery worker and then with two."""

import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import Row


def second_worker(side):
    """For this checkout, after `make test-cluster`, on Linux. Each worker gets half of the cores."""
    if side.programs != Path(sys.executable).parent:
        return
    from tests.deployment.cluster import compose_services, running
    from tests.services import postgres, redis, s3

    def lay_out(folder):
        (folder / "temporec.toml").touch()

    cores = sorted(os.sched_getaffinity(0))
    with (
        tempfile.TemporaryDirectory() as root,
        postgres() as database,
        redis() as broker,
        s3(),
        running(Path(root), compose_services(Path(root)), database, broker, lay_out) as cluster,
    ):
        for count in (1, 2):
            cluster.start_workers(f"worker-{count}", cores=cores[count - 1 :: 2])
            started = time.perf_counter()
            run = cluster.api.trigger(side.conf | {"name": f"with{count}"})
            if cluster.api.outcome(run, seconds=86_400) != "success":
                sys.exit("The DAG failed.")
            yield Row(f"The retrain DAG, workers: {count}", time.perf_counter() - started, "s")
