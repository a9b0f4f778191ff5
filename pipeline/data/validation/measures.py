"""Figures about one log, for the suites to judge."""

from typing import Any

import numpy as np

from pipeline.config.reading import DataSettings
from pipeline.data.log import SECOND, Array, EventLog
from pipeline.data.times import placeholders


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
    # One is a stray, however small the log.
    measures["placeholder_time_share"] = max(placeholders(log.time).sum() - 1, 0) / len(log)
    if len(log.users) >= 50:
        measures["busiest_user_share"] = np.bincount(log.user).max() / len(log)
    if log.rating is not None:
        measures["rating_range"] = np.ptp(log.rating)
    if settings.time_format != "seconds":
        measures["tiny_time_share"] = np.mean((log.time >= 0) & (log.time < 10**6 * SECOND))
    if log.rating is not None and log.declared_scale is None:
        values = np.unique(log.rating)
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
        low, high = np.quantile(log.rating, [0.1, 0.9], method="nearest").tolist()
        width = 0.9 * max(high - min(low, 0), 3)
        low, high = round(low - width, 6), round(high + width, 6)
    return {"lowest_rating": low, "highest_rating": high}
