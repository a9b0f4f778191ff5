"""What the reranker knows of a candidate, its user, and the two together."""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import DAY, SECOND, UNKNOWN, Array
from pipeline.kernels.logarithm import log_in_place
from pipeline.kernels.simd import LANES, add, dot, load, multiply, spread, store
from pipeline.kernels.threads import kernel, subroutine
from pipeline.ranking import candidates, history
from pipeline.ranking import counts as totals
from pipeline.ranking.counts import Counts
from pipeline.ranking.history import LINKS, Scratch, Timeline
from pipeline.ranking.live_links import follow_last, follow_users
from pipeline.ranking.networks import Networks
from pipeline.ranking.opinions import liking
from pipeline.ranking.timelines import Store, first_from
from pipeline.ranking.words import Words, follow_words, word_cosines

# Each feature's group, in the order of the columns. Changing them changes the stored format.
_ITEM = {
    **{f"count_{trend}": "trend" if trend == 4 else "momentum" for trend in range(totals.TRENDS)},
    **dict.fromkeys(["returning_short", "returning_long", "light_short", "light_long", "depth"], "audience"),
    **dict.fromkeys(["rise_short", "rise", "rise_long", "age", "rest", "is_new"], "momentum"),
    "repeat_rate": "repeats",
}
_USER = dict.fromkeys(
    ["events", "lately", "idle", "idle_time", "tenure", "sitting", "usual_count", "usual_age", "repeating"],
    "habits",
)
_LINK = {
    **dict.fromkeys(["together", "together_last", "together_liked"], "together"),
    **dict.fromkeys(["following", "following_last", "next_live"], "following"),
    "near_live": "together",
    "right_after": "following",
}
_LINK_GAP = {f"{name}_gap": group for name, group in _LINK.items()}
_OWN = dict.fromkeys(
    ["had", "visits", "frequency", "had_lately", "last_had", "due", "weight", "against"], "repeats"
)
_CROWD = {"company_last": "company", "company": "company", "agreement": "agreement", "liking": "agreement"}
_CROWD |= dict.fromkeys(["company_now_last", "company_now"], "company")
_CROWD |= dict.fromkeys(["lift_last", "lift"], "following")
_WORDS = dict.fromkeys(["words_last", "words"], "words")
_MODEL = {
    "taste": "taste",
    "taste_rank": "taste",
    **dict.fromkeys(["like_last", "like", "like_liked"], "kinship"),
}
FEATURES = _ITEM | _USER | _LINK | _LINK_GAP | _OWN | _CROWD | _WORDS | _MODEL
ITEM_FEATURES = len(_ITEM)
COLUMN = {name: at for at, name in enumerate(FEATURES)}
_USER_AT, _LINK_AT, _OWN_AT, _CROWD_AT, _WORDS_AT, MODEL_AT = (
    COLUMN[next(iter(part))] for part in (_USER, _LINK, _OWN, _CROWD, _WORDS, _MODEL)
)
_LINK_SCALE, _WORDS_SCALE = np.float32(100), np.float32(20)
_LEAST_LOG_COUNT = -3.0


class Constants(NamedTuple):
    """Of the log that was fitted on."""

    ticks: int
    rating_spread: float


class Questions(NamedTuple):
    """Row r's timeline is start[r]:start[r + 1] of `events`."""

    user: Array
    start: Array
    events: Timeline
    is_next: Array  # the next item, and not lists for later
    now: Array
    before: Array  # other users' events from then on are unknown
    offered: Array  # rows × more candidates, or UNKNOWN


class Described(NamedTuple):
    item: Array  # rows × candidates, and then UNKNOWN
    own: Array  # per row: how many of the first are the state's own
    place: Array  # where each offered item stands among the candidates, or UNKNOWN
    table: Array  # rows × FEATURES × candidates. The model and the sums over arrivals fill in their own.
    shares: Array  # events × history.SHARES
    arrivals: Array  # per row: how many the counts held


@kernel
def describe(
    scratch: Scratch,
    counts: Counts,
    timelines: Store,
    networks: Networks,
    words: Words,
    constants: Constants,
    exclude_seen: bool,
    questions: Questions,
    found: Described,
    first: int,
    last: int,
) -> None:
    """Find the candidates of these rows, and their features as of the counts' moment."""
    for row in range(first, last):
        at = slice(questions.start[row], questions.start[row + 1])
        own, shares, now = history.part(questions.events, at), found.shares[at], questions.now[row]
        visits, sitting = history.read_own(scratch, counts, own, now, constants.rating_spread, shares)
        had, found.arrivals[row] = scratch.used[0], counts.arrivals[0]
        history.follow_links(scratch, networks.together, networks.following, own.item, shares)
        if questions.is_next[row]:  # For later they would add time and nothing else.
            follow_users(scratch, counts, timelines, questions.user[row], own, shares, questions.before[row])
            follow_last(scratch, counts, timelines, questions.user[row], own, shares, questions.before[row])
        follow_words(scratch, words, own.item, shares)

        chosen = found.item[row]
        count = found.own[row] = candidates.choose(scratch, counts, exclude_seen, chosen)
        for place, item in enumerate(questions.offered[row]):
            if item != UNKNOWN:
                count = candidates.offer(scratch, counts, item, exclude_seen, chosen, count)
                found.place[row, place] = scratch.place[scratch.slot[item]]

        table, chosen = found.table[row], chosen[:count]
        _of_items(counts, constants, chosen, table)
        _of_user(scratch, counts, constants, own, had, sitting, now, table[_USER_AT:_LINK_AT])
        _of_links(scratch, chosen, found.own[row], table[_LINK_AT:_OWN_AT])
        _of_own(scratch, chosen, visits, table[_OWN_AT:_CROWD_AT])
        cosines(networks.company, own.item, shares[:, history.LAST], chosen, table[_CROWD_AT])
        cosines(networks.company, own.item, shares[:, history.RECENT], chosen, table[_CROWD_AT + 1])
        if len(networks.opinions.level):
            cosines(
                networks.opinions.directions, own.item, shares[:, history.LIKED], chosen, table[_CROWD_AT + 2]
            )
            liking(networks.opinions, own, constants.rating_spread, chosen, table[_CROWD_AT + 3])
        if len(words.terms):
            word_cosines(scratch.profile, words.vectors, own.item, shares, chosen, table[_WORDS_AT:])
            for column in range(_WORDS_AT, MODEL_AT):
                for place in range(count):
                    table[column, place] = 1 + _WORDS_SCALE * table[column, place]
                log_in_place(table[column, :count])
        history.clear(scratch)


@subroutine
def _of_items(counts: Counts, constants: Constants, chosen: Array, table: Array) -> None:
    ticks, sums, size = counts.ticks[0], counts.totals, len(chosen)
    for row in range(len(counts.half_life)):
        # As a share of all events, so that a longer log's counts mean the same.
        now, whole = ticks / counts.half_life[row], np.log2(min(counts.half_life[row], constants.ticks))
        for at in range(size):
            table[row, at] = max(counts.log_count[row, np.uint64(chosen[at])] - now, _LEAST_LOG_COUNT) - whole
    depth, rise_short, rise, rise_long, age, rest, is_new, repeat_rate = range(12, 20)
    for at in range(size):
        item = np.uint64(chosen[at])
        users, first_tick = sums[totals.USERS, item], sums[totals.FIRST_TICK, item]
        table[depth, at] = (sums[totals.DEPTH, item] + 3 * 4) / (users + 3)
        table[rise_short, at] = table[1, at] - table[3, at]
        table[rise, at] = table[3, at] - table[5, at]
        table[rise_long, at] = table[5, at] - table[7, at]
        table[age, at] = (ticks - first_tick + 1) / constants.ticks
        table[rest, at] = ticks - sums[totals.LAST_TICK, item] + 1
        table[is_new, at] = first_tick >= constants.ticks
        table[repeat_rate, at] = 0.1 + sums[totals.RETURNED, item] / (users + 5)
    for row in (age, rest, repeat_rate):
        log_in_place(table[row, :size])


@subroutine
def _of_user(
    scratch: Scratch,
    counts: Counts,
    constants: Constants,
    own: Timeline,
    had: int,
    sitting: int,
    now: int,
    table: Array,
) -> None:
    """The first `had` slots hold the user's own items."""
    ticks, events = counts.ticks[0], len(own.item)
    if not events:
        return
    visits = popularity = age = 0.0
    for slot in range(had):
        item = scratch.item[slot]
        visits += scratch.sums[slot, history.VISITS]
        popularity += np.log((counts.totals[totals.USERS, item] + 1) / constants.ticks)
        age += (ticks - counts.totals[totals.FIRST_TICK, item]) / constants.ticks
    lately = counts.clock[max(0, ticks - 1 - constants.ticks // 16)]
    values = (
        np.log(events),
        np.log(1 + events - first_from(own.time, 0, events, lately)),
        np.log((1 + ticks - first_from(counts.clock, 0, ticks, own.time[-1])) / constants.ticks),
        np.log(1 + max(now - own.time[-1], 0) / SECOND),
        np.log(min((own.time[-1] - own.time[0]) / DAY, 3650) + 0.1),
        np.log(sitting),
        popularity / had,
        age / had,
        visits / had,
    )
    for row in range(len(values)):
        for at in range(table.shape[1]):
            table[row, at] = values[row]


@subroutine
def _of_links(scratch: Scratch, chosen: Array, own: int, table: Array) -> None:
    for at in range(len(chosen)):
        slot = scratch.slot[chosen[at]]
        for row in range(LINKS):
            table[row, at] = 1 + _LINK_SCALE * scratch.sums[slot, row]
    for row in range(LINKS):
        log_in_place(table[row, : len(chosen)])
        best = np.float32(0)
        for at in range(own):
            best = max(best, table[row, at])
        for at in range(len(chosen)):
            table[LINKS + row, at] = table[row, at] / (best + np.float32(0.01))


@subroutine
def _of_own(scratch: Scratch, chosen: Array, visits: int, table: Array) -> None:
    """All are 0 for an item that the user has not had."""
    sums, all_visits = scratch.sums, (1 - 0.85**visits) / 0.15
    for at in range(len(chosen)):
        slot = scratch.slot[chosen[at]]
        table[7, at] = min(sums[slot, history.AGAINST], 3)
        times = sums[slot, history.VISITS]
        if times:
            last, first = sums[slot, history.LAST_HAD], sums[slot, history.FIRST_HAD]
            table[0, at], table[1, at] = 1, np.log(1 + times)
            table[2, at] = sums[slot, history.FREQUENCY] / all_visits
            table[3, at] = np.log(1 + sums[slot, history.LATELY])
            table[4, at] = max(0.1, 21 - np.log(60 + last)) / 5
            table[5, at] = np.log(1 + last * (times - 1) / (first - last + 60))
            table[6, at] = sums[slot, history.WEIGHT]


@subroutine
def cosines(vectors: Array, item: Array, share: Array, chosen: Array, found: Array) -> None:
    """Each candidate's mean cosine with the user's items, or 0 without a vector. They are `in_lanes`."""
    width, count = vectors.shape[1], 0
    weights, places = np.empty(len(item), np.float32), np.empty(len(item), np.int64)
    blend = np.empty(width, np.float32)
    for at in range(len(item)):
        weights[count], places[count] = share[at], item[at] * width
        count += (share[at] != 0) & (item[at] < len(vectors))
    for k in range(0, width, LANES):
        lanes = spread(0)
        for at in range(count):
            lanes = add(lanes, multiply(spread(weights[at]), load(vectors, places[at] + k)))
        store(blend, k, lanes)
    for at in range(len(chosen)):
        found[at] = dot(blend, 0, vectors, chosen[at] * width, width) if 0 <= chosen[at] < len(vectors) else 0
