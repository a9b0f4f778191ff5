"""Seeded logs with known sessions, topics, influence and tastes, for tests and benchmarks."""

from dataclasses import dataclass

import numpy as np

from pipeline.data.log import DAY, SECOND, UNKNOWN, Array, EventLog, Vocabulary
from pipeline.errors import InputError

START = 1_577_836_800 * SECOND  # 1 January 2020
# A user has at most one session a fortnight, so any δ from half a day to a week finds them all.
SLOTS = 26
SLOT = 14 * DAY
SESSION_WIDTH = DAY // 8
EVENTS_PER_SESSION = 6
FOLLOWERS_PER_LEADER = 4
OFF_TOPIC = 0.1


@dataclass(frozen=True)
class Planted:
    """A log and the truth behind it, by the log's own rows, users and items."""

    log: EventLog
    session: Array  # for each row
    session_topic: Array
    item_topic: Array
    leader: Array  # for each user: whom they follow, in time and in taste, or UNKNOWN
    user_factors: Array
    item_factors: Array
    user_bias: Array
    item_bias: Array


def generate(
    users: int,
    items: int,
    events: int,
    seed: int = 0,
    *,
    topics: int = 8,
    factors: int = 4,
    influence: float = 0.3,
    noise: float = 0.5,
) -> Planted:
    """Exactly `events` ratings from 1 to 5, of distinct pairs, over the year 2020.

    A follower copies the share `influence` of their events from their leader, a few days later.
    Users and items that draw no event are left out.
    """
    if min(users, items, events, topics, factors) < 1 or events > users * items // 2:
        raise InputError("Ask for at least one of everything, and at most half of users × items events.")
    rng = np.random.default_rng(seed)
    topics = min(topics, items)
    leaders = -(-users // (FOLLOWERS_PER_LEADER + 1))
    rank = rng.permutation(users)
    family = np.argsort(rank)[rank % leaders]  # a leader heads their own family
    follows = family != np.arange(users)
    item_topic = rng.permutation(items) % topics
    slot_topic = _slot_topics(rng, family, topics)

    user, item, slot = _draw_events(rng, events, family, slot_topic, item_topic, influence)
    phase = rng.integers(0, SLOT, users)[family] + follows * rng.integers(DAY, 4 * DAY, users)
    time = START + (slot * SLOT + phase[user] + rng.integers(0, SESSION_WIDTH, events)) // SECOND * SECOND

    own = rng.normal(size=(users, factors))
    user_factors = np.where(follows[:, None], 0.9 * own[family] + 0.436 * own, own)
    themes = rng.normal(size=(topics, factors))
    item_factors = (0.6 * themes[item_topic] + 0.8 * rng.normal(size=(items, factors))) * 0.7 / factors**0.5
    user_bias, item_bias = rng.normal(0, 0.35, users), rng.normal(0, 0.45, items)
    value = 3.4 + user_bias[user] + item_bias[item] + rng.normal(0, noise, events)
    for factor in range(factors):
        value += user_factors[user, factor] * item_factors[item, factor]

    # The events are in order of user and item already, so a stable sort gives the log's own order.
    order = np.argsort(time, kind="stable")
    user, item, slot = user[order], item[order], slot[order]
    rating = np.clip(np.round(value[order]), 1, 5)
    log = EventLog(_names("u", users), _names("i", items), user, item, time[order], rating=rating)
    log = log.take(slice(None))
    kept_users, kept_items = np.flatnonzero(np.bincount(user)), np.flatnonzero(np.bincount(item))
    position = np.full(users, UNKNOWN)
    position[kept_users] = np.arange(len(kept_users))
    cell = user.astype(np.int64) * SLOTS + slot
    visited = np.bincount(cell, minlength=users * SLOTS) > 0
    return Planted(
        log=log,
        session=(np.cumsum(visited) - 1)[cell],
        session_topic=slot_topic.ravel()[visited],
        item_topic=item_topic[kept_items],
        leader=np.where(follows, position[family], UNKNOWN)[kept_users],
        user_factors=user_factors[kept_users],
        item_factors=item_factors[kept_items],
        user_bias=user_bias[kept_users],
        item_bias=item_bias[kept_items],
    )


def _names(prefix: str, count: int) -> Vocabulary:
    return Vocabulary(f"{prefix}{number:0{len(str(count))}}" for number in range(count))


def _slot_topics(rng: np.random.Generator, family: Array, topics: int) -> Array:
    """What each user would look for in each slot: mostly their family's topic of that half-year."""
    shape = (len(family), SLOTS)
    early, late, sideline = rng.integers(0, topics, (3, len(family), 1))
    main = np.where(np.arange(SLOTS) < rng.integers(0, SLOTS, (len(family), 1)), early, late)
    topic: Array = np.where(rng.random(shape) < 0.75, main, sideline)[family]
    return topic


def _appeal(rng: np.random.Generator, items: int) -> Array:
    """Slots × items. Popularity is long-tailed, and a third of the items rise and fade."""
    peak = rng.uniform(0, SLOTS, items)
    wave = 0.05 + 4 * np.exp(-0.5 * ((np.arange(SLOTS)[:, None] - peak) / 2) ** 2)
    appeal: Array = rng.lognormal(0, 1.1, items) * np.where(rng.random(items) < 1 / 3, wave, 1)
    return appeal


def _draw_items(
    rng: np.random.Generator, appeal: Array, item_topic: Array, slot: Array, topic: Array
) -> Array:
    by_topic = np.argsort(item_topic, kind="stable")
    ends = np.cumsum(np.bincount(item_topic))
    first, last = np.r_[0, ends[:-1]][topic], ends[topic]
    mass = np.r_[0, np.cumsum(appeal[:, by_topic])]
    row = slot * len(item_topic)
    low, high = mass[row + first], mass[row + last]
    found = np.searchsorted(mass, low + rng.random(len(slot)) * (high - low), side="right") - 1
    item: Array = by_topic[np.clip(found - row, first, last - 1)]
    return item


def _draw_events(
    rng: np.random.Generator,
    events: int,
    family: Array,
    slot_topic: Array,
    item_topic: Array,
    influence: float,
) -> tuple[Array, Array, Array]:
    """User, item and slot of each event, in order of user and item."""
    users, items = len(family), len(item_topic)
    follows = family != np.arange(users)
    activity = rng.lognormal(0, 1, users) * np.where(follows, 1, 2)
    activity = np.minimum(activity * events / activity.sum(), items / 2)
    visits = np.clip(np.ceil(activity / EVENTS_PER_SESSION), 1, SLOTS).astype(np.int64)
    visited_slots = rng.permuted(np.tile(np.arange(SLOTS), (users, 1)), axis=1)
    appeal = _appeal(rng, items)

    drawn = np.empty(0, dtype=np.int64)  # (user × items + item) × SLOTS + slot
    off_topic = OFF_TOPIC
    while len(drawn) < events:
        counts = rng.multinomial(int(1.5 * (events - len(drawn))) + 16, activity / activity.sum())
        user = np.repeat(np.arange(users), counts)
        slot = visited_slots[user, rng.integers(0, visits[user])]
        strays = rng.random(len(user)) < off_topic
        topic = np.where(strays, rng.choice(item_topic, len(user)), slot_topic[user, slot])
        item = _draw_items(rng, appeal, item_topic, slot, topic)
        copies = np.flatnonzero((follows & (counts[family] > 0))[user] & (rng.random(len(user)) < influence))
        leader = family[user[copies]]
        source = (np.cumsum(counts) - counts)[leader] + rng.integers(0, counts[leader])
        item[copies], slot[copies] = item[source], slot[source]

        fresh = (user * items + item) * SLOTS + slot
        had = len(drawn)
        drawn = _one_per_pair(rng, np.r_[drawn, fresh])
        if len(drawn) - had < len(fresh) / 10:
            # So dense that users have run out of their topics' items.
            off_topic, appeal = 2 * off_topic, np.sqrt(appeal)
    drawn = np.delete(drawn, rng.choice(len(drawn), len(drawn) - events, replace=False))
    pair, slot = np.divmod(drawn, SLOTS)
    return (pair // items).astype(np.int32), (pair % items).astype(np.int32), slot


def _one_per_pair(rng: np.random.Generator, drawn: Array) -> Array:
    """Keeping a random repeat, not the earliest, spreads the events evenly over the year."""
    drawn = np.sort(drawn)
    starts = np.flatnonzero(np.diff(drawn // SLOTS, prepend=-1))
    kept: Array = drawn[starts + rng.integers(0, np.diff(starts, append=len(drawn)))]
    return kept
