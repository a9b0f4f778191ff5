"""TemporalMF's speed, and its peers' RMSE: python -m benchmarks.temporalmf RATINGS."""

import statistics
import sys
import time
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from pipeline import TemporalMF, read_log
from pipeline.data.log import UNKNOWN, EventLog
from pipeline.models.learned import to_arrays
from pipeline.models.temporalmf.model import TemporalMFModel
from pipeline.ranking.feedback import Feedback

_MYFM_RANK, _MYFM_SWEEPS = 16, 200
_LADDER = (5, 7, 10, 14, 20, 28, 40, 56, 80)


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
        ),
        *([] if log.rating is None else [_to_equal_rmse(log.rated().latest())]),
    ]


def _to_equal_rmse(log):
    """Both get ids and ratings alone, and as many factors. The goal is myFM's RMSE at the ladder's top."""
    is_held = np.random.default_rng(0).random(len(log)) < 0.1
    train, test = log.take(~is_held), log.take(is_held).to_frame()
    train = replace(train, time=np.zeros_like(train.time))

    def theirs(sweeps, seconds):
        return _predict_myfm(_timed(seconds, _fit_myfm, train, sweeps), train, test)

    def ours(sweeps, seconds):
        model = TemporalMFModel(factors=_MYFM_RANK, sweeps=sweeps, **{"ranker.windows": 0})
        fitted = TemporalMF().compose(train, Feedback(), _timed(seconds, model.fitted, train))
        return fitted.predict(test[["user", "item"]])["prediction"]

    @cache
    def tried(system, sweeps):
        seconds = []
        return _rmse(system(sweeps, seconds), train, test), seconds[0]

    goal = tried(theirs, _LADDER[-1])[0]
    needed = [next((n for n in _LADDER if tried(each, n)[0] <= goal), None) for each in (theirs, ours)]
    seconds = [tried(each, n)[1] if n else np.nan for each, n in zip((theirs, ours), needed, strict=True)]
    note = f"RMSE {goal:.4f} on a random tenth takes myFM {needed[0]} sweeps, and TemporalMF {needed[1]}."
    return _row("A fit to equal RMSE", "myFM", *seconds, note)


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


def _fit_myfm(train, sweeps=_MYFM_SWEEPS):
    from myfm import MyFMRegressor

    features, groups = _one_hot(train, train.user, train.item), [len(train.users), len(train.items)]
    model = MyFMRegressor(rank=_MYFM_RANK, random_seed=0)
    return model.fit(
        features,
        train.rating,
        n_iter=sweeps,
        n_kept_samples=sweeps - min(sweeps // 3, 20),
        group_shapes=groups,
    )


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
    print(pd.DataFrame(compare(read_log(sys.argv[1]), repeats=3)).to_string(index=False))
