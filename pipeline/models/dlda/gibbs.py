"""Collapsed Gibbs sampling for LDA, with the same result on any number of threads.

Sessions and items are each dealt into a few groups. In one round, every group of sessions works on a
different group of items, so no two jobs share a count. Only the topics' totals are common to all, and
those are held fixed for the length of a round.
"""

import math

import numpy as np

from pipeline.data.log import Array
from pipeline.kernels.order import offsets, stable_order
from pipeline.kernels.simd import aligned_zeros, padded
from pipeline.kernels.threads import kernel, run_jobs
from pipeline.models.dlda.corpus import Corpus
from pipeline.models.dlda.resampling import STREAMS, Priors, State, Workspace, resample

_MOST_GROUPS = 8
_LEAST_TOKENS_PER_JOB = 20_000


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
        token_start = offsets(corpus.count)
        session_start = token_start[corpus.start]
        session = np.repeat(np.arange(len(corpus), dtype=np.int32), np.diff(corpus.start))
        job = (session_start[:-1] * groups // tokens * groups).astype(np.uint8)[session]
        job += item_group.astype(np.uint8)[corpus.item]
        order = stable_order(job)
        self._segments = _schedule(job[order], session[order], groups**2)
        entries = np.stack([self._place[corpus.item], token_start[:-1], token_start[1:]], 1, dtype=np.int32)

        is_long = np.diff(session_start) > topics // 4
        width = padded(topics)
        self._state = State(
            session_start,
            entries.take(order, axis=0),
            rng.integers(0, topics, tokens, dtype=np.uint16),
            aligned_zeros(corpus.items, width),
            np.where(is_long, np.cumsum(is_long) - 1 + groups * STREAMS, -1),
            aligned_zeros(int(is_long.sum()) + groups * STREAMS, width),
        )
        self._totals: Array
        self._recount()
        self._work = [Workspace.of(group, corpus.items, width) for group in range(groups)]

    def sweep(self, threads: int) -> None:
        """Draw every token's topic once."""
        groups, bounds = self._groups, self._item_bounds
        inverse = aligned_zeros(1, len(self._totals))[0]
        priors = Priors(np.float32(self.alpha), np.float32(self.beta), inverse, self.topics)

        def work(job: tuple[int, int, np.uint64]) -> Array:
            group, items, seed = job
            resample(self._state, self._segments[group * groups + items], priors, seed, self._work[group])
            return _column_sums(self._state.item_counts[bounds[items] : bounds[items + 1]])

        for shift, seeds in enumerate(self._rng.integers(0, 2**64, (groups, groups), dtype=np.uint64)):
            inverse[: self.topics] = 1 / (self._totals[: self.topics] + len(self._place) * self.beta)
            jobs = [(group, (group + shift) % groups, seed) for group, seed in enumerate(seeds)]
            self._totals = np.sum(run_jobs(work, jobs, threads), axis=0)

    def follow(self, counts: Array, threads: int) -> None:
        """Run a sweep with these `counts` of items × topics added, which makes the topics much like them."""
        self._state.item_counts[self._place, : self.topics] += counts
        self._totals[: self.topics] += counts.sum(axis=0, dtype=np.float64)
        self.sweep(threads)
        self._recount()

    def _recount(self) -> None:
        self._state.item_counts[:] = self._state.session_counts[:] = 0
        _count(self._state)
        self._totals = self._state.item_counts.sum(axis=0, dtype=np.float64)

    def item_counts(self) -> Array:
        """Return the number of tokens of each item in each topic."""
        return np.asarray(self._state.item_counts[self._place, : self.topics])

    def log_likelihood(self) -> float:
        """Return log P(items, topics) per token."""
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
    """Split into groups of nearly equal weight, by dealing out the heaviest first, to and fro."""
    turn = np.argsort(np.argsort(-weights, kind="stable")) % (2 * groups)
    return np.asarray(np.minimum(turn, 2 * groups - 1 - turn))


def _schedule(job: Array, session: Array, jobs: int) -> list[Array]:
    """Return each job's segments, which are runs of one session's entries: session, first entry and end."""
    first = np.flatnonzero(np.r_[True, (job[1:] != job[:-1]) | (session[1:] != session[:-1])])
    segments = np.stack([session[first], first, np.append(first[1:], len(job))], axis=1, dtype=np.int32)
    return np.split(segments, np.searchsorted(job[first], np.arange(1, jobs)))


@kernel
def _count(state: State) -> None:
    for item, first, last in state.entries:
        for token in range(first, last):
            state.item_counts[item, state.topic[token]] += 1
    for session in range(len(state.session_row)):
        if state.session_row[session] >= 0:
            for token in range(state.session_start[session], state.session_start[session + 1]):
                state.session_counts[state.session_row[session], state.topic[token]] += 1


@kernel
def _column_sums(counts: Array) -> Array:
    totals = np.zeros(counts.shape[1])
    for item in range(len(counts)):
        for at in range(len(totals)):
            totals[at] += counts[item, at]
    return totals


@kernel
def _earlier_in_topic(session_start: Array, topic: Array, topics: int) -> Array:
    """Count the tokens that follow 0, 1, 2... others of the same session and topic."""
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
