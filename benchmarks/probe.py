"""What is timed inside Python. It keeps to the documented interface, so that any release can run it."""

import itertools
import json
import re
import resource
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

import pipeline

CALLS = 300


def timed(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def milliseconds(work, cases):
    work(cases[0])
    return 1000 * median(timed(partial(work, case))[0] for case in cases)


def some(ids):
    return np.random.default_rng(0).choice(ids, CALLS).tolist()


def notebook(source):
    seconds, log = timed(lambda: pipeline.read_log(source))
    yield "read_log", seconds, "s"
    users, items, events = some(log.users.ids), some(log.items.ids), log.to_frame()
    fresh = events.tail(CALLS).assign(timestamp=events["timestamp"].max() + pd.Timedelta(seconds=1))
    if log.rating is not None:
        seconds, rater = timed(lambda: pipeline.TemporalMF().fit(log))
        yield "TemporalMF().fit", seconds, "s"
        yield "predict, 10,000 pairs", milliseconds(rater.predict, [events.tail(10_000)] * 3), "ms"
    seconds, model = timed(lambda: pipeline.DLDA().fit(log))
    yield "DLDA().fit", seconds, "s"
    yield "save", timed(lambda: model.save("saved"))[0], "s"
    yield "load_model and a list", timed(lambda: pipeline.load_model("saved").recommend(users[:1]))[0], "s"
    yield "recommend", milliseconds(model.recommend, users), "ms"
    yield "recommend, explain", milliseconds(partial(model.recommend, explain=True), users), "ms"
    rows = [fresh.iloc[[at]] for at in range(len(fresh))]
    yield "recommend, events", milliseconds(lambda row: model.recommend(row["user"], events=row), rows), "ms"
    yield "similar_items", milliseconds(model.similar_items, items), "ms"
    yield from _all_users(model, log)
    if hasattr(model, "update"):
        yield "update, one event", milliseconds(model.update, rows), "ms"


def turns(home):
    """For each line such as "40 A list", calls the home's D-LDA so often and prints a call's CPU time."""
    folders = (path.parent for path in Path(home, "artifacts").rglob("recommender/model.json"))
    model = next(each for each in map(pipeline.load_model, folders) if each.kind == "dlda")
    users, items = (itertools.cycle(some(known.ids)) for known in (model.log.users, model.log.items))
    now = int(model.log.time[-1])
    kinds = {
        "A list": lambda: model.recommend(next(users)),
        "The next item": lambda: model.recommend(next(users), at=now),
        "Similar items": lambda: model.similar_items(next(items)),
        "All users": lambda: model.recommend(model.log.users.ids),
    }
    for line in sys.stdin:
        (calls, work), started = line.strip().split(" ", 1), time.process_time()
        for _ in range(int(calls)):
            kinds[work]()
        print((time.process_time() - started) / int(calls), flush=True)
    return []


def one_model(source, recipe):
    seconds, log = timed(lambda: pipeline.read_log(source))
    yield from (("read_log", seconds, "s"), ("The peak so far", peak_gigabytes(), "GB"))
    seconds, model = timed(lambda: pipeline.DLDA(**json.loads(recipe)).fit(log))
    yield f"fit, {len(log):,} events and {len(log.items):,} items", seconds, "s"
    yield "save", timed(lambda: model.save("saved"))[0], "s"
    yield "The saved model", megabytes("saved"), "MB"
    yield "recommend", milliseconds(model.recommend, some(log.users.ids)), "ms"
    yield "The peak", peak_gigabytes(), "GB"


def peak_gigabytes():
    """On Linux, `ru_maxrss` would count the parent's memory too."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def megabytes(folder):
    return sum(path.stat().st_size for path in Path(folder).iterdir()) / 1e6


def _all_users(model, log):
    ours = milliseconds(model.recommend, [log.users.ids] * 3)
    yield "recommend, all users", ours, "ms"
    try:
        from implicit.cpu.als import AlternatingLeastSquares
    except ImportError:
        return
    from scipy.sparse import csr_matrix
    from threadpoolctl import threadpool_limits

    seen = csr_matrix((np.ones(len(log), np.float32), (log.user, log.item)))
    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(model.settings.chains * model.settings.topics, iterations=3)
        peer.fit(seen, show_progress=False)

    def theirs(threads):
        with threadpool_limits(threads, "blas"):
            return milliseconds(lambda users: peer.recommend(users, seen), [np.arange(len(log.users))] * 3)

    yield "the same against implicit's ALS, as many factors", ours / min(theirs(1), theirs(None)), "×"


def pyfunc(source):
    import mlflow.pyfunc

    users = [pd.DataFrame({"user": [user]}) for user in some(pd.read_parquet(source)["user"].unique())]
    seconds, model = timed(lambda: mlflow.pyfunc.load_model("models:/default-dlda@champion"))
    yield "load_model and a list", seconds + timed(lambda: model.predict(users[0]))[0], "s"
    yield "predict, a list", milliseconds(model.predict, users), "ms"


def catalogue(*sources):
    """Answering costs the same however long a model was trained."""
    recipe = {"sweeps": 10, "ranker.windows": 1}
    found = [_lists(pipeline.DLDA(**recipe).fit(pipeline.read_log(source))) for source in sources]
    (few, least, small), (many, most, large) = found
    yield "The saved model, for each further item", 1000 * (most - least) / (many - few), "KB"
    for work in small:
        yield f"{work}, {few:,} items", small[work], "ms"
        yield f"{work}, {many:,} items against {few:,}", large[work] / small[work], "×"


def _lists(model):
    users, items = some(model.log.users.ids), some(model.log.items.ids)
    times = {
        "A list": milliseconds(model.recommend, users),
        "With 300 allowed": milliseconds(partial(model.recommend, allow=items), users),
        "A newcomer's": milliseconds(partial(model.recommend, deny=items[:5]), ["newcomer"] * CALLS),
        "Similar items": milliseconds(model.similar_items, items),
    }
    model.save("saved")
    if hasattr(model, "update"):
        model.update(model.log.to_frame().tail(100).assign(user="other"))
        times["A list, live"] = milliseconds(model.recommend, users)
        times["A newcomer's, live"] = milliseconds(model.recommend, ["newcomer"] * CALLS)
    return len(model.log.items), megabytes("saved"), times


if __name__ == "__main__":
    print(json.dumps(list(globals()[sys.argv[1]](*sys.argv[2:]))))
