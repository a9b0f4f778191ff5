"""TemporalMF beside myFM and Surprise: python -m benchmarks.temporalmf RATINGS. Needs the `peers` group."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from pipeline.data.log import UNKNOWN, EventLog
from pipeline.models.temporalmf.model import TemporalMF

_MYFM_RANK, _MYFM_SWEEPS = 16, 200
_SWEEPS_TO_TRY = (3, 4, 5, 6, 8, 10, 15, 20, 30, 50, 100, 200)
_FIRST_FIT = """
import time
from benchmarks.temporalmf import RatingsOnly
from pipeline.data.generator import generate
log = generate(100, 100, 2000).log
started = time.perf_counter()
RatingsOnly(sweeps=4).fit(log).predict(log.to_frame())
print(time.perf_counter() - started)
"""


class RatingsOnly(TemporalMF):
    """The peers make no lists, so the ranker is not fitted."""

    ranks = False


def compare(log: EventLog, repeats: int) -> list[dict]:
    """Median seconds, with a random tenth of the ratings held out. Each repeat times every side in turn."""
    held = np.random.default_rng(0).random(len(log)) < 0.1
    train, test = log.take(np.flatnonzero(~held)), log.take(np.flatnonzero(held)).to_frame()
    RatingsOnly(sweeps=4).fit(train.take(slice(2000))).predict(test.head())

    seconds = {"myfm": [], "ours": [], "one": [], "two": []}
    for repeat in range(repeats):
        theirs = _timed(seconds["myfm"], _fit_myfm, train)
        if not repeat:
            target = _rmse(_predict_myfm(theirs, train, test), train, test)
            sweeps, reached = _sweeps_to_reach(target, train, test)
        _timed(seconds["ours"], RatingsOnly(sweeps=sweeps).fit, train)
        one = _timed(seconds["one"], RatingsOnly().fit, train, 0, 1)
        two = _timed(seconds["two"], RatingsOnly().fit, train, 0, 2)
    median = {name: statistics.median(values) for name, values in seconds.items()}
    same = all(np.array_equal(one.arrays[name], two.arrays[name]) for name in one.arrays)
    missed = "" if reached <= target else "NOT REACHED: "
    return [
        _row(
            f"TemporalMF, networks included, to myFM's RMSE at rank {_MYFM_RANK} and {_MYFM_SWEEPS} sweeps",
            "myFM",
            median["myfm"],
            median["ours"],
            f"{missed}RMSE {reached:.4f} after {sweeps} sweeps, against {target:.4f}. "
            f"Compiling, once for an install, takes a further {_compile_seconds():.0f} s.",
        ),
        _row(
            "TemporalMF's default fit without the ranker, on two threads",
            "one thread",
            median["one"],
            median["two"],
            "The models are identical." if same else "THE MODELS DIFFER.",
        ),
    ]


def peer_rmse(train: EventLog, test: pd.DataFrame) -> dict[str, float]:
    """`test` has the columns user, item and rating. No setting is chosen on it."""
    return {
        "myFM": _rmse(_predict_myfm(_fit_myfm(train), train, test), train, test),
        "Surprise SVD": _rmse(_predict_surprise(train, test), train, test),
    }


def _row(work, peer, peer_seconds, our_seconds, note):
    seconds = {"peer_seconds": peer_seconds, "our_seconds": our_seconds}
    return {"work": work, "peer": peer, **seconds, "ratio": peer_seconds / our_seconds, "note": note}


def _timed(seconds, function, *arguments):
    started = time.perf_counter()
    result = function(*arguments)
    seconds.append(time.perf_counter() - started)
    return result


def _rmse(predictions, train, test):
    errors = np.clip(np.asarray(predictions), *train.scale) - test["rating"].to_numpy()
    return float(np.sqrt(np.mean(errors**2)))


def _sweeps_to_reach(target, train, test):
    for sweeps in _SWEEPS_TO_TRY:
        reached = _rmse(RatingsOnly(sweeps=sweeps).fit(train).predict(test)["prediction"], train, test)
        if reached <= target:
            break
    return sweeps, reached


def _compile_seconds():
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}
        return float(subprocess.check_output([sys.executable, "-c", _FIRST_FIT], env=environment))


def _one_hot(train, user, item):
    """An id that training lacks sets no column."""
    known, rows = np.r_[user, item] != UNKNOWN, np.tile(np.arange(len(user)), 2)
    columns, shape = np.r_[user, len(train.users) + item], (len(user), len(train.users) + len(train.items))
    return csr_matrix((np.ones(known.sum()), (rows[known], columns[known])), shape)


def _fit_myfm(train):
    from myfm import MyFMRegressor

    features, groups = _one_hot(train, train.user, train.item), [len(train.users), len(train.items)]
    model = MyFMRegressor(rank=_MYFM_RANK, random_seed=0)
    return model.fit(features, train.rating, n_iter=_MYFM_SWEEPS, group_shapes=groups)


def _predict_myfm(model, train, test):
    return model.predict(_one_hot(train, train.users.lookup(test["user"]), train.items.lookup(test["item"])))


def _predict_surprise(train, test):
    """Of a small grid, the settings that do best on the last tenth of the training ratings."""
    from surprise import SVD, Dataset, Reader

    def predictions(settings, known, asked):
        ratings = Dataset.load_from_df(known[["user", "item", "rating"]], Reader(rating_scale=train.scale))
        model = SVD(random_state=0, **settings).fit(ratings.build_full_trainset())
        return [
            model.predict(user, item).est for user, item in zip(asked["user"], asked["item"], strict=True)
        ]

    frame, cut = train.to_frame(), len(train) * 9 // 10
    grid = [{}, *({"n_epochs": 40, "lr_all": 0.007, "reg_all": decay} for decay in (0.05, 0.1, 0.2))]
    best = min(
        grid, key=lambda settings: _rmse(predictions(settings, frame[:cut], frame[cut:]), train, frame[cut:])
    )
    return predictions(best, frame, test)


if __name__ == "__main__":
    from pipeline import read_log

    print(pd.DataFrame(compare(read_log(sys.argv[1]), repeats=3)).to_string(index=False))
