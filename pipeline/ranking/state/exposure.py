"""A summary of each query's user's impressions, item by item."""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import DAY, SECOND, UNKNOWN, Array
from pipeline.kernels.arrays import first_from
from pipeline.kernels.threads import kernel
from pipeline.ranking.state.impressions import CLICK_WINDOW
from pipeline.ranking.state.timelines import NEVER, Events, Store

MEMORY = 30 * DAY  # An older impression is forgotten, so an item that was ignored gets another chance.
_MOST_IMPRESSIONS = 2048  # of a user's last ones
COLUMNS = (
    "shown",  # the user's impressions of the item
    "ignored",  # those since the user last showed interest in it
    "in_session",  # those of the last half hour
    "recency",  # falls with the log of the time since the last one
    "in_last_list",  # 1 / the number of the user's lists since the last one, its own included
    "prominence",  # the sum of 1 / position over the ignored ones
    "clicked",  # whether the user showed interest in it within half an hour after one
)
IGNORED = COLUMNS.index("ignored")


class Exposure(NamedTuple):
    """Query q's user was shown item[start[q]:start[q + 1]]."""

    start: Array
    item: Array
    values: Array  # items × COLUMNS


@kernel
def read_exposure(
    shown: Store,
    looks: Store,
    user: Array,
    now: Array,
    before: Array,
    start: Array,
    events: Events,
    slots: Array,
) -> Exposure:
    """Sum up each user's impressions from `before` a time. `start` cuts `events` into their timelines."""
    count, ignored, in_session, recency, in_last_list, prominence, clicked = range(len(COLUMNS))
    times, spans = shown.events.time, np.zeros((len(user), 2), np.int64)
    for query, code in enumerate(user):
        if 0 <= code < len(shown.start):
            first = shown.start[code]
            end = first_from(times, first, first + shown.length[code], before[query])
            first = first_from(times, max(first, end - _MOST_IMPRESSIONS), end, now[query] - MEMORY)
            spans[query, 0], spans[query, 1] = first, end
    room, size = (spans[:, 1] - spans[:, 0]).sum(), 0
    starts, item = np.zeros(len(user) + 1, np.int64), np.empty(room, np.int32)
    values, interest = np.zeros((room, len(COLUMNS)), np.float32), np.full(room, NEVER)
    for query in range(len(user)):
        first, end = spans[query, 0], spans[query, 1]
        for at in range(first, end):
            if slots[shown.events.item[at]] == UNKNOWN:
                slots[shown.events.item[at]], item[size], size = size, shown.events.item[at], size + 1
        for at in range(start[query], start[query + 1] if end > first else 0):
            if events.weight[at] > 0 and slots[events.item[at]] != UNKNOWN:
                interest[slots[events.item[at]]] = events.time[at]
        if end > first and user[query] < len(looks.start):
            for at in range(looks.start[user[query]], looks.start[user[query]] + looks.length[user[query]]):
                slot, time = slots[looks.events.item[at]], looks.events.time[at]
                if slot != UNKNOWN and time < before[query]:
                    interest[slot] = max(interest[slot], time)
        lists = 0
        for at in range(end - 1, first - 1, -1):
            slot, time, position = slots[shown.events.item[at]], times[at], shown.events.rating[at]
            lists += at == end - 1 or time != times[at + 1]
            found, age = values[slot], max(now[query] - time, 0)
            if not found[count]:
                found[recency], found[in_last_list] = max(0.1, 16 - np.log(1 + age / SECOND)) / 4, 1 / lists
            found[count] += 1
            found[in_session] += age < CLICK_WINDOW
            if time > interest[slot]:
                found[ignored] += 1
                found[prominence] += 0 if np.isnan(position) else 1 / max(position, 1)
            elif interest[slot] - time < CLICK_WINDOW:
                found[clicked] = 1
        for slot in range(starts[query], size):
            slots[item[slot]] = UNKNOWN
        starts[query + 1] = size
    return Exposure(starts, item[:size], values[:size])
