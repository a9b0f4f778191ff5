"""What users' attributes add to the lists of newcomers, in each tenth of a log's second half."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline import read_log
from pipeline.config.reading import DataSettings
from pipeline.data.cuts import rolling_cuts
from pipeline.data.lists import read_user_attributes
from pipeline.data.log import UNKNOWN
from pipeline.models.ndcg import ndcg
from pipeline.recommender.classes import model_class


def per_user(model, targets):
    """The NDCG@10 of each user's list. The fallback is the same for every kind of model."""
    lists = model.recommend(targets.index, 10).groupby("user")["item"].agg(list)
    hits = np.array([np.isin(lists[user], list(items)) for user, items in targets.items()])
    return ndcg(hits, targets.map(len).to_numpy())


def row(log, cut, table):
    past, window = cut.split(log)
    newcomers = window.take((past.users.lookup(window.users.ids) == UNKNOWN)[window.user])
    if not len(newcomers):
        return {"newcomers": 0}
    targets = newcomers.to_frame().groupby("user")["item"].agg(set)
    model = model_class("recent_popularity")().fit(past)
    plain = per_user(model, targets)
    model.visitors.table = table
    adapted = per_user(model, targets)
    base = plain.mean() or np.nan
    return {
        "newcomers": len(targets),
        "plain": plain.mean(),
        "with attributes": adapted.mean(),
        "gain, %": 100 * (adapted.mean() / base - 1),
        "±": 196 * (adapted - plain).std() / len(targets) ** 0.5 / base,
    }


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.newcomers", description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("users", type=Path, help="their attributes")
    args = parser.parse_args()
    log = read_log(args.log)
    table = read_user_attributes(args.users, DataSettings(), log.users)
    rows = [row(log, cut, table) for cut in rolling_cuts(log, 5, 0.1)]
    print(pd.DataFrame(rows, range(11 - len(rows), 11)).rename_axis("tenth").round(4).to_string())


if __name__ == "__main__":
    main()
