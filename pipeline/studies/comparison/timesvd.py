"""TimeSVD++ (Koren 2009), by stochastic gradient descent.

    r̂ = μ + b_i + b_i,bin(t) + b_u + α_u dev_u(t) + b_u,day(t) + q_i · (p_u + a_u dev_u(t) + |N(u)|^-½ Σ y_j)

dev_u(t) is the signed distance of t from the user's mean date, in days, to the power 0.4.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import Field

from pipeline.config.section import ModelSettings
from pipeline.data.log import DAY, UNKNOWN, Array
from pipeline.kernels.threads import kernel
from pipeline.models.base import Items, Model, Training
from pipeline.models.histories import Histories
from pipeline.models.popularity import choose_half_lives, recent_popularity
from pipeline.models.temporalmf.ratings import Ratings

_POWER = 0.4
_LAST_STEP_SHARE = 0.15  # steps shrink evenly on a log scale, to this share of the first
# Biases are shrunk as if they had this many further ratings at zero.
_BIAS_SHRINKAGE, _BIN_SHRINKAGE, _DAY_SHRINKAGE, _SLOPE_SHRINKAGE = 3.0, 60.0, 15.0, 10.0
_FOLD_IN_SHRINKAGE = 15.0


class TimeSVDSettings(ModelSettings):
    factors: int = Field(20, ge=1, le=512, description="The length of each user's and item's vector.")
    sweeps: int = Field(30, ge=1, le=100_000, description="Passes over the ratings.")
    step: float = Field(0.02, gt=0, le=1, description="The first learning rate.")
    regularisation: float = Field(0.07, ge=0, le=100, description="Weight decay for vectors, at each rating.")
    bins: int = Field(30, ge=1, le=1000, description="Time bins for the items' biases.")
    drift: float = Field(
        0.3,
        ge=0,
        le=10,
        description="The weight of a user's drift at a typical distance from their mean date.",
    )
    popularity: float = Field(
        0.0,
        ge=0,
        le=100,
        description="For lists: add this times log recent popularity to the predicted rating.",
    )

    search_space = {
        "factors": [10, 20, 40],
        "step": (0.01, 0.04),
        "regularisation": (0.03, 0.15),
        "drift": (0.05, 1.0),
        "popularity": [0.0, 0.3, 1.0, 3.0],
    }


class Parameters(NamedTuple):
    users: Array  # the bias, then p with the implicit part added
    slopes: Array  # α, then a
    items: Array  # the bias, then q
    implicit: Array  # y
    dates: Array  # each user's mean date, in days
    bin_bias: Array
    edges: Array  # of the bins
    popularity: Array
    days: Array  # the keys of `day_bias`
    day_bias: Array
    constants: Array  # the ratings' mean and spread, and the unit of dev


class TimeSVDpp(Model[TimeSVDSettings, Parameters]):
    kind = "timesvdpp"
    settings_type = TimeSVDSettings
    learned_type = Parameters
    rates, needs_ratings = True, True

    def fit(self, training: Training) -> Parameters:
        log, seed = training.log, training.seed
        ratings, settings, rng = Ratings.of(log), self.settings, np.random.default_rng(seed)
        rows, shape = ratings.by_user, (len(log.items), settings.factors + 1)
        user, time = ratings.user[rows.event], ratings.time[rows.event]
        counts = rows.lengths.clip(1)
        dates = np.bincount(user, time.clip(*ratings.period) / DAY, len(rows)) / counts
        distance = _distance(time.clip(*ratings.period), dates[user])
        unit = settings.drift / max(float(np.sqrt(np.mean(distance**2))), 1.0)
        edges = np.linspace(*ratings.period, settings.bins + 1)[1:-1]
        cell = rows.other.astype(np.int64) * settings.bins + np.searchsorted(edges, time)
        days, day, day_counts = np.unique(_day_keys(user, time), return_inverse=True, return_counts=True)

        users, slopes = np.zeros((2, len(rows), shape[1]), dtype=np.float32)
        items, implicit = np.zeros((2, *shape), dtype=np.float32)
        items[:, 1:] = 0.05 * rng.standard_normal(items[:, 1:].shape)
        users[:, 1:] = 0.05 * rng.standard_normal(users[:, 1:].shape)
        bin_bias, day_bias = np.zeros(shape[0] * settings.bins, np.float32), np.zeros(len(days), np.float32)
        decays = (
            _BIAS_SHRINKAGE / ratings.by_item.lengths.clip(1),
            _BIN_SHRINKAGE / np.bincount(cell).clip(1),
            _DAY_SHRINKAGE / day_counts,
        )
        events = (
            rows.start,
            rows.other,
            ratings.value[rows.event],
            (unit * distance).astype(np.float32),
            cell,
            day,
        )
        model = users, slopes, items, implicit, bin_bias, day_bias
        self.curves["train_rmse"] = []
        for step in np.geomspace(settings.step, settings.step * _LAST_STEP_SHARE, settings.sweeps):
            rates = np.float32(step), np.float32(settings.regularisation)
            errors = _sweep(
                *events, *model, *decays, *rates, rng.permutation(len(rows)), rng.random(len(user))
            )
            self.curves["train_rmse"].append((errors / len(user)) ** 0.5 * ratings.spread)
        users += rows.matrix(len(implicit)) @ implicit / np.sqrt(counts)[:, None]
        return Parameters(
            users=users,
            slopes=slopes,
            items=items,
            implicit=implicit,
            dates=dates,
            bin_bias=bin_bias.reshape(-1, settings.bins),
            edges=edges,
            popularity=np.log(recent_popularity(log, choose_half_lives(log, training.exclude_seen)[0])),
            days=days,
            day_bias=day_bias,
            constants=np.array([ratings.mean, ratings.spread, unit]),
        )

    def predict(self, histories: Histories, row: Array, item: Array, time: Array) -> Array:
        mean, spread, _ = self.learned.constants
        value = self._value(self._user_vectors(histories)[row], histories.user[row], item, time)
        return np.asarray(mean + spread * value)

    def score(self, users: Histories, items: Items) -> Array:
        return self._scores(users)[:, items]

    def _scores(self, histories: Histories) -> Array:
        users = self._user_vectors(histories) + self._drift(histories.user, np.full(len(histories), self.now))
        return np.asarray(users[:, 1:] @ self.learned.items[:, 1:].T + self._levels, dtype=np.float32)

    def item_vectors(self) -> Array:
        return self.learned.items[:, 1:]

    def explain(self, history: Histories, items: Array, names: Array) -> list[str]:
        return ["has a high predicted rating"] * len(items)

    @cached_property
    def _levels(self) -> Array:
        learned = self.learned
        level = learned.items[:, 0] + learned.bin_bias[:, -1]
        return np.asarray(level + self.settings.popularity * learned.popularity)

    def _drift(self, user: Array, time: Array) -> Array:
        distance = self.learned.constants[2] * _distance(time, self.learned.dates[user]) * (user != UNKNOWN)
        return np.asarray(self.learned.slopes[user] * distance[:, None])

    def _value(self, vectors: Array, user: Array, item: Array, time: Array) -> Array:
        learned, keys = self.learned, _day_keys(user, time)
        vectors, items = vectors + self._drift(user, time), learned.items[item]
        day = np.searchsorted(learned.days, keys).clip(max=len(learned.days) - 1)
        value = vectors[:, 0] + items[:, 0] + np.einsum("pk,pk->p", vectors[:, 1:], items[:, 1:])
        value += learned.bin_bias[item, np.searchsorted(learned.edges, time)]
        return np.asarray(value + learned.day_bias[day] * (learned.days[day] == keys))

    def _user_vectors(self, histories: Histories) -> Array:
        """Return the users' vectors, moved by one ridge step for fresh ratings.

        A newcomer starts from their implicit part.
        """
        learned, (mean, spread, _) = self.learned, self.learned.constants
        vectors = learned.users[histories.user]
        for row in np.flatnonzero(histories.changed):
            history = histories.take(np.array([row]))
            if history.user[0] == UNKNOWN:
                own = np.unique(history.item)
                vectors[row] = learned.implicit[own].sum(axis=0) / np.sqrt(len(own))
            rated = history.latest()
            value = self._value(vectors[row], history.user.repeat(len(rated.item)), rated.item, rated.time)
            design = np.column_stack([np.ones(len(value)), learned.items[rated.item, 1:]])
            ridge = np.diag([_BIAS_SHRINKAGE] + [_FOLD_IN_SHRINKAGE] * self.settings.factors)
            surprise = rated.fresh * ((rated.rating - mean) / spread - value)
            vectors[row] += np.linalg.solve(design.T @ design + ridge, design.T @ surprise)
        return np.asarray(vectors)


def _distance(time: Array, date: Array) -> Array:
    days = time / DAY - date
    return np.asarray(np.sign(days) * np.abs(days) ** _POWER)


def _day_keys(user: Array, time: Array) -> Array:
    return np.asarray((user.astype(np.int64) << 32) + time // DAY)


@kernel
def _sweep(
    start: Array,
    item: Array,
    value: Array,
    distance: Array,
    cell: Array,
    day: Array,
    users: Array,
    slopes: Array,
    items: Array,
    implicit: Array,
    bin_bias: Array,
    day_bias: Array,
    item_decay: Array,
    bin_decay: Array,
    day_decay: Array,
    step: np.float32,
    decay: np.float32,
    order: Array,
    uniform: Array,
) -> float:
    """Make one pass, a user at a time, so that their implicit part is summed and updated once."""
    size, errors = users.shape[1], 0.0
    events = np.arange(len(item))
    shared, moved = np.zeros(size, dtype=np.float32), np.zeros(size, dtype=np.float32)
    for user in order:
        begin, end = start[user], start[user + 1]
        own, slope, share = users[user], slopes[user], np.float32((end - begin) ** -0.5)
        shared[:], moved[:] = 0, 0
        for at in range(begin, end):
            swap = begin + int(uniform[at] * (at - begin + 1))
            events[at], events[swap] = events[swap], events[at]
            for k in range(1, size):
                shared[k] += share * implicit[item[at], k]
        for at in events[begin:end]:
            traits, away = items[item[at]], distance[at]
            error = value[at] - own[0] - slope[0] * away - traits[0] - bin_bias[cell[at]] - day_bias[day[at]]
            for k in range(1, size):
                error -= traits[k] * (own[k] + slope[k] * away + shared[k] + moved[k])
            errors += error * error
            # Dividing keeps a strong decay from overshooting zero.
            own[0] = (own[0] + step * error) / (1 + step * _BIAS_SHRINKAGE / (end - begin))
            slope[0] = (slope[0] + step * error * away) / (1 + step * _SLOPE_SHRINKAGE / (end - begin))
            traits[0] = (traits[0] + step * error) / (1 + step * item_decay[item[at]])
            bin_bias[cell[at]] = (bin_bias[cell[at]] + step * error) / (1 + step * bin_decay[cell[at]])
            day_bias[day[at]] = (day_bias[day[at]] + step * error) / (1 + step * day_decay[day[at]])
            for k in range(1, size):
                push, factor = step * error * traits[k], own[k] + slope[k] * away + shared[k] + moved[k]
                own[k] += push - step * decay * own[k]
                slope[k] += push * away - step * decay * slope[k]
                moved[k] += push - step * decay * (shared[k] + moved[k])
                traits[k] += step * (error * factor - decay * traits[k])
        for at in range(begin, end):
            for k in range(1, size):
                implicit[item[at], k] += share * moved[k]
    return errors
