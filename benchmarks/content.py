"""What items' content earns: lists of items without events, and similar items, beside the model's alone.

python -m benchmarks.content new|unseen|similar LOG --items CATALOGUE [--at 0.9] [--embedding-model NAME]
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from pipeline import DLDA, read_log
from pipeline.data.log import DAY
from pipeline.models.ndcg import ndcg

WINDOW, NEW_SHARE, LENGTH, SIMILAR, MOST_ITEMS = 0.1, 0.1, 10, 5, 3000


def split(log, at):
    """Return the events up to a quantile of their times, and those of the next tenth."""
    start, end = np.quantile(log.time, [at, min(at + WINDOW, 1)])
    return log.take(log.time <= start), log.take((log.time > start) & (log.time <= end))


def new_items(log, at):
    """A tenth of the window's items lose their earlier events. They are the only targets and candidates."""
    past, window = split(log, at)
    new = pd.Series(window.items.ids).sample(frac=NEW_SHARE, random_state=0).to_numpy()
    yield quality(DLDA(), past.take(~np.isin(past.items.ids, new)[past.item]), window, new)


def unseen_items(log, at):
    """The items whose first event is in the window are the only targets and candidates."""
    past, window = split(log, at)
    new = np.setdiff1d(window.items.ids, past.items.ids)
    for weights, model in (("prior", DLDA(ranker={"windows": 0})), ("learned", DLDA())):
        yield {"weights": weights, "items": len(new)} | quality(model, past, window, new)


def quality(model, past, window, new):
    """Fit the model, and return the figures of its lists of `new` items."""
    model.fit(past, exclude_seen=True)
    targets = window.to_frame()[["user", "item"]].astype(str).drop_duplicates()
    targets = targets[targets["item"].isin(new) & targets["user"].isin(model.log.users.ids)]
    counts = targets.groupby("user").size()
    found = model.recommend(counts.index, LENGTH, allow=new).merge(targets)
    hits = np.zeros((len(counts), LENGTH))
    hits[counts.index.get_indexer(found["user"]), found["rank"] - 1] = 1
    gains = pd.Series(ndcg(hits, counts.to_numpy()))
    return {"NDCG@10": gains.mean(), "standard error": gains.sem(), "users": len(gains)}


def similar_items(log, at):
    """Yield the figures of each item's five similar ones, without and with the catalogue."""
    past, window = split(log, at)
    first = pd.Series(past.time).groupby(past.item).min().to_numpy()
    item = past.items.lookup(window.items.ids)[window.item]
    entries = window.user[item >= 0], item[item >= 0]
    users = (
        csr_array((np.ones(len(entries[0])), entries), (len(window.users), len(past.items))).sign().tocsc()
    )
    size = np.sqrt(users.sum(axis=0) + 1)
    asked = np.random.default_rng(0).permutation(past.items.ids)[:MOST_ITEMS]
    for name, own in (("the model alone", replace(past, catalogue=None)), ("with content", past)):
        lists = DLDA(ranker={"windows": 0}).fit(own).similar_items(asked, SIMILAR, allow=past.items.ids)
        one, other = (past.items.lookup(lists[column]) for column in ("item", "similar"))
        shared = users[:, one].multiply(users[:, other]).sum(axis=0) / size[one] / size[other]
        same_week = np.abs(first[one] - first[other]) <= 7 * DAY
        yield {
            "lists": name,
            "first seen within a week": same_week.mean(),
            "later users' cosine": shared.mean(),
        }


def main():
    parts = {"new": new_items, "unseen": unseen_items, "similar": similar_items}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("log")
    parser.add_argument("--items", required=True, help="the catalogue, with titles")
    parser.add_argument("--at", type=float, default=0.9, help="the share of the events to train on")
    parser.add_argument("--embedding-model")
    args = parser.parse_args()
    log = read_log(args.log, items=args.items, catalogue={"embedding_model": args.embedding_model})
    print(pd.DataFrame(parts[args.part](log, args.at)).round(4).to_string(index=False))


if __name__ == "__main__":
    main()
