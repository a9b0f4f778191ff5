"""Who has interacted with each item lately: the sum of those users' embeddings.

A user's embedding is the mean SVD embedding of their last items. The sums place an item that the fit never
saw, and notice when an old one finds another audience.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.arrays import grown
from pipeline.kernels.simd import LANES, add, dot, load, multiply, spread, store
from pipeline.kernels.threads import inlined, kernel
from pipeline.ranking.component import Component
from pipeline.ranking.queries import Queries
from pipeline.ranking.state.interactions import Interactions
from pipeline.ranking.state.state import State
from pipeline.ranking.state.timelines import Store
from pipeline.ranking.statistics.embeddings import SvdEmbeddings, weighted_sum
from pipeline.ranking.statistics.running_sums import (
    SHRINK,
    Decay,
    RunningSums,
    ends_an_era,
    items_before,
    take_next,
    weight_of,
)

_ITEMS_PER_USER, _WITH_TIES = 32, 256
_SHORTEST_HALF_LIFE = 10_000
_SHRINKAGE = np.float32(5)
_FADED = 1e-6  # of all users together. Far below it, dividing by them would overflow.


class _Sums(NamedTuple):
    row: Array  # per item: its row, or 0 while it has none
    rows: Array  # one number
    embeddings: Array  # rows × dimensions. Row 0 is for all items together.
    users: Array  # per row


class UserEmbeddings(RunningSums):
    """Its scores say how much more an item's latest users resemble the query's user than all users do.

    The first goes by the user's last items, and the second by all of them.
    """

    name = "user_embeddings"
    needs = (SvdEmbeddings,)

    def __init__(self, state: State, needed: Mapping[type, Component], threads: int) -> None:
        super().__init__(state, needed, threads)
        self._vectors = self.shared(SvdEmbeddings).learned.vectors
        embeddings = np.zeros((1, self._vectors.shape[1]), np.float32)
        self._sums = _Sums(np.zeros(0, np.int32), np.ones(1, np.int64), embeddings, np.zeros(1, np.float32))

    @property
    def half_life(self) -> int:
        return max(_SHORTEST_HALF_LIFE, self.state.fitted_interactions // 128)

    def take_interactions(self, until: int) -> None:
        _take(self._with_room(until), self._vectors, *self._events, until)

    def write_scores(self, queries: Queries, items: Array, out: Array) -> None:
        timelines, weights, due = queries.timelines, queries.history.weights, queries.moments.interactions
        own = timelines.start, timelines.item, weights.last, weights.lasting
        _score(self._with_room(due[-1]), self._vectors, *self._events, due, *own, items, out)

    @property
    def _events(self) -> tuple[Interactions, Store, Decay]:
        return self.state.interactions, self.state.store.arrays, self.decay

    def _with_room(self, until: int) -> _Sums:
        if (more := until - self.decay.taken[0]) > 0:
            (row, rows, embeddings, users), items = self._sums, len(self.state.items)
            users = grown(users, min(rows[0] + more, items + 1))
            if len(users) > len(embeddings):
                embeddings = np.pad(embeddings, ((0, len(users) - len(embeddings)), (0, 0)))
            self._sums = _Sums(grown(row, items), rows, embeddings, users)
        return self._sums


@kernel
def _take(sums: _Sums, vectors: Array, log: Interactions, timelines: Store, decay: Decay, until: int) -> None:
    items, later = np.empty(_WITH_TIES, np.int32), np.empty(_WITH_TIES, np.int32)
    weights, embedding = np.empty(_WITH_TIES, np.float32), np.empty(vectors.shape[1], np.float32)
    for interaction in range(decay.taken[0], until):
        weight, known, item = take_next(decay, log), 0, log.item[interaction]
        for at in range(items_before(log, timelines, interaction, _ITEMS_PER_USER, items, later)):
            items[known], weights[known] = items[at], 1 / np.float32(later[at] + 3)
            known += items[at] < len(vectors)
        weighted_sum(vectors, items, weights, known, embedding)
        if _normalise(embedding):
            if not sums.row[item]:
                sums.row[item] = sums.rows[0]
                sums.rows[0] += 1
            for row in (0, np.int64(sums.row[item])):
                sums.users[row] += weight
                _add_to(sums.embeddings[row], weight, embedding)
        if ends_an_era(decay, interaction):
            sums.embeddings[:] *= SHRINK
            sums.users[:] *= SHRINK


@kernel
def _score(
    sums: _Sums,
    vectors: Array,
    log: Interactions,
    timelines: Store,
    decay: Decay,
    due: Array,
    start: Array,
    own: Array,
    last: Array,
    lasting: Array,
    items: Array,
    out: Array,
) -> None:
    width = vectors.shape[1]
    user, everyone, spare = (
        np.empty((2, width), np.float32),
        np.empty(width, np.float32),
        np.empty(width, np.float32),
    )
    for query in range(len(due)):
        _take(sums, vectors, log, timelines, decay, due[query])
        if sums.users[0] <= _FADED:
            continue
        user[:], everyone[:] = 0, 0
        _add_to(everyone, 1 / sums.users[0], sums.embeddings[0])
        for at in range(start[query], start[query + 1]):
            if last[at] and _embed(sums, vectors, everyone, own[at], spare):
                _add_to(user[0], last[at], spare)
                _add_to(user[1], lasting[at], spare)
        shrinkage = _SHRINKAGE * weight_of(decay, due[query])
        for kind in range(2):
            _normalise(user[kind])
            usual = dot(user, kind * width, everyone, 0, width)
            for place, item in enumerate(items[query]):
                row = np.int64(sums.row[item]) if UNKNOWN < item < len(sums.row) else 0
                if row:
                    total = dot(user, kind * width, sums.embeddings, row * width, width)
                    out[kind, query, place] = (total - sums.users[row] * usual) / (
                        sums.users[row] + shrinkage
                    )


@inlined
def _embed(sums: _Sums, vectors: Array, everyone: Array, item: int, embedding: Array) -> bool:
    """Write an item's embedding, and tell whether it has one.

    One that the fit never saw is placed by its users.
    """
    if item < len(vectors):
        for k in range(0, len(embedding), LANES):
            store(embedding, k, load(vectors, np.int64(item) * len(embedding) + k))
        return True
    row = sums.row[item] if item < len(sums.row) else 0
    for k in range(len(embedding) if row else 0):
        embedding[k] = sums.embeddings[row, k] - sums.users[row] * everyone[k]
    return row > 0 and _normalise(embedding)


@inlined
def _add_to(sums: Array, weight: np.float32, vector: Array) -> None:
    for k in range(0, len(sums), LANES):
        store(sums, k, add(load(sums, k), multiply(spread(weight), load(vector, k))))


@inlined
def _normalise(vector: Array) -> bool:
    length = np.sqrt(dot(vector, 0, vector, 0, len(vector)))
    for k in range(0, len(vector) if length else 0, LANES):
        store(vector, k, multiply(spread(1 / length), load(vector, k)))
    return bool(length)
