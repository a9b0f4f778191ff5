"""Bought together, bought again and audiences, beside what a shop would do otherwise, on a log's last tenth.

python -m benchmarks.shop LOG [--items CATALOGUE] [--later LOG]
"""

import argparse

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from pipeline import DLDA, read_log
from pipeline.models.ndcg import ndcg
from pipeline.ranking.related.together import baskets_of, variants
from pipeline.recommender.classes import model_class

MOST_BASKETS, MOST_ITEMS, FEWEST_TAKERS, AUDIENCE = 2000, 1000, 3, 100


def gain(listed, wanted, n):
    hits = np.zeros((1, n))
    hits[0, : len(listed)] = np.isin(listed, wanted)
    return ndcg(hits, np.array([len(wanted)]), n)[0] if len(wanted) else np.nan


def summary(rows):
    """Means, and the standard error of the first."""
    by_system = pd.DataFrame(rows).groupby(["asked", "system"], sort=False)
    return by_system.mean().assign(error=by_system["ndcg"].sem(), count=by_system.size()).round(3)


def together(model, later):
    """Some items of a later basket are the question, and the rest the answer."""
    log, random = model.feedback.interactions(model.log), np.random.default_rng(0)
    items, later = log.items, model.feedback.interactions(later)
    holds = csr_array((np.ones(len(log)), (baskets_of(log), log.item))).sign()
    pairs, popularity = (holds.T @ holds).tocsr(), holds.sum(axis=0)
    best_sellers, titles = np.argsort(-popularity)[:30], model.catalogue.titles(items.ids.tolist())

    def best(scores, asked):
        scores = np.array(scores, float)
        scores[asked] = -np.inf
        return np.argsort(-scores, kind="stable")[:10]

    def alike(asked):
        lists = model.similar_items(items.ids[asked], 50, allow=items.ids, deny=items.ids[asked])
        return items.lookup(lists.groupby("similar")["score"].sum().nlargest(10).index)

    systems = {
        "popularity": lambda asked: best(popularity, asked),
        "co-occurrence": lambda asked: best(pairs[asked].sum(axis=0), asked),
        "alike": alike,
        "together": lambda asked: items.lookup(model.similar_items(basket=items.ids[asked])["similar"]),
        "a guest's list": lambda asked: items.lookup(model.recommend(basket=items.ids[asked])["item"]),
    }
    item = pd.Series(items.lookup(later.items.ids)[later.item])
    baskets = [own for own in item[item >= 0].groupby(baskets_of(later)[item >= 0]).unique() if len(own) > 1]
    for at in random.permutation(len(baskets))[:MOST_BASKETS]:
        for size in (size for size in (1, 3) if size < len(baskets[at])):
            asked, wanted = np.split(random.permutation(baskets[at]), [size])

            def is_variant(others, asked=asked):
                return variants([*titles[asked], *titles[others]])[: len(asked), len(asked) :].any(axis=0)

            for system, answer in systems.items():
                listed = answer(asked)
                yield {
                    "asked": size,
                    "system": system,
                    "ndcg": gain(listed, wanted, 10),
                    "ndcg of complements": gain(listed, wanted[~is_variant(wanted)], 10),
                    "variants": is_variant(listed).mean(),
                    "best sellers": np.isin(listed, best_sellers).mean(),
                }


def again(model, later):
    """Only repeats are targets, and every system lists only the user's own items."""
    past, later = (log.take(model.feedback.is_target(log)).to_frame() for log in (model.log, later))
    own = past.loc[past["user"] != "", ["user", "item"]].drop_duplicates()
    repeats = later.merge(own).groupby("user")["item"].unique()
    peers = {kind: model_class(kind)().fit(model.log) for kind in ("own_frequent", "own_recent", "tifuknn")}
    for system, fitted in (peers | {"again": model}).items():
        lists = fitted.recommend(repeats.index, 10, repeats="only").groupby("user")["item"]
        for user, wanted in repeats.items():
            yield {"asked": 10, "system": system, "ndcg": gain(lists.get_group(user).to_numpy(), wanted, 10)}


def audience(model, later):
    """For items that a few known users had later. The peers leave out the same users, and guests."""
    log, feedback = model.log, model.feedback
    past = log.to_frame().assign(interest=feedback.weight(log) > 0, seen=feedback.is_seen(log))
    past = past[past["user"] != ""]
    activity = past.loc[past["interest"], "user"].value_counts()
    lately = past[past["interest"]].tail(len(past) // 10)["user"].value_counts().reindex(activity.index)
    takers = later.take(feedback.is_target(later)).to_frame()
    takers = takers[takers["user"].isin(activity.index) & takers["item"].isin(past["item"])]
    takers, by_item = takers.groupby("item")["user"].unique(), past.groupby("item")
    takers = takers[takers.map(len) >= FEWEST_TAKERS].sample(frac=1, random_state=0).head(MOST_ITEMS)
    ours = model.audience(takers.index, AUDIENCE).groupby("item")["user"]
    for item, wanted in takers.items():
        had = by_item.get_group(item)
        barred = had.loc[had["seen"] & model.exclude_seen, "user"]
        often = had.loc[had["interest"], "user"].value_counts().reindex(activity.index, fill_value=0)
        peers = {
            "most active": activity,
            "most active lately": lately.fillna(0) + activity / activity.max() / 2,
            "had it most often": often + activity / activity.max() / 2,
        }
        lists = {
            name: scores.drop(barred, errors="ignore").nlargest(AUDIENCE).index
            for name, scores in peers.items()
        }
        wanted = np.setdiff1d(wanted, barred)
        for system, users in (lists | {"audience": ours.get_group(item)}).items() if len(wanted) else ():
            users = np.array(users, object)
            found = {"ndcg": gain(users, wanted, AUDIENCE), "takers": np.isin(users, wanted).sum()}
            yield {"asked": AUDIENCE, "system": system, **found}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log")
    parser.add_argument("--items", help="the catalogue, whose titles tell variants")
    parser.add_argument("--later", help="the events to hold out, in place of the log's last tenth")
    parser.add_argument("--only", choices=["together", "again", "audience"])
    args = parser.parse_args()
    log = read_log(args.log, items=args.items)
    cut = int(np.quantile(log.time, 0.9))
    past, later = (
        (log, read_log(args.later)) if args.later else (log.until(cut), log.between(cut, log.time[-1]))
    )
    model = DLDA().fit(past)
    for measure in (together, again, audience):
        if args.only in (None, measure.__name__):
            print(summary(measure(model, later)).to_string(), flush=True)


if __name__ == "__main__":
    main()
