"""A user-group × item-group rating mixture (after Li, Yang and Xue 2009), from which E-LDA fills windows.

P(item, level | user) = Σ_g Σ_h P(g | user) P(h, level | g) P(item | h), fitted by EM.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from pipeline.data.log import Array
from pipeline.kernels.order import offsets
from pipeline.models.histories import Histories

LEVELS = 5
_ROUNDS = 30
_FOLD_IN_ROUNDS = 5
_SMOOTHING = 1e-6


@dataclass(frozen=True, eq=False)
class Mixture:
    table: Array  # levels × user groups × item groups: P(h, level | g)
    items: Array  # items × item groups: P(item | h)

    @classmethod
    def fit(
        cls, histories: Histories, level: Array, items: int, groups: int, rng: np.random.Generator
    ) -> "Mixture":
        users = rng.dirichlet(np.ones(groups), len(histories))
        # A table that starts flat is a saddle, which EM leaves slowly.
        table = np.tile(np.eye(groups) + 1 / groups, (LEVELS, 1, 1))
        mixture = cls(_normalised(table, (0, 2)), _normalised(rng.random((items, groups)), 0))
        for _ in range(_ROUNDS):
            by_user, by_item, by_cell = np.zeros_like(users), np.zeros((items, groups)), []
            for cells, surprise in mixture._surprises(histories, level, users):
                pulled = surprise @ mixture.items
                by_user += pulled @ cells.T
                by_item += surprise.T @ (users @ cells)
                by_cell.append(cells * (users.T @ pulled))
            mixture = cls(_normalised(np.array(by_cell), (0, 2)), _normalised(mixture.items * by_item, 0))
            users = _normalised(users * by_user, 1)
        return mixture

    def user_groups(self, histories: Histories, level: Array) -> Array:
        """Return P(g | user) as rows × user groups, from each row's events alone."""
        users = np.ones((len(histories), self.table.shape[1]))
        for _ in range(_FOLD_IN_ROUNDS):
            parts = self._surprises(histories, level, users)
            users = _normalised(users * sum(surprise @ self.items @ cells.T for cells, surprise in parts), 1)
        return users

    def draw(self, user_groups: Array, row: Array, chance: Array) -> tuple[Array, Array]:
        """Draw an item and a level for each entry of `row`. `chance` is 3 × entries, uniform in [0, 1)."""
        group = _choose(np.cumsum(user_groups, axis=1), row, chance[0])
        level, item_group = np.divmod(_choose(self._cell_sums, group, chance[1]), self.table.shape[2])
        return _choose(self._item_sums, item_group, chance[2]), level

    @cached_property
    def _cell_sums(self) -> Array:
        return np.cumsum(np.hstack(list(self.table)), axis=1)

    @cached_property
    def _item_sums(self) -> Array:
        return np.cumsum(self.items.T, axis=1)

    def _surprises(
        self, histories: Histories, level: Array, users: Array
    ) -> Iterator[tuple[Array, csr_array]]:
        """Return for each level its table, and rows × items with 1 / P(event) for that level's events."""
        for number, cells in enumerate(self.table):
            row, item = histories.row[level == number], histories.item[level == number]
            likelihood = np.einsum("eh,eh->e", (users @ cells)[row], self.items[item])
            start = offsets(np.bincount(row, minlength=len(users)))
            yield cells, csr_array((1 / likelihood, item, start), (len(users), len(self.items)))


def _normalised(counts: Array, axis: int | tuple[int, ...]) -> Array:
    counts = counts + _SMOOTHING
    return np.asarray(counts / counts.sum(axis=axis, keepdims=True))


def _choose(sums: Array, row: Array, chance: Array) -> Array:
    """Return where each chance falls among its row's running sums, which end at 1."""
    width = sums.shape[1]
    found = np.searchsorted((sums + np.arange(len(sums))[:, None]).ravel(), row + chance, side="right")
    return np.asarray((found - row * width).clip(0, width - 1))
