"""The statistics that features and candidate sources share, worked out plainly from the shop's rows."""

from collections import Counter
from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd

from pipeline.data.log import DAY
from pipeline.ranking.statistics.embeddings import SvdEmbeddings
from tests.ranking.features.shop import shop


def half_lives():
    size = shop().fitted_interactions
    return [*np.geomspace(8, size / 4, 7), 4 * size]


@cache
def decayed_count(half_life):
    """Return each item's users at their highest weight. One who comes back makes up what has faded."""
    rows = shop().rows.query("weight > 0")
    before = rows.assign(top=rows.groupby(["user", "item"])["weight"].cummax())
    before = before.groupby(["user", "item"])["top"].shift(fill_value=0)
    lapse = (shop().age_at(rows["previous_time"].fillna(0)) - rows["age"]) * rows["is_interaction"]
    added = (rows["weight"] - before * 2 ** (-lapse / half_life)).clip(lower=0)
    return shop().by_item((added * 2 ** (-rows["age"] / half_life)).groupby(rows["item"]).sum())


@cache
def first_interactions():
    """Return each user's first with each item. `depth` counts their earlier events of any kind."""
    rows, times = shop().rows, shop().rows.groupby("user")["time"]
    rows = rows.assign(
        depth=times.rank(method="min") - 1, returning=rows["time"] - times.transform("min") >= DAY
    )
    return rows[rows["is_interaction"]].drop_duplicates(["user", "item"])


def users_per_item():
    return shop().by_item(first_interactions()["item"].value_counts())


def item_ages():
    return shop().by_item(shop().interactions.groupby("item")["age"].max())


def counted_links(network):
    """Return a fitted network as a dense matrix of sources × targets."""
    return shop().context.get(network).learned.matrix(shop().items, shop().items).toarray()


def _latest_interactions(item, most):
    """Return the latest on an item, with how many came after each. Ties are all in or all out."""
    rows = _interactions_by_item().get(item, [])
    times = np.array([time for _, time in rows])
    later = (times > times[:, None]).sum(axis=1)
    is_kept = (times >= times[:, None]).sum(axis=1) <= most
    return [(*row, count) for row, count, kept in zip(rows, later, is_kept, strict=True) if kept][::-1]


@cache
def _interactions_by_item():
    return {
        item: [*zip(own["user"], own["time"], strict=True)]
        for item, own in shop().interactions.groupby("item")
    }


@cache
def live_links(user):
    """Return the links to each item: near the user's last items, soon after them, and right after."""
    near, soon_after, right_after = np.zeros((3, shop().items))
    times = user.weighted_times
    sources = times.index[times.rank(method="min", ascending=False) <= 10]
    for source in sources:
        looks, seen = _latest_interactions(source, min(64, 256 // len(sources))), {user.code}
        total = 2 + sum(8 / (8 + later) for *_, later in looks)
        for other, time, later in looks:
            if other not in seen:
                seen.add(other)
                own, share = shop().timelines[other], 8 / (8 + later) / total
                first, last = np.minimum(own["time"], time), np.maximum(own["time"], time)
                span = np.searchsorted(own["time"], last, "right") - np.searchsorted(own["time"], first)
                counts = (span <= 12) & (own["weight"] > 0) & (own["item"] != source)
                np.add.at(near, own["item"][counts], user.recent[source] * share / span[counts])
                counts &= own["time"] > time
                np.add.at(
                    soon_after, own["item"][counts], user.last[source] * share / (span[counts] - 1) ** 2
                )

    tied = (user.rows["time"] == user.rows["time"].max()).sum()
    for source in times.index[times == user.rows["time"].max()] if tied <= 3 else ():
        sums, total, seen = np.zeros(shop().items), 2, {user.code}
        for other, time, later in _latest_interactions(source, 400 // tied):
            after = shop().timelines[other][shop().timelines[other]["time"] > time]
            after = after[after["time"] == after["time"][:1]]
            if other not in seen and 0 < len(after) <= 3:
                targets = after["item"][(after["weight"] > 0) & (after["item"] != source)]
                np.add.at(sums, targets, 32 / (32 + later) / len(after))
                total += 32 / (32 + later)
            seen.add(other)
        right_after += sums / total / tied
    return near, soon_after, right_after


@cache
def interactions_with_earlier_items(most):
    """Return each one's item and age, its user's `most` items before it, and how many came after each.

    An interaction with one of those very items is left out.
    """
    found = []
    for row in shop().interactions.itertuples():
        own = shop().timelines[row.user]
        is_earlier = (own["time"] < row.time) & (own["weight"] > 0)
        times, items = own["time"][is_earlier], own["item"][is_earlier]
        later = len(times) - np.searchsorted(times, times, "right")
        if row.item not in items[later < most]:
            found.append((row.item, row.age, items[later < most], later[later < most]))
    return found


def svd_vectors():
    return shop().padded(shop().context.get(SvdEmbeddings).learned.vectors)


@cache
def word_vectors():
    """Return items × terms: the TF-IDF of each title's words, and of the pairs that two titles share."""
    titles = [title.split() for title in shop().log.catalogue.titles(shop().state.items.ids)]
    terms = [
        dict.fromkeys(words, 1.0) | dict.fromkeys(map(" ".join, pairwise(words)), 0.5) for words in titles
    ]
    holders = pd.Series(Counter(term for own in terms for term in own))
    holders = holders[(holders > 1) | ~holders.index.str.contains(" ")]
    table = pd.DataFrame(terms, columns=holders.index).fillna(0) * np.log((len(titles) + 1) / holders)
    return unit(table.to_numpy())


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-30)


def followed_links(network, user, most):
    """Return the links from the user's `most` last items and all that tie with those, and 0 for others."""
    is_followed = shop().by_item(user.weighted_times.rank(method="min", ascending=False) <= most)
    return is_followed[:, None] * counted_links(network)
