"""Rating ≈ mean + user's bias + item's bias, by ridge regression. It gives a prediction for any pair."""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.kernels.threads import kernel
from pipeline.models.histories import Histories

_SHRINKAGE = 4.0
_ROUNDS = 12


class Biases(NamedTuple):
    mean: float
    items: Array

    @classmethod
    def of(cls, log: EventLog) -> "Biases":
        log = log.latest()
        assert log.rating is not None
        rated = ~np.isnan(log.rating)
        user, item, mean = log.user[rated], log.item[rated], log.rating[rated].mean()
        rest, users, items = log.rating[rated] - mean, len(log.users), len(log.items)
        user_weight = np.bincount(user, minlength=users) + _SHRINKAGE
        item_weight = np.bincount(item, minlength=items) + _SHRINKAGE
        user_bias = np.zeros(users)
        for _ in range(_ROUNDS):
            item_bias = _sums(item, user, rest, user_bias, items) / item_weight
            user_bias = _sums(user, item, rest, item_bias, users) / user_weight
        return cls(float(mean), item_bias)

    def of_users(self, rated: Histories) -> Array:
        """Return each row's user bias.

        It is solved from the ratings and not stored, so fresh events count.
        """
        rest = rated.rating - self.mean - self.items[rated.item]
        return np.asarray(np.bincount(rated.row, rest, len(rated)) / (rated.lengths + _SHRINKAGE))

    def predict(self, histories: Histories, row: Array, item: Array) -> Array:
        """Return the predicted ratings. An unknown user or item has no bias."""
        item_bias = np.where(item == UNKNOWN, 0, self.items[item])
        return np.asarray(self.mean + self.of_users(histories.latest())[row] + item_bias)


@kernel
def _sums(owner: Array, other: Array, rest: Array, other_bias: Array, owners: int) -> Array:
    sums = np.zeros(owners)
    for at in range(len(rest)):
        sums[np.uint32(owner[at])] += rest[at] - other_bias[np.uint32(other[at])]
    return sums
