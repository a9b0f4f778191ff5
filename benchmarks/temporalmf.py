"""TemporalMF on two threads, and its peers' RMSE: python -m benchmarks.temporalmf RATINGS."""

import statistics
import sys
import time

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from pipeline.data.log import UNKNOWN, EventLog
from pipeline.models.learned import to_arrays
from pipeline.models.temporalmf.model import TemporalMFModel

_MYFM_RANK, _MYFM_SWEEPS = 16, 200


def compare(log: EventLog, repeats: int) -> list[dict]:
    """Median seconds. Each repeat times both thread counts in turn."""
    TemporalMFModel(sweeps=4).fitted(log.take(slice(2000)))
    seconds = [], []
    for _ in range(repeats):
        one, two = (_timed(seconds[n - 1], TemporalMFModel().fitted, log, 0, n) for n in (1, 2))
    one, two = to_arrays(one.learned), to_arrays(two.learned)
    same = all(np.array_equal(one[name], two[name]) for name in one)
    return [
        _row(
            "TemporalMF's default fit without the reranker, on two threads",
            "one thread",
            *map(statistics.median, seconds),
            "The models are identical." if same else "THE MODELS DIFFER.",
        )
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
