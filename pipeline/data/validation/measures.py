"""Figures about one log, for the suites to judge."""

from typing import Any, NamedTuple

import numpy as np

from pipeline.config.reading import DataSettings
from pipeline.data.log import DAY, SECOND, Array, EventLog


class Repeats(NamedTuple):
    user: str = ""
    item: str = ""
    events: int = 0
    share: float = 0.0  # of the item's events


def most_repeated(log: EventLog) -> Repeats:
    """The user who has one item far more often than others have any, and so makes up much of its events."""
    pair = log.user.astype(np.int64) * len(log.items) + log.item
    pairs, counts = np.unique(pair, return_counts=True)
    user, item = np.divmod(pairs, len(log.items))
    share = counts / np.bincount(log.item)[item]
    odd = (counts >= max(20, 5 * int(np.quantile(counts, 0.99, method="lower")))) & (share > 0.25)
    # A customer who reorders every week is loyal. A loop runs many times a day.
    rows = np.isin(pair, pairs[odd])
    days = np.unique(np.stack([np.searchsorted(pairs, pair[rows]), log.time[rows] // DAY]), axis=1)[0]
    odd &= counts >= 5 * np.bincount(days, minlength=len(pairs))
    if not odd.any():
        return Repeats()
    at = np.argmax(counts * odd)
    return Repeats(log.users.ids[user[at]], log.items.ids[item[at]], int(counts[at]), float(share[at]))


def usual_ratings(log: EventLog, after: int | None = None) -> Array:
    """The ratings after a time, or all, without those of any user who gave an outsize share of them."""
    assert log.rating is not None
    rows = ~np.isnan(log.rating) & (after is None or log.time > after)
    counts = np.bincount(log.user[rows], minlength=len(log.users))
    usual = rows & (counts <= max(20, _outsize_share(log) * counts.sum()))[log.user]
    return np.asarray(log.rating[rows if after is None and not usual.any() else usual])


def _outsize_share(log: EventLog) -> float:
    return max(0.2, 5 / len(log.users))


def summarise(log: EventLog, settings: DataSettings) -> dict[str, float]:
    first = np.full(len(log.users), np.iinfo(np.int64).max)
    np.minimum.at(first, log.user, log.time)
    returning = np.bincount(log.user[log.time > first[log.user]], minlength=1) > 0
    changes = np.flatnonzero(np.diff(log.time)) + 1
    measures: dict[str, Any] = {
        "users": len(log.users),
        "items": len(log.items),
        "returning_users": np.count_nonzero(returning),
        "commonest_time_share": np.diff(changes, prepend=0, append=len(log)).max() / len(log),
    }
    busiest = np.bincount(log.user).max() / len(log)
    if len(log.users) >= 50 or busiest > _outsize_share(log):
        measures["busiest_user_share"] = busiest
    if len(log) >= 3 * len(log.items) > 6 and len(changes) > 1 and not settings.columns.timestamp:
        one_time = np.zeros(len(log.items), np.int64)
        one_time[log.item] = log.time
        measures["times_belong_to_items"] = (log.time == one_time[log.item]).all()
    if log.rating is not None:
        measures["rating_range"] = np.nanmax(log.rating) - np.nanmin(log.rating)
    if settings.time_format != "seconds":
        measures["tiny_time_share"] = np.mean((log.time >= 0) & (log.time < 10**6 * SECOND))
    if log.rating is not None and log.declared_scale is None:
        values = np.unique(log.rating[~np.isnan(log.rating)])
        measures["whole_rating_values"] = len(values) if (values == np.round(values)).all() else 0
        for role, ids in (("user", log.users.ids), ("item", log.items.ids)):
            measures[f"{role}s_like_ratings"] = len(ids) < len(values) and _like_ratings(
                list(ids[:30]), values
            )
    return {name: float(value) for name, value in measures.items()}


def _like_ratings(ids: list[str], ratings: Array) -> bool:
    """Whether the ids are a handful of small numbers, while the ratings are many whole ones."""
    small = len(ids) <= 21 and all(text.replace(".", "", 1).isdecimal() and float(text) <= 10 for text in ids)
    return small and len(ratings) > 11 and bool((ratings == np.round(ratings)).all())


def rating_bounds(log: EventLog) -> dict[str, float]:
    """The declared scale, or else fences almost a whole scale's width beyond the usual ratings."""
    if log.rating is None or not len(log):
        return {}
    if log.declared_scale:
        low, high = log.declared_scale
    else:
        low, high = np.quantile(usual_ratings(log), [0.1, 0.9], method="nearest").tolist()
        width = 0.9 * max(high - min(low, 0), 3)
        low, high = round(low - width, 6), round(high + width, 6)
    return {"lowest_rating": low, "highest_rating": high}
