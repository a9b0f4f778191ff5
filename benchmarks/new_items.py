"""Simulated visits to a site with 50 new items: the clicks that their place loses, beside even rotation.

python -m benchmarks.new_items LOG --items CATALOGUE [--lists N] [--seeds N]
"""

import argparse

import numpy as np
import pandas as pd

from pipeline import DLDA, read_log
from pipeline.data.log import SECOND
from pipeline.ranking.new_items import ENOUGH_USERS

NEW_ITEMS, USERS, LENGTH, AT_ONCE = 50, 1000, 10, 50
RATES = {
    "five good": lambda rng: np.where(rng.permutation(NEW_ITEMS) < 5, 0.2, 0.02),
    "skewed": lambda rng: 0.04 * rng.lognormal(0, 0.8, NEW_ITEMS),
    "even": lambda rng: rng.uniform(0.01, 0.2, NEW_ITEMS),
}


def visited(model, chances, lists, rng):
    """Show so many lists, post what became of their last place, and return the regret and each item's places.

    chances: users × new items, the chance of a click.
    The regret is the clicks lost against each user's best item, as a share of what even rotation loses.
    An item that has risen into the list's ordinary places is open to neither.
    """
    start, places, lost, lost_by_rotation = int(model.log.time[-1]) // SECOND, [], 0, 0
    for step in range(lists // AT_ONCE):
        users = rng.choice(chances.index, AT_ONCE, replace=False)
        listed = model.recommend(users, LENGTH, repeats="mixed", horizon="later")
        shown, own = listed[listed["rank"] == LENGTH], chances.loc[users].to_numpy(copy=True)
        column = chances.columns.get_indexer(listed["item"]).reshape(AT_ONCE, LENGTH)
        chance = np.where(column[:, -1] < 0, 0, own[np.arange(AT_ONCE), column[:, -1]])
        row, rank = np.nonzero(column[:, :-1] >= 0)
        own[row, column[row, rank]] = np.nan
        lost += (np.nanmax(own, axis=1) - chance).sum()
        lost_by_rotation += (np.nanmax(own, axis=1) - np.nanmean(own, axis=1)).sum()
        events = shown[["user", "item"]].assign(event="impression", timestamp=start + 3600 * (step + 1))
        clicks = events[rng.random(len(events)) < chance].assign(event="purchase")
        model.update(pd.concat([events, clicks]))
        places += shown["item"].tolist()
    return lost / lost_by_rotation, pd.Series(places).value_counts().reindex(chances.columns, fill_value=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log")
    parser.add_argument("--items", required=True, help="the catalogue, with titles")
    parser.add_argument("--lists", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    log, rng, rows = read_log(args.log, items=args.items), np.random.default_rng(0), []
    new = rng.choice(np.intersect1d(log.items.ids, log.catalogue.ids.ids), NEW_ITEMS, replace=False)
    fitted = DLDA().fit(log.take(~np.isin(log.items.ids, new)[log.item]))
    buyers = fitted.log.to_frame().groupby("item")["user"].nunique()
    others = np.setdiff1d(fitted.items.ids, [*new, *buyers.index[buyers >= ENOUGH_USERS]])
    fitted.rules = {"new_items": 1 / LENGTH, "deny": others.tolist()}  # So that no other item is new.
    users = rng.permutation(fitted.log.without_guests().users.ids)[:USERS]
    scores = fitted.recommend(users, NEW_ITEMS, allow=new).pivot(index="user", columns="item", values="score")
    suits = np.exp(scores - scores.mean())
    suits = suits.div(suits.mean(axis=1), axis=0)
    for name, rates in RATES.items():
        for words_matter in (False, True):
            for seed in range(args.seeds):
                rng, model = np.random.default_rng(seed), fitted.without_users([])
                chances = (suits**words_matter * rates(rng)).clip(upper=0.9)
                regret, places = visited(model, chances, args.lists, rng)
                found = {"regret": regret, "fewest places": places.min()}
                rows.append({"rates": name, "words matter": words_matter, **found})
    print(
        pd.DataFrame(rows).groupby(["rates", "words matter"], sort=False).agg(["mean", "min", "max"]).round(2)
    )


if __name__ == "__main__":
    main()
