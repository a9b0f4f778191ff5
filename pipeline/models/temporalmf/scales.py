"""How strongly each user's ratings follow the items' biases."""

import numpy as np

from pipeline.data.log import Array
from pipeline.models.temporalmf.side import Side
from pipeline.models.temporalmf.vectors import draw_scales


class Scales:
    """The users' scales.

    Generous and steady users have lower ones, so the prior uses bias, trust and count.
    """

    def __init__(self, users: Side, items: Side) -> None:
        self.users, self.items = users, items
        knots = np.arange(len(items.drift.time), dtype=np.uint32)
        self.item_knot = np.repeat(knots, np.diff(items.drift.first_entry))[users.partner]
        self.knot_item = np.repeat(np.arange(len(items.rows), dtype=np.int32), np.diff(items.drift.start))
        self.variance = 0.05
        self.expected = np.ones(len(users.rows))
        self.evidence = np.zeros((2, len(users.rows)))

    def draw(self, precision: float, threads: int) -> None:
        users, items = self.users, self.items
        level = items.draws[:, 0][self.knot_item] + items.drift.value
        ratings = users.rows.start, users.rows.other, self.item_knot, users.residual, level
        prior = self.expected, self.variance, users.rng.standard_normal(len(users.rows))
        trust = users.trust * np.float32(precision), items.trust
        users.rows.run(threads, draw_scales, *ratings, *trust, *prior, users.scale, self.evidence)

    def learn(self) -> None:
        users, (information, verdict) = self.users, self.evidence
        features = np.array([np.log(users.trust), np.log(users.rows.lengths), users.draws[:, 0]])
        features -= features.mean(axis=1, keepdims=True)
        discount = 1 / (1 + self.variance * information)
        curvature = (features * (information * discount)) @ features.T + 25 * np.eye(len(features))
        weights = np.linalg.solve(curvature, features @ ((verdict - information) * discount))
        self.expected = 1 + weights @ features
        own = self.mean() - self.expected
        self.variance = float((own @ own + 0.05) / ((1 - discount).sum() + 1))

    def mean(self) -> Array:
        information, verdict = self.evidence
        return np.asarray((verdict + self.expected / self.variance) / (information + 1 / self.variance))
