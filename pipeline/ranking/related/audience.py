"""Who is likeliest to have an item soon: a logistic regression that the log's own last windows teach."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array
from scipy.special import expit

from pipeline.data.cuts import rolling_cuts
from pipeline.data.log import DAY, UNKNOWN, Array, EventLog
from pipeline.models.popularity import present
from pipeline.ranking.feedback import Feedback

_WINDOW, _WINDOWS = 0.1, 2  # as a share of the log, and how many teach
_HALF_LIVES = np.array([1 / 32, 1 / 4, 2, np.inf])  # in windows
_ITEMS, _OTHERS = 150, 300  # drawn in each window, and for each item among the users who did not have it
_NEIGHBOURS = 200
_RIDGE, _STEPS = 3.0, 12


class Signs(NamedTuple):
    """Events that show interest, in any order."""

    user: Array
    item: Array
    time: Array


class Habits:
    """What each user had, how often and how lately, as of one moment. A day counts once for an item."""

    def __init__(self, signs: Signs, shape: tuple[int, int], now: int, window: int) -> None:
        order = np.lexsort((signs.time, signs.item, signs.user))
        user, item, time = (column[order] for column in signs)
        age = np.maximum(now - time, 0)
        day = age // min(DAY, max(window // 8, 1))
        kept = np.ones(len(user), bool)
        kept[:-1] = (np.diff(user) != 0) | (np.diff(item) != 0) | (np.diff(day) != 0)
        user, item, day = user[kept], item[kept], day[kept]
        faded = np.exp2(-age[kept] / window / _HALF_LIVES[:, None]).astype(np.float32)
        self._counts = [csc_array((weights, (user, item)), shape) for weights in faded]
        self._had = csr_array(self._counts[-1].sign())
        self._damping = np.maximum(np.diff(self._had.indptr), 1) ** np.float32(-0.5)
        self._norms = np.sqrt(self._damping @ self._had + 1)
        _, visit = np.unique(day << 32 | user, return_index=True)
        self._events = np.array([np.bincount(user, weights, shape[0]) for weights in faded])
        self._visits = np.array([np.bincount(user[visit], weights[visit], shape[0]) for weights in faded])
        variety = np.log1p(np.diff(self._had.indptr))
        self._activity = np.vstack([np.log(self._events + 0.05), np.log(self._visits + 0.05), variety])
        self.is_known = self._events[-1] > 0

    def features(self, item: int, users: Array) -> Array:
        """Users × features. The first is 1. UNKNOWN is an item that nobody has had."""
        own = np.zeros((len(_HALF_LIVES), len(self.is_known)), np.float32)
        if item != UNKNOWN:
            own = np.array([counts[:, [item]].toarray()[:, 0] for counts in self._counts])
        near, cosine = self._neighbours(own[-1] > 0, item)
        popularity = np.log(np.minimum(own, 1).sum(axis=1) + 0.5)
        own, events, visits = own[:, users], self._events[:, users], self._visits[:, users]
        affinity = np.array(
            [(counts[:, near] @ cosine**power)[users] for counts in self._counts[1:] for power in (1, 4)]
        )
        affinity = np.vstack([np.log(affinity + 0.02), np.sqrt(affinity / (events[1:].repeat(2, 0) + 3))])
        common = np.vstack([np.ones(len(users)), self._activity[:, users], affinity])
        repeats = np.vstack([np.log1p(own), own[1:] / (visits[1:] + 1), common * (own[-1] > 0)])
        return np.vstack([common, repeats, np.tile(popularity[:, None], len(users))]).T

    def _neighbours(self, has_had: Array, item: int) -> tuple[Array, Array]:
        """The items whose users are most like these, with cosines of which the largest is 1."""
        users = np.flatnonzero(has_had)
        cosine = self._damping[users] @ self._had[users] / self._norms
        cosine[item] = 0
        near = np.argsort(-cosine, kind="stable")[:_NEIGHBOURS]
        return near, cosine[near] / (cosine[near[0]] or 1)


class Audiences:
    """A score is the chance of having the item within a span as long as the log's last tenth."""

    def __init__(self, log: EventLog, feedback: Feedback) -> None:
        last_tenth = int(log.time[int(len(log) * (1 - _WINDOW))])
        self._window = max(present(log) - last_tenth, 1)
        random, examples = np.random.default_rng(0), []
        for cut in rolling_cuts(log, _WINDOWS, _WINDOW):
            examples += _examples(*cut.split(log), feedback, random)
        self._weights = _regression(*map(np.concatenate, zip(*examples, strict=True))) if examples else None

    def habits(self, signs: Signs, shape: tuple[int, int], now: int) -> Habits:
        return Habits(signs, shape, now, self._window)

    def chances(self, habits: Habits, item: int, users: Array) -> Array:
        features = habits.features(item, users)
        if self._weights is None:  # No user ever came back, so activity is all that there is to go by.
            return np.asarray(expit(features[:, 1 : 1 + len(_HALF_LIVES)].mean(axis=1) - 5))
        return np.asarray(expit(features @ self._weights))


def _examples(
    past: EventLog, window: EventLog, feedback: Feedback, random: np.random.Generator
) -> list[tuple[Array, Array, Array]]:
    """For some items: the features of some users, whether each had it, and how many users each stands for."""
    interest, shape = feedback.weight(past) > 0, (len(past.users), len(past.items))
    signs, now = Signs(past.user[interest], past.item[interest], past.time[interest]), int(past.time[-1])
    habits = Habits(signs, shape, now, max(present(window) - now, 1))
    user, item = (
        past.users.lookup(window.users.ids)[window.user],
        past.items.lookup(window.items.ids)[window.item],
    )
    wanted = feedback.is_target(window) & (user != UNKNOWN) & (item != UNKNOWN)
    takers = csc_array((np.ones(wanted.sum()), (user[wanted], item[wanted])), shape)
    seen = feedback.is_seen(past) & feedback.exclude_seen
    barred = csc_array((np.ones(seen.sum()), (past.user[seen], past.item[seen])), shape)
    # By popularity before the cut, as choosing by what came after would overstate every chance.
    worth = np.bincount(signs.item, np.exp2(np.linspace(-8, 0, len(signs.item))), shape[1])
    examples = []
    for one in np.argsort(random.exponential(size=shape[1]) / (worth + 1e-12))[:_ITEMS].tolist():
        is_open = habits.is_known & ~past.is_guest & (barred[:, [one]].toarray()[:, 0] == 0)
        has = takers[:, [one]].toarray()[:, 0] > 0
        had = np.zeros(shape[0], bool)
        had[signs.user[signs.item == one]] = True
        groups = [np.flatnonzero(is_open & group) for group in (has, ~has & had, ~has & ~had)]
        drawn = [random.choice(group, min(len(group), _OTHERS), replace=False) for group in groups]
        users = np.concatenate(drawn)
        share = [len(group) / max(len(some), 1) for group, some in zip(groups, drawn, strict=True)]
        examples.append((habits.features(one, users), has[users], np.repeat(share, list(map(len, drawn)))))
    return examples if any(has.any() for _, has, _ in examples) else []


def _regression(features: Array, has: Array, weight: Array) -> Array:
    """Newton's method. The ridge is on each feature in units of its spread."""
    ridge = _RIDGE * features.var(axis=0) + 1e-3
    weights, rate = np.zeros(features.shape[1]), (weight @ has + 0.5) / (weight.sum() + 1)
    weights[0] = np.log(rate / (1 - rate))

    def loss(weights: Array) -> float:
        odds = features @ weights
        return float(weight @ (np.logaddexp(0, odds) - has * odds) + ridge @ weights**2 / 2)

    for _ in range(_STEPS):
        chance = expit(features @ weights)
        slope = (weight * (chance - has)) @ features + ridge * weights
        curvature = (features.T * (weight * chance * (1 - chance))) @ features + np.diag(ridge)
        step, before = np.linalg.solve(curvature, slope), loss(weights)
        weights = next((w for k in range(20) if loss(w := weights - step / 2**k) < before), weights)
    return weights
