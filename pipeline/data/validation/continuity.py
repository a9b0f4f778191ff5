"""How a log compares with the last accepted snapshot."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.data.id_set import IdSet, id_hashes
from pipeline.data.ids import GUEST_WORDS, NO_ID, NULL_MARKS
from pipeline.data.log import DAY, UNKNOWN, Array, EventLog, Vocabulary, iso_time
from pipeline.data.parts import Part
from pipeline.data.validation.measures import usual_ratings
from pipeline.data.validation.outline import Outline, Sample
from pipeline.data.validation.suites import example_rows

_STRETCH = 65_536


@dataclass(frozen=True)
class Change:
    measures: dict[str, float]
    words: dict[str, object]
    lost_examples: list[dict[str, str]]


def compare(log: Outline, previous: Outline, is_posted: bool = False) -> Change:
    """Return the figures that `continuity.json` judges. `is_posted` says that the new events were posted."""
    times, before = log.steady_times, previous.steady_times
    # One step in from each end, since a stray may also lie close by.
    start, end = int(times[min(1, len(times) - 1)]), int(times[max(len(times) - 2, 0)])
    shared = previous.log.events_between(start - 1, min(end, previous.end))
    lost, lost_at_end, examples = _losses(log, previous, start, end)
    ratings, earlier_ratings = log.sample.rating, previous.sample.rating
    measures = {
        "held_share": max(shared - lost, 0) / shared if shared else 0.0,
        "events_lost_at_end": float(lost_at_end),
        "size_ratio": len(log) / len(previous),
        "ratings_came_or_went": float((ratings is None) != (earlier_ratings is None)),
    }
    words: dict[str, object] = {
        "span": f"{iso_time(times[0])} to {iso_time(times[-1])}",
        "previous_span": f"{iso_time(before[0])} to {iso_time(before[-1])}",
    }
    if ratings is not None and earlier_ratings is not None:
        off_scale, unused = scale_shares(log, previous)
        if is_posted:  # Such ratings are on the scale, and nobody can mend them, so they only get a warning.
            measures["unused_scale_share"], unused = unused, 0
        measures["off_scale_share"] = max(off_scale, unused / 10)
        for key, values in (("scale", ratings), ("previous_scale", earlier_ratings)):
            words[key] = f"{np.nanmin(values):g} to {np.nanmax(values):g}"
    return Change(measures, words, example_rows(examples.to_frame()))


def _losses(log: Outline, previous: Outline, start: int, end: int) -> tuple[float, int, EventLog]:
    """Return how many earlier events the log lacks from `start` to `end`, how many after that, and examples.

    An event that is not where it was is sought in all later parts. If very many are, a sample of them is.
    """
    missing, lost_at_end = Sample(), 0
    for part in previous.parts_not_in(log):
        if part.last < start or part.first > previous.end:
            continue
        events = part.load()
        # Rows whose id stands for none are no loss.
        sought = (events.time >= start) & (events.time <= previous.end)
        sought &= ~np.isin(events.user, _standing_for_none(events.users, log.users))
        sought &= ~np.isin(events.item, _standing_for_none(events.items, log.items))
        near = [
            other
            for other in log.log.parts
            if other.last >= part.first and (other.first <= part.last or part.last > end)
        ]
        lacking = _lacking(near, events, sought)
        lost_at_end += int(np.sum(lacking & (events.time > end)))
        missing.add(events.take(lacking & (events.time <= end)))
    events = missing.log()
    later = [part for part in log.log.parts if len(events) and part.first > events.time[0]]
    lost = np.flatnonzero(_lacking(later, events, np.ones(len(events), bool)))
    return len(lost) / missing.share, lost_at_end, events.take(lost[:5])


def _lacking(parts: list[Part], events: EventLog, sought: Array) -> Array:
    """Tell for each event whether it is `sought`, and none of the parts has it."""
    lacking = sought.copy()
    for part in parts:
        if len(rows := np.flatnonzero(lacking & (events.time <= part.last))):
            lacking[rows] = ~_held(part.load(), events.take(rows))
    return lacking


def _standing_for_none(before: Vocabulary, now: IdSet) -> Array:
    """Return the codes of the earlier ids, such as NULL, that are no longer read as ids."""
    spellings = {text.lower() for text in (*NO_ID, *NULL_MARKS, *GUEST_WORDS)}
    codes = np.array([code for code, text in enumerate(before.ids) if text.lower() in spellings], np.int32)
    return np.asarray(codes[~now.has(id_hashes(before.ids[codes]))])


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


def scale_shares(outline: Outline, earlier: Outline) -> tuple[float, float]:
    """Return two signs of another rating scale.

    The first is the largest share of one log's ratings that lies outside the other's range. The second is
    the share of the earlier ratings that lies outside the range of the new ones.
    """
    log, previous = outline.sample, earlier.sample
    assert log.rating is not None and previous.rating is not None
    if log.declared_scale and log.declared_scale != previous.declared_scale:
        return 0.0, 0.0

    def outside(ratings: Array, others: Array, scale: tuple[float, float] | None = None) -> float:
        low, high = scale or (np.nanmin(others), np.nanmax(others))
        return float(np.mean((ratings < low) | (ratings > high)))

    ratings, before = usual_ratings(log), usual_ratings(previous)
    shares = [outside(ratings, previous.rating, log.declared_scale), outside(before, log.rating)]
    # A change that only the newest events show would drown in a long history.
    fresh = np.empty(0) if outline.newest.rating is None else usual_ratings(outline.newest, earlier.end)
    if len(fresh) >= 30:
        shares.append(outside(fresh, previous.rating, log.declared_scale) / 2)
    return max(shares), outside(before, fresh) if len(fresh) >= 200 else 0.0


def _ratings_between(log: EventLog, after: int, until: int) -> Array:
    """Return the ratings that were given in this period, sorted."""
    rows = slice(*np.searchsorted(log.time, [after, until], side="right"))
    ratings = np.empty(0) if log.rating is None else log.rating[rows]
    return np.sort(ratings[~np.isnan(ratings)])


def _rating_drift(new: Array, old: Array) -> dict[str, float]:
    if not len(new) or not len(old):
        return {}
    values = np.union1d(new, old)
    new_below, old_below = (np.searchsorted(side, values, "right") / len(side) for side in (new, old))
    distance = np.abs(new_below - old_below).max()
    return {"rating_mean_change": new.mean() - old.mean(), "rating_ks_distance": distance}


def drift(log: Outline, previous: Outline) -> dict[str, float]:
    """The events since the previous snapshot, against its own last stretch of the same length."""
    end, latest = previous.end, log.end
    figures: dict[str, Any] = {
        "events_ratio": len(log) / len(previous),
        "new_user_share": np.mean(~previous.users.has(log.users.hashes)),
        "new_item_share": np.mean(~previous.items.has(log.items.hashes)),
    }
    figures["new_events"] = count = log.log.events_between(end, latest)
    if count:
        since = max(end - max(latest - end, 7 * DAY), int(previous.steady_times[0]))
        usual = previous.log.events_between(since - 1, end)
        figures["activity_ratio"] = count / usual * ((end - since) / (latest - end))
        if log.sample.rating is not None and previous.sample.rating is not None:
            figures |= _rating_drift(
                _ratings_between(log.covering(end + 1), end, latest),
                _ratings_between(previous.covering(since), since - 1, end),
            )
    return {name: float(value) for name, value in figures.items()}
