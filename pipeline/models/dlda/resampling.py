"""The Gibbs sampler's inner loop: one job's tokens, each drawn once.

A draw is a long chain of steps that each wait for the last. So several sessions take turns, and the processor
works on their draws at once. Those of one turn share no session or item, which keeps them exact.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from pipeline.data.log import Array
from pipeline.kernels.simd import (
    LANES,
    add,
    aligned_zeros,
    count_below,
    load,
    multiply,
    pick,
    prefetch,
    running_sum,
    spread,
    store,
)
from pipeline.kernels.threads import inlined, kernel

STREAMS = 4
_SESSION, _ENTRY, _END, _ROW = range(4)  # of a stream
_UNIT = np.float32(2.0**-24)
_u = np.uint64  # Unsigned positions save a check for negative ones.
_AHEAD = _u(16)  # entries, whose item is fetched


class State(NamedTuple):
    session_start: Array  # in tokens
    entries: Array  # in the order of the jobs: rows of item, first token and end
    topic: Array  # per token
    item_counts: Array  # items × topics
    # Long sessions keep a row of topic counts. A short one (-1) borrows its stream's scratch row.
    session_row: Array
    session_counts: Array


class Priors(NamedTuple):
    alpha: np.float32
    beta: np.float32
    inverse: Array  # per topic: 1 / (its total + items × β), and 0 in the padding
    topics: int


class Workspace(NamedTuple):
    """Working arrays for one group of sessions, with a row for each stream."""

    scratch_row: int  # the first of its rows of session counts
    streams: Array
    turn: Array  # each draw's row of session counts, item, first token and end
    sums: Array  # running sums down 16 columns, across them (after zeros), and then the copies' pulls
    is_in_turn: Array  # per item

    @classmethod
    def of(cls, group: int, items: int, width: int) -> "Workspace":
        streams, turn = np.zeros((2, STREAMS, 4), np.int64)
        return cls(
            group * STREAMS, streams, turn, aligned_zeros(STREAMS, width + 3 * LANES), np.zeros(items, bool)
        )


@partial(kernel, _nrt=False)
def resample(state: State, segments: Array, priors: Priors, seed: np.uint64, work: Workspace) -> None:
    """Draw the topic of each token in `segments`, which has rows of session, first entry and end."""
    streams, turn, taken = work.streams, work.turn, 0
    while True:
        draws = 0
        for stream in range(STREAMS):
            if streams[stream, _ENTRY] == streams[stream, _END]:
                taken = _next_segment(state, segments, taken, streams[stream], work.scratch_row + stream)
            row, entry = streams[stream, _ROW], _u(streams[stream, _ENTRY])
            item, first, last = state.entries[entry, 0], state.entries[entry, 1], state.entries[entry, 2]
            if streams[stream, _END] and not work.is_in_turn[_u(item)]:
                turn[draws, 0], turn[draws, 1], turn[draws, 2], turn[draws, 3] = row, item, first, last
                work.is_in_turn[_u(item)], draws = True, draws + 1
                streams[stream, _ENTRY] += 1
                coming = state.entries[min(entry + _AHEAD, _u(len(state.entries) - 1)), 0] * len(
                    priors.inverse
                )
                for at in range(3):  # the default topics' whole row
                    prefetch(state.item_counts, coming + at * LANES)
                _count(state, row, item, first, last, np.float32(-1))
        if not draws:
            return
        for draw in range(draws):
            _sum_weights(state, priors, turn[draw, 0], turn[draw, 1], work.sums[draw])
        for draw in range(draws):
            row, item, first, last = turn[draw, 0], turn[draw, 1], turn[draw, 2], turn[draw, 3]
            if last - first == 1:
                seed, _, where = _uniforms(seed)
                state.topic[_u(first)] = _topic_at(priors, work.sums[draw], where)
            else:
                seed = _draw_copies(state, priors, row, item, first, last, seed, work.sums[draw])
        for draw in range(draws):
            _count(state, turn[draw, 0], turn[draw, 1], turn[draw, 2], turn[draw, 3], np.float32(1))
            work.is_in_turn[_u(turn[draw, 1])] = False


@inlined
def _next_segment(state: State, segments: Array, taken: int, stream: Array, scratch_row: int) -> int:
    """End the stream's segment and begin the next, if any. Return how many have been taken so far."""
    if stream[_END] and stream[_ROW] == scratch_row:
        _borrow(state, stream[_SESSION], scratch_row, False)
    if taken == len(segments):
        stream[_ENTRY] = stream[_END] = 0
        return taken
    stream[_SESSION], stream[_ENTRY], stream[_END] = (
        segments[taken, 0],
        segments[taken, 1],
        segments[taken, 2],
    )
    stream[_ROW] = state.session_row[_u(stream[_SESSION])]
    if stream[_ROW] < 0:
        stream[_ROW] = scratch_row
        _borrow(state, stream[_SESSION], scratch_row, True)
    return taken + 1


@inlined
def _borrow(state: State, session: int, row: int, begins: bool) -> None:
    """Count a short session into a scratch row, or empty that again."""
    for token in range(_u(state.session_start[_u(session)]), _u(state.session_start[_u(session + 1)])):
        k = _u(state.topic[token])
        state.session_counts[_u(row), k] = state.session_counts[_u(row), k] + 1 if begins else 0


@inlined
def _count(state: State, row: int, item: int, first: int, last: int, step: np.float32) -> None:
    token = first
    while True:  # An entry has a token, and mostly one. The compiler would unroll a range for many.
        k = _u(state.topic[_u(token)])
        state.session_counts[_u(row), k] += step
        state.item_counts[_u(item), k] += step
        token += 1
        if token == last:
            break


@inlined
def _sum_weights(state: State, priors: Priors, row: int, item: int, sums: Array) -> None:
    width, total = len(priors.inverse), spread(0)
    for at in range(0, width, LANES):
        in_session = add(load(state.session_counts, row * width + at), spread(priors.alpha))
        in_item = add(load(state.item_counts, item * width + at), spread(priors.beta))
        total = add(total, multiply(multiply(in_item, load(priors.inverse, at)), in_session))
        store(sums, at, total)
    store(sums, width + LANES, running_sum(total))


@inlined
def _topic_at(priors: Priors, sums: Array, share: np.float32) -> int:
    """Return the topic at which the summed weights pass this `share` of their total."""
    across, rows = len(priors.inverse) + LANES, len(priors.inverse) // LANES
    where = share * sums[_u(across + LANES - 1)]
    at = count_below(load(sums, across), where)
    where -= sums[_u(across + at - 1)]
    while rows > 1:
        half = rows >> 1
        at = pick(sums[_u(at + (half - 1) * LANES)] < where, at + half * LANES, at)
        rows -= half
    return int(min(at, priors.topics - 1))


@inlined
def _draw_copies(
    state: State, priors: Priors, row: int, item: int, first: int, last: int, seed: np.uint64, sums: Array
) -> np.uint64:
    """Draw topics for an entry with several tokens, from weights that were summed without any of them.

    Let a and b be what remains of the session's and the item's counts, priors included. The m other copies
    that are in a topic raise its weight from a·b to (a + m)(b + m), which is a + b + m for each of them. So a
    token takes its topic either from the sums or from another copy, the latter by rejection under the bound
    m < copies.
    """
    topic, pulls, copies = state.topic, len(priors.inverse) + 2 * LANES, last - first
    mass, slack = sums[_u(pulls - 1)], priors.alpha + priors.beta + np.float32(copies - 1)
    store(sums, pulls, spread(0))
    pull = np.float32(0)
    for copy in range(copies):
        k = _u(topic[_u(first + copy)])
        own = (state.session_counts[_u(row), k] + state.item_counts[_u(item), k] + slack) * priors.inverse[k]
        sums[_u(pulls + copy)] = own
        pull += own
    for copy in range(copies):
        pull -= sums[_u(pulls + copy)]
        sums[_u(pulls + copy)] = 0
        while True:
            seed, which, where = _uniforms(seed)
            which *= mass + pull
            if which >= pull:
                k = _u(_topic_at(priors, sums, where))
                break
            other = min(count_below(running_sum(load(sums, pulls)), which), copies - 1)
            k, elsewhere = _u(topic[_u(first + other)]), 0
            bound = where * (state.session_counts[_u(row), k] + state.item_counts[_u(item), k] + slack)
            for other in range(copies if bound < copies else 0):
                elsewhere += (other != copy) & (topic[_u(first + other)] != k)
            if bound >= elsewhere:
                break
        topic[_u(first + copy)] = k
        own = (state.session_counts[_u(row), k] + state.item_counts[_u(item), k] + slack) * priors.inverse[k]
        sums[_u(pulls + copy)] = own
        pull += own
    return seed


@inlined
def _uniforms(seed: np.uint64) -> tuple[np.uint64, np.float32, np.float32]:
    """Return the next state of a SplitMix64 stream, and two numbers in [0, 1)."""
    seed += np.uint64(0x9E3779B97F4A7C15)
    bits = (seed ^ (seed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    high, low = np.int32(bits >> np.uint64(40)), np.int32(bits & np.uint64(0xFFFFFF))
    return seed, np.float32(high) * _UNIT, np.float32(low) * _UNIT
