"""An item's audience: a logistic regression for the chance that a user interacts with the item soon."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array, vstack
from scipy.special import expit

from pipeline.data.cuts import rolling_cuts
from pipeline.data.log import DAY, UNKNOWN, Array, EventLog
from pipeline.kernels.order import pair_order
from pipeline.models.histories import Histories
from pipeline.models.popularity import present
from pipeline.ranking.component import Statistic
from pipeline.ranking.feedback import Feedback

_WINDOW, _WINDOWS = 0.1, 2  # a window's share of the log, and how many give examples
_HALF_LIVES = np.array([1 / 32, 1 / 4, 2, np.inf])  # in windows
_ITEMS, _USERS_PER_GROUP = 150, 300  # sampled in each window, and for each of those items
_SAMPLING_HALF_LIVES = 8  # from the log's first event to its last
_NEIGHBOURS = 200
_RIDGE, _MOST_STEPS, _LEAST_GAIN = 3.0, 12, 1e-6


class Habits:
    """How often and how recently each user interacted with each item, as of one moment.

    A user's events with one item on one day count as one.
    """

    def __init__(self, interest: Histories, items: int, now: int, window: int) -> None:
        """`interest` has a row for every user, with only the events that show interest."""
        shape, order = (len(interest), items), pair_order(interest.row, interest.item)
        user, item = interest.row[order], interest.item[order]
        age = np.maximum(now - interest.time[order], 0)
        day = age // min(DAY, max(window // 8, 1))
        kept = np.ones(len(user), bool)
        kept[:-1] = (np.diff(user) != 0) | (np.diff(item) != 0) | (np.diff(day) != 0)
        user, item, day = user[kept], item[kept], day[kept]

        decayed = np.exp2(-age[kept] / window / _HALF_LIVES[:, None]).astype(np.float32)
        counts = [csc_array((weights, (user, item)), shape) for weights in decayed]
        self._counts = vstack(counts, format="csc")  # One slice of it serves every half-life.
        self._interacted = csr_array(counts[-1].sign())
        distinct_items = np.diff(self._interacted.indptr)
        self._damping = np.maximum(distinct_items, 1) ** np.float32(-0.5)
        self._norms = np.sqrt(self._damping @ self._interacted + 1)

        _, first = np.unique(day << 32 | user, return_index=True)
        self._events = np.array([np.bincount(user, weights, shape[0]) for weights in decayed])
        self._days = np.array([np.bincount(user[first], weights[first], shape[0]) for weights in decayed])
        self._activity = np.vstack(
            [np.log(self._events + 0.05), np.log(self._days + 0.05), np.log1p(distinct_items)]
        )
        self.is_known = self._events[-1] > 0

    def counts(self, item: int) -> Array:
        """Return half-lives × users: each user's decayed count of days with the item."""
        entries = slice(*self._counts.indptr[item : item + 2])
        counts = np.zeros(self._counts.shape[0], np.float32)
        counts[self._counts.indices[entries]] = self._counts.data[entries]
        return counts.reshape(len(_HALF_LIVES), -1)

    def features(self, item: int, users: Array) -> Array:
        """Return users × features for one item. The first feature is always 1."""
        own = self.counts(item)
        affinity = self._affinity(item, np.flatnonzero(own[-1]), users)
        popularity = np.log(np.minimum(own, 1).sum(axis=1) + 0.5)
        own, events, days = own[:, users], self._events[:, users], self._days[:, users]
        affinity = np.vstack([np.log(affinity + 0.02), np.sqrt(affinity / (events[1:].repeat(2, 0) + 3))])
        common = np.vstack([np.ones(len(users)), self._activity[:, users], affinity])
        repeats = np.vstack([np.log1p(own), own[1:] / (days[1:] + 1), common * (own[-1] > 0)])
        return np.vstack([common, repeats, np.tile(popularity[:, None], len(users))]).T

    def _affinity(self, item: int, its_users: Array, users: Array) -> Array:
        """Sum each user's counts of the items whose users are most like this one's.

        There is a row for each half-life but the shortest, with each of two powers of the similarity.
        """
        # The shared `Cooccurrence` will not do. It knows only the whole log, and this is needed as of each
        # training window's start and after live events.
        cosine = self._damping[its_users] @ self._interacted[its_users] / self._norms
        cosine[item] = 0
        near = np.argsort(-cosine, kind="stable")[:_NEIGHBOURS]
        similarity = cosine[near] / (cosine[near[0]] or 1)
        sums = self._counts[:, near] @ np.column_stack([similarity, similarity**4])
        sums = sums.reshape(len(_HALF_LIVES), -1, 2)[1:, users]
        return np.concatenate(sums.transpose(0, 2, 1))


class Regression(NamedTuple):
    window: int  # how long the log's last tenth lasted
    weights: Array | None  # None if no user ever came back, so that there was nothing to learn from


class Examples(NamedTuple):
    """Pairs of a user and an item, as of the start of a window."""

    features: Array
    is_hit: Array  # whether the user interacted with the item in the window
    weight: Array  # how many users this one was sampled from


class Audiences(Statistic):
    """Estimates the chance that a user interacts with an item within a span like the log's last tenth."""

    name = "audiences"
    learned_type = Regression
    learned: Regression

    exclude_seen: ClassVar[bool] = False

    def fit(self, log: EventLog) -> Regression:
        random, examples = np.random.default_rng(0), []
        for cut in rolling_cuts(log, _WINDOWS, _WINDOW):
            found = list(self._examples(*cut.split(log), random))
            if any(part.is_hit.any() for part in found):
                examples += found
        window = max(present(log) - int(log.time[int(len(log) * (1 - _WINDOW))]), 1)
        if not examples:
            return Regression(window, None)
        return Regression(window, _logistic_weights(*map(np.concatenate, zip(*examples, strict=True))))

    def chances(self, habits: Habits, item: int, users: Array) -> Array:
        """Return each user's chance. Without weights, activity is all that there is to go by."""
        features = habits.features(item, users)
        if self.learned.weights is None:
            return np.asarray(expit(features[:, 1 : 1 + len(_HALF_LIVES)].mean(axis=1) - 5))
        return np.asarray(expit(features @ self.learned.weights))

    def _examples(self, past: EventLog, window: EventLog, random: np.random.Generator) -> Iterator[Examples]:
        """Yield the examples of each of a sample of items."""
        feedback, now = self.state.feedback, int(past.time[-1])
        interest = feedback.weight(past) > 0
        habits = Habits(Histories.of(past, interest), len(past.items), now, max(present(window) - now, 1))
        hits = _users_by_item(past, window, feedback.is_target(window))
        barred = _users_by_item(past, past, feedback.is_seen(past) & self.exclude_seen)
        # Items are sampled by popularity before the window. Choosing by the window would overstate chances.
        recency = np.exp2(np.linspace(-_SAMPLING_HALF_LIVES, 0, np.count_nonzero(interest)))
        popularity = np.bincount(past.item[interest], recency, len(past.items))
        order = np.argsort(random.exponential(size=len(past.items)) / (popularity + 1e-12))

        for item in order[:_ITEMS].tolist():
            is_eligible = habits.is_known & ~past.is_guest & ~_column(barred, item)
            is_hit, is_repeat = _column(hits, item), habits.counts(item)[-1] > 0
            kinds = is_hit, ~is_hit & is_repeat, ~is_hit & ~is_repeat
            groups = [np.flatnonzero(is_eligible & kind) for kind in kinds]
            sizes = [min(len(group), _USERS_PER_GROUP) for group in groups]
            users = np.concatenate(
                [random.choice(group, size, replace=False) for group, size in zip(groups, sizes, strict=True)]
            )
            weight = np.array([len(group) for group in groups]) / np.maximum(sizes, 1)
            yield Examples(habits.features(item, users), is_hit[users], weight.repeat(sizes))


class UnseenAudiences(Audiences):
    """Learns only from the users whose lists could hold an item under `exclude_seen`."""

    name = "unseen_audiences"
    exclude_seen = True


def audiences_for(feedback: Feedback) -> type[Audiences]:
    """Return the kind of regression that suits a model's `exclude_seen`."""
    return UnseenAudiences if feedback.exclude_seen else Audiences


def _users_by_item(past: EventLog, log: EventLog, kept: Array) -> csc_array:
    """Return the `kept` events of `log` as users × items, in the codes of `past`, less those it lacks."""
    user, item = past.users.lookup(log.users.ids)[log.user], past.items.lookup(log.items.ids)[log.item]
    kept = kept & (user != UNKNOWN) & (item != UNKNOWN)
    return csc_array((np.ones(kept.sum()), (user[kept], item[kept])), (len(past.users), len(past.items)))


def _column(matrix: csc_array, item: int) -> Array:
    """Tell which users have an entry for the item."""
    found = np.zeros(matrix.shape[0], bool)
    found[matrix.indices[matrix.indptr[item] : matrix.indptr[item + 1]]] = True
    return found


def _logistic_weights(features: Array, is_hit: Array, weight: Array) -> Array:
    """Fit a logistic regression by Newton's method, with a ridge on each feature in units of its spread."""
    ridge = _RIDGE * features.var(axis=0) + 1e-3
    weights, rate = np.zeros(features.shape[1]), (weight @ is_hit + 0.5) / (weight.sum() + 1)
    weights[0] = np.log(rate / (1 - rate))

    def loss(weights: Array) -> float:
        odds = features @ weights
        return float(weight @ (np.logaddexp(0, odds) - is_hit * odds) + ridge @ weights**2 / 2)

    for _ in range(_MOST_STEPS):
        chance = expit(features @ weights)
        slope = (weight * (chance - is_hit)) @ features + ridge * weights
        scaled = features * np.sqrt(weight * chance * (1 - chance))[:, None]
        step, before = np.linalg.solve(scaled.T @ scaled + np.diag(ridge), slope), loss(weights)
        weights = next((w for k in range(20) if loss(w := weights - step / 2**k) < before), weights)
        if slope @ step < _LEAST_GAIN:
            break
    return weights
