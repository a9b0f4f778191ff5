"""Replays a window of events, and makes queries that each know only what came before their moment."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TypeVar

import numpy as np

from pipeline.data.log import Array, EventLog
from pipeline.kernels.threads import blocks, run_jobs
from pipeline.ranking.context import Context
from pipeline.ranking.earlier import with_earlier
from pipeline.ranking.queries import QUERIES_PER_BLOCK, Queries
from pipeline.ranking.state.counts import count
from pipeline.ranking.state.moments import Moments
from pipeline.ranking.state.state import State

Result = TypeVar("Result")


def replay(
    state: State, window: EventLog, users: Array, now: Array, is_next: Array, exclude_seen: Array
) -> Iterator[tuple[slice, Queries]]:
    """Return blocks of queries, with the rows that they stand for. Answer each before taking the next.

    `users` holds ids, and the times in `now` must not fall. The window's users and items join the state at
    once.
    """
    batch, _ = state.record(*state.encode(window))
    user, due = state.users.lookup(users), np.searchsorted(batch.events.time, now)

    def in_blocks() -> Iterator[tuple[slice, Queries]]:
        counted = 0
        for rows in blocks(len(user), QUERIES_PER_BLOCK):
            count(state.counts, state.interactions, batch, counted, due[rows.start], True)
            state.impressions.count(before=now[rows.start])
            moments = Moments.counting(state.counts, state.interactions, batch, due[rows])
            counted = due[rows.stop - 1]
            timelines = with_earlier(state, state.timelines(user[rows], now[rows]), users[rows].tolist())
            yield (
                rows,
                Queries(state, timelines, is_next[rows], now[rows], now[rows], exclude_seen[rows], moments),
            )

    return in_blocks()


def in_stretches(
    replayed: Callable[[Context, slice], Result], context: Context, queries: int, threads: int
) -> list[Result]:
    """Cut so many queries into stretches of whole blocks, and replay these side by side.

    The first stretch gets `context`, and the others get restarted ones, which share what it has fitted.
    """
    count = -(-queries // QUERIES_PER_BLOCK)
    if not count:
        return []
    stretches = min(threads, context.most_replays, count)
    ends = [min(count * at // stretches * QUERIES_PER_BLOCK, queries) for at in range(stretches + 1)]

    def work(bounds: tuple[int, int]) -> Result:
        return replayed(context.restarted() if bounds[0] else context, slice(*bounds))

    return run_jobs(work, pairwise(ends), threads)
