"""How a log compares with the last accepted snapshot."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.data.ids import GUEST_WORDS, NO_ID, NULL_MARKS
from pipeline.data.log import DAY, UNKNOWN, Array, EventLog, Vocabulary, iso_time
from pipeline.data.validation.measures import usual_ratings
from pipeline.data.validation.suites import example_rows

_STRETCH = 65_536


@dataclass(frozen=True)
class Change:
    measures: dict[str, float]
    words: dict[str, object]
    lost_examples: list[dict[str, str]]


def steady_times(time: Array) -> Array:
    """The times without the few strays that lie far outside the rest."""
    few = min(max(2, len(time) // 1000), (len(time) - 1) // 2)
    low, high = time[few], time[-few - 1]
    reach = max((high - low) // 10, DAY)
    return time[np.searchsorted(time, low - reach) : np.searchsorted(time, high + reach, side="right")]


def compare(log: EventLog, previous: EventLog, is_posted: bool = False) -> Change:
    """Return the figures that `continuity.json` judges. `is_posted` says that the new events were posted."""
    times, before = steady_times(log.time), steady_times(previous.time)
    # One step in from each end, since a stray may also lie close by.
    start, end = times[min(1, len(times) - 1)], times[max(len(times) - 2, 0)]
    held = _held(log, previous)
    # Rows whose id stands for none are no loss.
    held |= np.isin(previous.user, _standing_for_none(previous.users, log.users))
    held |= np.isin(previous.item, _standing_for_none(previous.items, log.items))
    shared = (previous.time >= start) & (previous.time <= min(end, before[-1]))
    lost_end = ~held & (previous.time > end) & (previous.time <= before[-1])
    measures = {
        "held_share": float(held[shared].mean()) if shared.any() else 0.0,
        "events_lost_at_end": float(lost_end.sum()),
        "size_ratio": len(log) / len(previous),
        "ratings_came_or_went": float((log.rating is None) != (previous.rating is None)),
    }
    words: dict[str, object] = {
        "span": f"{iso_time(times[0])} to {iso_time(times[-1])}",
        "previous_span": f"{iso_time(before[0])} to {iso_time(before[-1])}",
    }
    if log.rating is not None and previous.rating is not None:
        off_scale, unused = _scale_shares(log, previous, before[-1])
        if is_posted:  # Such ratings are on the scale, and nobody can mend them, so they only get a warning.
            measures["unused_scale_share"], unused = unused, 0
        measures["off_scale_share"] = max(off_scale, unused / 10)
        for key, ratings in (("scale", log.rating), ("previous_scale", previous.rating)):
            words[key] = f"{np.nanmin(ratings):g} to {np.nanmax(ratings):g}"
    lost = np.flatnonzero(shared & ~held)[:5]
    return Change(measures, words, example_rows(previous.take(lost).to_frame()))


def _standing_for_none(before: Vocabulary, now: Vocabulary) -> Array:
    """Return the codes of the earlier ids, such as NULL, that are no longer read as ids."""
    spellings = {text.lower() for text in (*NO_ID, *NULL_MARKS, *GUEST_WORDS)}
    return before.lookup(text for text in before.ids if text.lower() in spellings and text not in now)


def _held(log: EventLog, previous: EventLog) -> Array:
    """Which earlier events the log still has. A later one of the same user and item stands in for each."""
    user = log.users.lookup(previous.users.ids)[previous.user]
    item = log.items.lookup(previous.items.ids)[previous.item]

    def holds(rows: Array, events: Array | slice) -> Array:
        same = (log.user[rows] == user[events]) & (log.item[rows] == item[events])
        return np.asarray(same & (log.time[rows] >= previous.time[events]))

    # Most events are unchanged, and so stand at the same place among those of their time.
    held = np.empty(len(previous), bool)
    for start in range(0, len(previous), _STRETCH):
        part = slice(start, start + _STRETCH)
        time = previous.time[part]
        place = np.arange(start, start + len(time)) - np.searchsorted(previous.time, time)
        held[part] = holds(np.minimum(place + np.searchsorted(log.time, time), len(log) - 1), part)

    sought = np.flatnonzero(~held & (user != UNKNOWN) & (item != UNKNOWN))
    rows = np.flatnonzero(np.isin(np.arange(len(log.users)), user[sought])[log.user])
    pairs = log.user[rows].astype(np.int64) * len(log.items) + log.item[rows]
    order = np.argsort(pairs, kind="stable")
    wanted = user[sought].astype(np.int64) * len(log.items) + item[sought]
    held[sought] = holds(rows[order[np.searchsorted(pairs[order], wanted, side="right") - 1]], sought)
    return held


def _scale_shares(log: EventLog, previous: EventLog, previous_end: int) -> tuple[float, float]:
    """Return two signs of another rating scale.

    The first is the largest share of one log's ratings that lies outside the other's range. The second is
    the share of the earlier ratings that lies outside the range of the new ones.
    """
    assert log.rating is not None and previous.rating is not None
    if log.declared_scale and log.declared_scale != previous.declared_scale:
        return 0.0, 0.0

    def outside(ratings: Array, others: Array, scale: tuple[float, float] | None = None) -> float:
        low, high = scale or (np.nanmin(others), np.nanmax(others))
        return float(np.mean((ratings < low) | (ratings > high)))

    ratings, before = usual_ratings(log), usual_ratings(previous)
    shares = [outside(ratings, previous.rating, log.declared_scale), outside(before, log.rating)]
    # A change that only the newest events show would drown in a long history.
    fresh = usual_ratings(log, previous_end)
    if len(fresh) >= 30:
        shares.append(outside(fresh, previous.rating, log.declared_scale) / 2)
    return max(shares), outside(before, fresh) if len(fresh) >= 200 else 0.0


def _rating_drift(new: Array, old: Array) -> dict[str, float]:
    new, old = (np.sort(side[~np.isnan(side)]) for side in (new, old))
    if not len(new) or not len(old):
        return {}
    values = np.union1d(new, old)
    new_below, old_below = (np.searchsorted(side, values, "right") / len(side) for side in (new, old))
    distance = np.abs(new_below - old_below).max()
    return {"rating_mean_change": new.mean() - old.mean(), "rating_ks_distance": distance}


def drift(log: EventLog, previous: EventLog) -> dict[str, float]:
    """The events since the previous snapshot, against its own last stretch of the same length."""
    end, latest = steady_times(previous.time)[-1], steady_times(log.time)[-1]
    figures: dict[str, Any] = {
        "events_ratio": len(log) / len(previous),
        "new_user_share": np.mean(previous.users.lookup(log.users.ids) == UNKNOWN),
        "new_item_share": np.mean(previous.items.lookup(log.items.ids) == UNKNOWN),
    }
    fresh = slice(*np.searchsorted(log.time, [end, latest], side="right"))
    figures["new_events"] = count = len(log.time[fresh])
    if count:
        since = max(end - max(latest - end, 7 * DAY), steady_times(previous.time)[0])
        recent = slice(*np.searchsorted(previous.time, [since - 1, end], side="right"))
        figures["activity_ratio"] = count / len(previous.time[recent]) * ((end - since) / (latest - end))
        if log.rating is not None and previous.rating is not None:
            figures |= _rating_drift(log.rating[fresh], previous.rating[recent])
    return {name: float(value) for name, value in figures.items()}
