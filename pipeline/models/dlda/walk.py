"""A personalised random walk on a temporal association graph: the first paper's future work.

The nodes are users and items. A user leads to the items that they interacted with and to users with a similar
profile. An item leads to its users and to items with a similar topic mix. An edge weighs the cosine of its
ends' topic mixes, times how recent its event is or, between nodes of one kind, its target's last event.
"""

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.kernels.order import offsets
from pipeline.kernels.sparse import entry_rows, strongest, summing_to_one, with_values
from pipeline.kernels.threads import blocks
from pipeline.models.base import unit_rows
from pipeline.models.histories import Histories
from pipeline.models.popularity import present
from pipeline.models.sparse import by_item
from pipeline.models.top_n import top_n

EDGES = 20  # of each of a node's two kinds
STEPS = 3
RESTART = 0.3
# The users that a walk can pass, and the items that likeness can lead to: those most active lately.
# It keeps the cost linear in the log.
POOL = 3000
_ROWS_PER_BLOCK = 256
_MOST_HALVINGS = 20


class Walk:
    """The graph and the walk on it. In its matrices the items come first, and then the pool's users."""

    def __init__(self, log: EventLog, everyone: Histories, profiles: Array, item_topics: Array) -> None:
        self._ids, self._now = log.items.ids, present(log)
        # The newest tenth of the log spans one half-life.
        self._half_life = max(1, self._now - int(log.time[len(log) * 9 // 10]))
        self._items = unit_rows(item_topics)
        recency = self._recency(log.time)
        self._users = _Pool(unit_rows(profiles), log.user, recency)
        users = self._users.members
        to_items = self._item_edges(everyone.take(users), self._users.vectors)
        like_items = _Pool(self._items, log.item, recency)
        edges = like_items.nearest(self._items, np.arange(len(self._items)))
        edges = csr_array(
            (edges.data, like_items.members[edges.indices], edges.indptr), (len(self._ids),) * 2
        )
        self._moves = csr_array(
            vstack(
                [
                    _moves(edges, to_items.T.tocsr()),
                    _moves(to_items, self._users.nearest(self._users.vectors, users)),
                ]
            )
        )

    def scores(self, histories: Histories, profiles: Array) -> Array:
        """Return how often each row's walk visits each item.

        Items that it never reaches follow, by cosine.
        """
        visits = self._visits(self._first_step(histories, profiles)).toarray()
        return np.where(visits > 0, visits, unit_rows(profiles) @ self._items.T - 2)

    def explain(self, history: Histories, profile: Array, items: Array) -> list[str]:
        """Name for one user the first step that brings each item the most visits."""
        first = self._first_step(history, profile)
        one_each = csr_array(
            (first.data, first.indices, np.arange(first.nnz + 1)), (first.nnz, first.shape[1])
        )
        visits = self._visits(one_each)[:, items].toarray()
        return [self._reason(first.indices, column) for column in visits.T]

    def _reason(self, nodes: Array, visits: Array) -> str:
        if not visits.any():
            return "its topics are like this user's"
        node = nodes[visits.argmax()]
        if node < len(self._ids):
            return f"a walk reaches it from {self._ids[node]}, which this user chose"
        return "a walk reaches it through users with a similar profile"

    def _first_step(self, histories: Histories, profiles: Array) -> csr_array:
        vectors = unit_rows(profiles)
        return _moves(self._item_edges(histories, vectors), self._users.nearest(vectors, histories.user))

    def _visits(self, position: csr_array) -> csr_array:
        visits = position = position * RESTART
        for _ in range(STEPS - 1):
            position = (position @ self._moves) * (1 - RESTART)
            visits = visits + position
        return visits[:, : len(self._ids)]

    def _recency(self, time: Array) -> Array:
        return np.asarray(np.exp2(-((self._now - time) / self._half_life).clip(0, _MOST_HALVINGS)))

    def _item_edges(self, histories: Histories, vectors: Array) -> csr_array:
        edges = by_item(histories, self._recency(histories.time), len(self._ids))
        row, cosines = entry_rows(edges), np.empty(edges.nnz)
        for block in blocks(edges.nnz, 1 << 14):
            cosines[block] = np.einsum("ek,ek->e", vectors[row[block]], self._items[edges.indices[block]])
        return with_values(edges, edges.data * cosines)


class _Pool:
    def __init__(self, vectors: Array, node: Array, recency: Array) -> None:
        self.members = np.sort(np.argsort(-np.bincount(node, recency), kind="stable")[:POOL])
        self.vectors = vectors[self.members]
        latest = np.zeros(len(vectors))
        np.maximum.at(latest, node, recency)
        self._latest = latest[self.members]

    def nearest(self, vectors: Array, own: Array) -> csr_array:
        """Return each row's edges to its nearest members. It has none to its own node, which `own` holds."""
        members, cosines = [], []
        for block in blocks(len(vectors), _ROWS_PER_BLOCK):
            likeness = vectors[block] @ self.vectors.T
            likeness[own[block, None] == self.members] = -np.inf
            best = top_n(likeness, EDGES)
            members.append(best.item)
            cosines.append(best.score)
        member, cosine = np.concatenate(members), np.concatenate(cosines)
        found = member != UNKNOWN
        edges = cosine[found] * self._latest[member[found]], member[found], offsets(found.sum(axis=1))
        return csr_array(edges, (len(vectors), len(self.members)))


def _moves(to_items: csr_array, to_users: csr_array) -> csr_array:
    """Return the chance of each step: half for a row's strongest edges to items, half for those to users."""
    kinds = [summing_to_one(strongest(edges, EDGES)) for edges in (to_items, to_users)]
    return summing_to_one(csr_array(hstack(kinds, format="csr")))
