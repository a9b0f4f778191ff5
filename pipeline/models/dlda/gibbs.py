"""Collapsed Gibbs sampling for LDA, with the same result on any number of threads.

Sessions and items are each dealt into a few groups. In one round, every group of sessions works on a
different group of items, so no two jobs share a count. Only the topics' totals are common to all, and
those are held fixed for the length of a round.
"""

import math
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
    padded,
    running_sum,
    spread,
    store,
)
from pipeline.kernels.threads import kernel, run_jobs
from pipeline.models.dlda.corpus import Corpus
from pipeline.models.histories import offsets

_MOST_GROUPS = 8
_LEAST_TOKENS_PER_JOB = 20_000
_UNIT = np.float32(2.0**-24)


class _State(NamedTuple):
    session_start: Array  # in tokens
    entry_start: Array  # in tokens
    entry_item: Array
    topic: Array  # per token
    item_counts: Array  # items × topics
    # Long sessions keep a row of topic counts. A short one (-1) borrows its job's spare row on each visit.
    session_row: Array
    session_counts: Array


class Sampler:
    def __init__(
        self, corpus: Corpus, topics: int, alpha: float, beta: float, rng: np.random.Generator
    ) -> None:
        self.topics, self.alpha, self.beta, self._rng = topics, alpha, beta, rng
        tokens = int(corpus.count.sum())
        affordable = math.isqrt(tokens // _LEAST_TOKENS_PER_JOB)
        self._groups = groups = min(_MOST_GROUPS, 1 << max(0, affordable.bit_length() - 1))

        item_group = _deal(np.bincount(corpus.item, corpus.count, corpus.items), groups)
        self._place = np.argsort(np.argsort(item_group, kind="stable")).astype(np.int32)
        self._item_bounds = offsets(np.bincount(item_group, minlength=groups))
        session = np.repeat(np.arange(len(corpus)), np.diff(corpus.start))
        visit = session * groups + item_group[corpus.item]
        order = np.argsort(visit, kind="stable")
        entry_start = offsets(corpus.count[order])
        session_start = entry_start[corpus.start]
        self._visits = _schedule(visit[order], session_start[:-1] * groups // tokens, groups)

        is_long = np.diff(session_start) > topics // 4
        width = padded(topics)
        self._state = _State(
            session_start,
            entry_start,
            self._place[corpus.item[order]],
            rng.integers(0, topics, tokens, dtype=np.uint16),
            aligned_zeros(corpus.items, width),
            np.where(is_long, np.cumsum(is_long) - 1 + groups, -1),
            aligned_zeros(int(is_long.sum()) + groups, width),
        )
        _count(self._state)
        self._totals = self._state.item_counts.sum(axis=0, dtype=np.float64)
        self._scratch = aligned_zeros(groups, width + 3 * LANES)

    def sweep(self, threads: int) -> None:
        """Draw every token's topic once."""
        groups, bounds = self._groups, self._item_bounds
        priors = np.float32(self.alpha), np.float32(self.beta)
        inverse = aligned_zeros(1, len(self._totals))[0]

        def work(job: tuple[int, int, np.uint64]) -> Array:
            group, items, seed = job
            visits, scratch = self._visits[group * groups + items], self._scratch[group]
            own_items = self._state.item_counts[bounds[items] : bounds[items + 1]]
            return _resample(
                self._state, visits, group, own_items, inverse, self.topics, *priors, seed, scratch
            )

        for shift, seeds in enumerate(self._rng.integers(0, 2**64, (groups, groups), dtype=np.uint64)):
            inverse[: self.topics] = 1 / (self._totals[: self.topics] + len(self._place) * self.beta)
            jobs = [(group, (group + shift) % groups, seed) for group, seed in enumerate(seeds)]
            self._totals = np.sum(run_jobs(work, jobs, threads), axis=0)

    def item_counts(self) -> Array:
        """Items × topics."""
        return np.asarray(self._state.item_counts[self._place, : self.topics])

    def log_likelihood(self) -> float:
        """log P(items, topics) per token."""
        from scipy.special import gammaln

        state, topics = self._state, self.topics
        item_prior, session_prior = len(self._place) * self.beta, topics * self.alpha
        total = (
            gammaln(state.item_counts[state.item_counts > 0] + np.float64(self.beta)) - gammaln(self.beta)
        ).sum()
        total -= (gammaln(self._totals[:topics] + item_prior) - gammaln(item_prior)).sum()
        total -= (gammaln(np.diff(state.session_start) + session_prior) - gammaln(session_prior)).sum()
        earlier = _earlier_in_topic(state.session_start, state.topic, topics)
        total += earlier @ np.log(np.arange(len(earlier)) + self.alpha)
        return float(total / len(state.topic))


def _deal(weights: Array, groups: int) -> Array:
    """Groups of nearly equal weight: the heaviest are dealt first, to and fro."""
    turn = np.argsort(np.argsort(-weights, kind="stable")) % (2 * groups)
    return np.asarray(np.minimum(turn, 2 * groups - 1 - turn))


def _schedule(visit: Array, session_group: Array, groups: int) -> list[Array]:
    """For each group of sessions and of items, its visits: rows of session, first entry and end."""
    first = np.flatnonzero(np.diff(visit, prepend=-1))
    session, item_group = np.divmod(visit[first], groups)
    cell = (session_group[session] * groups + item_group).astype(np.uint8)
    visits = np.stack([session, first, np.append(first[1:], len(visit))], axis=1, dtype=np.int32)
    return np.split(
        visits[np.argsort(cell, kind="stable")], np.cumsum(np.bincount(cell, minlength=groups**2))[:-1]
    )


@kernel
def _count(state: _State) -> None:
    for entry in range(len(state.entry_item)):
        for token in range(state.entry_start[entry], state.entry_start[entry + 1]):
            state.item_counts[state.entry_item[entry], state.topic[token]] += 1
    for session in range(len(state.session_row)):
        if state.session_row[session] >= 0:
            for token in range(state.session_start[session], state.session_start[session + 1]):
                state.session_counts[state.session_row[session], state.topic[token]] += 1


@kernel
def _earlier_in_topic(session_start: Array, topic: Array, topics: int) -> Array:
    """How many tokens follow 0, 1, 2... others of the same session and topic."""
    longest = 0
    for session in range(len(session_start) - 1):
        longest = max(longest, session_start[session + 1] - session_start[session])
    histogram, counts = np.zeros(longest, np.int64), np.zeros(topics, np.int64)
    for session in range(len(session_start) - 1):
        for token in range(session_start[session], session_start[session + 1]):
            histogram[counts[topic[token]]] += 1
            counts[topic[token]] += 1
        for token in range(session_start[session], session_start[session + 1]):
            counts[topic[token]] = 0
    return histogram


@kernel
def _uniforms(seed: np.uint64) -> tuple[np.uint64, np.float32, np.float32]:
    """The next state of a SplitMix64 stream, and two numbers in [0, 1)."""
    seed += np.uint64(0x9E3779B97F4A7C15)
    bits = (seed ^ (seed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    high, low = np.int32(bits >> np.uint64(40)), np.int32(bits & np.uint64(0xFFFFFF))
    return seed, np.float32(high) * _UNIT, np.float32(low) * _UNIT


@kernel
def _resample(
    state: _State,
    visits: Array,
    spare_row: int,
    own_items: Array,
    inverse: Array,
    topics: int,
    alpha: np.float32,
    beta: np.float32,
    seed: np.uint64,
    scratch: Array,
) -> Array:
    """One job of a round. Returns the topics' totals over `own_items`.

    The weights are summed once per entry, with all its copies taken out: a and b are what then remains of
    the session's and the item's counts, priors included. The m other copies that are in a topic raise
    its weight from a·b to (a + m)(b + m), which is a + b + m for each of them. So a token takes its topic
    either from the sums or from another copy, the latter by rejection under the bound m < copies.
    """
    session_start, entry_start, entry_item, topic, item_counts, session_row, session_counts = state
    u, one = np.uint64, np.float32(1)  # Unsigned positions spare a check for negative ones.
    width = len(inverse)
    # `scratch` holds running sums down 16 columns, then across them (after a zero), then each copy's pull.
    across, pulls = width + LANES, width + 2 * LANES
    for visit in range(len(visits)):
        session = visits[visit, 0]
        row = session_row[session]
        is_short = row < 0
        if is_short:
            row = spare_row
            for token in range(session_start[session], session_start[session + 1]):
                session_counts[u(row), topic[u(token)]] += one
        for entry in range(visits[visit, 1], visits[visit, 2]):
            item, first, last = entry_item[u(entry)], entry_start[u(entry)], entry_start[u(entry + 1)]
            for token in range(first, last):
                session_counts[u(row), topic[u(token)]] -= one
                item_counts[u(item), topic[u(token)]] -= one

            sums = spread(0)
            for at in range(0, width, LANES):
                in_session = add(load(session_counts, row * width + at), spread(alpha))
                in_item = add(load(item_counts, item * width + at), spread(beta))
                sums = add(sums, multiply(multiply(in_item, load(inverse, at)), in_session))
                store(scratch, at, sums)
            sums = running_sum(sums)
            store(scratch, across, sums)
            mass = scratch[u(across + LANES - 1)]

            slack = alpha + beta + np.float32(last - first - 1)
            pull = np.float32(0)
            for token in range(first + 1, last):
                k = u(topic[u(token)])
                own = (session_counts[u(row), k] + item_counts[u(item), k] + slack) * inverse[k]
                scratch[u(pulls + token - first)] = own
                pull += own

            for token in range(first, last):
                if token > first:
                    pull -= scratch[u(pulls + token - first)]
                while True:
                    seed, which, where = _uniforms(seed)
                    which *= mass + pull
                    if which >= pull:
                        where *= mass
                        at = count_below(sums, where)
                        where -= scratch[u(across + at - 1)]
                        rows = width // LANES
                        while rows > 1:
                            half = rows >> 1
                            at += half * LANES * (scratch[u(at + (half - 1) * LANES)] < where)
                            rows -= half
                        k = u(min(at, topics - 1))
                        break
                    for other in range(first, last):
                        if other != token:
                            k = u(topic[u(other)])
                            which -= scratch[u(pulls + other - first)]
                            if which < 0:
                                break
                    elsewhere = 0
                    for other in range(first, last):
                        elsewhere += (other != token) & (topic[u(other)] != k)
                    if where * (session_counts[u(row), k] + item_counts[u(item), k] + slack) >= elsewhere:
                        break
                topic[u(token)] = k
                if token + 1 < last:
                    own = (session_counts[u(row), k] + item_counts[u(item), k] + slack) * inverse[k]
                    scratch[u(pulls + token - first)] = own
                    pull += own

            for token in range(first, last):
                session_counts[u(row), topic[u(token)]] += one
                item_counts[u(item), topic[u(token)]] += one
        if is_short:
            for token in range(session_start[session], session_start[session + 1]):
                session_counts[u(row), topic[u(token)]] = 0

    totals = np.zeros(width)
    for item in range(len(own_items)):
        for at in range(width):
            totals[at] += own_items[item, at]
    return totals
