"""The users' or the items' half of the Gibbs sampler."""

import numpy as np

from pipeline.data.log import Array
from pipeline.kernels.randomness import new_seed, normals
from pipeline.kernels.simd import LANES, aligned_zeros, padded
from pipeline.models.temporalmf.drift import Drift
from pipeline.models.temporalmf.prior import Prior
from pipeline.models.temporalmf.rows import Rows
from pipeline.models.temporalmf.vectors import copy_from, draw_vectors, squared_errors


class Side:
    def __init__(self, rows: Rows, prior: Prior, drift: Drift, rng: np.random.Generator) -> None:
        self.rows, self.prior, self.drift, self.rng = rows, prior, drift, rng
        self.draws = np.zeros_like(prior.mean)  # the bias, then the vector
        self.bias_mean = np.zeros(len(rows), dtype=np.float32)  # given all else: less noisy than the draw
        # A rating's precision is the product of its user's trust, its item's and a common one.
        self.trust = np.ones(len(rows), dtype=np.float32)
        self.scale = np.ones(len(rows), dtype=np.float32)  # multiplies the other side's biases
        self.residual = np.zeros(len(rows.other), dtype=np.float32)
        self.errors = np.zeros((2, len(rows)))  # squared: weighted by the other side's trust, and plain
        self.partner = np.empty(0, dtype=np.uint32)  # where each rating stands in the other side's order

    def face(self, other: "Side") -> None:
        place = np.empty_like(other.rows.event)
        place[other.rows.event] = np.arange(len(place), dtype=np.uint32)
        self.partner = place[self.rows.event]

    def draw(self, other: "Side", precision: float, relaxation: float, drift: bool, threads: int) -> None:
        """Take over the residuals, and redraw every row's bias and vector, and perhaps its `drift`."""
        root_trust = np.sqrt(other.trust)
        design = other.draws * root_trust[:, None]
        design[:, 0] = other.scale * root_trust
        axes, to_axes = self._axes(design, other.rows.lengths)
        table = aligned_zeros(len(design) + 1, padded(design.shape[1] + 1))
        table[:-1, : design.shape[1]] = design @ axes
        table[:-1, design.shape[1]] = root_trust
        trust, seeds = self.trust * np.float32(precision), (new_seed(self.rng), new_seed(self.rng))
        start, ends, residual = self.rows.start, self.rows.other, self.residual

        def draw_rows(first: int, last: int) -> Array | None:
            entries, mean = slice(start[first], start[last]), self.prior.mean[first:last]
            copy_from(other.residual, self.partner[entries], residual[entries])
            vectors = (self.draws[first:last] - mean) @ to_axes.T
            # An odd number of lanes to a row keeps the rows from competing for the same cache sets.
            scratch = aligned_zeros(
                table.shape[1] + 1, padded(int(self.rows.lengths[first:last].max())) | LANES
            )
            model = vectors, trust, table, relaxation
            draw_vectors(first, start, ends, residual, *model, normals(), seeds[0], scratch)
            own, found = vectors @ axes.T, None
            if drift:
                level = np.stack([own[:, 0], own[:, 0]])
                found = self.drift.draw(
                    first, last, ends, residual, trust, other.trust, other.scale, level, seeds[1]
                )
                own[:, 0], self.bias_mean[first:last] = level[0], mean[:, 0] + level[1]
            self.draws[first:last] = mean + own
            squared_errors(first, last, start, ends, residual, other.trust, self.errors)
            return found

        excitement = self.rows.run(threads, draw_rows)
        if drift:
            self.drift.excitement = np.array(excitement, dtype=np.float64).sum(axis=0)

    def draw_trust(self, precision: float, steadiness: float) -> None:
        """Draw each row's trust: its ratings' relative precision.

        The prior counts as `steadiness` ratings.
        """
        shape, rate = (steadiness + self.rows.lengths) / 2, (steadiness + precision * self.errors[0]) / 2
        self.trust = (self.rng.standard_gamma(shape) / rate).astype(np.float32)

    def update_prior(self) -> None:
        self.prior.update(self.draws, self.drift.variance[0], self.rng)
        if not self.drift.free[0]:
            self.prior.mean[:, 0] = 0

    def _axes(self, design: Array, counts: Array) -> tuple[Array, Array]:
        """Return axes on which the prior is N(0, I) and typical ratings are uncorrelated, and their inverse.

        On them, drawing one coordinate at a time mixes almost like drawing the whole vector, at a cost
        linear in its length.
        """
        root = np.zeros((design.shape[1],) * 2)
        root[0, 0], root[1:, 1:] = self.drift.variance[0] ** 0.5, np.linalg.cholesky(self.prior.covariance)
        typical = (design.T * counts.astype(np.float32)) @ design
        turn = np.linalg.eigh(root.T @ typical @ root)[1][:, ::-1]
        # An eigenvector's sign is arbitrary. Fixing it keeps a small change in the log small in the model.
        turn = turn * np.where(turn.sum(axis=0) < 0, -1, 1)
        return (root @ turn).astype(np.float32), (turn.T @ np.linalg.inv(root)).astype(np.float32)
