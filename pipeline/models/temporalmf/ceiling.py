"""A crowded top of the scale, as in product reviews: there, the top rating means "at least this good".

Read as an exact value, it makes those who always give it look free of noise, and they then outweigh
everyone else. So the sampler draws the latent rating behind each top rating (a Tobit model).
"""

import numpy as np
import scipy  # It imports `special` on first use, which keeps a start quick.

from pipeline.data.log import Array
from pipeline.kernels.threads import blocks, run_jobs
from pipeline.models.temporalmf.ratings import Ratings
from pipeline.models.temporalmf.side import Side

_CROWDED = 1 / 3
_BLOCK = 1 << 16


def is_crowded(ratings: Ratings) -> bool:
    return bool(_CROWDED < np.mean(ratings.value == ratings.value.max()) < 1)


class Ceiling:
    def __init__(self, ratings: Ratings) -> None:
        self.top = float(ratings.value.max())
        self.threshold = (self.top + float(ratings.value[ratings.value < self.top].max())) / 2
        self.entry = np.flatnonzero(ratings.value[ratings.by_user.event] == self.top)
        self.user = ratings.user[ratings.by_user.event[self.entry]]
        self.latent = np.full(len(self.entry), self.top, dtype=np.float32)

    def draw(self, users: Side, items: Side, precision: float, threads: int) -> None:
        """Redraw the latent ratings, each a normal above the threshold, and update the users' residuals."""
        uniform = 1 - users.rng.random(len(self.entry))

        def draw_block(block: slice) -> None:
            entry = self.entry[block]
            root = np.sqrt(precision * users.trust[self.user[block]] * items.trust[users.rows.other[entry]])
            mean = self.latent[block] - users.residual[entry]
            above = scipy.special.ndtr(((mean - self.threshold) * root).clip(-8, 8).astype(np.float64))
            self.latent[block] = np.maximum(
                mean - scipy.special.ndtri(uniform[block] * above) / root, self.threshold
            )
            users.residual[entry] = self.latent[block] - mean

        run_jobs(draw_block, blocks(len(self.entry), _BLOCK), threads)

    def constants(self) -> Array:
        """Return the threshold, the top rating, and the mean latent rating behind it."""
        return np.array([self.threshold, self.top, self.latent.mean()])


def expected_rating(constants: Array, mean: Array, variance: Array) -> Array:
    """Return the mean observed rating, given the mean and variance of a normal latent rating."""
    threshold, top, _ = constants
    spread = np.sqrt(variance)
    gap = (threshold - mean) / spread
    below = scipy.special.ndtr(gap)
    return np.asarray(mean * below - spread * np.exp(-(gap**2) / 2) / np.sqrt(2 * np.pi) + top * (1 - below))


def added_variances(means: tuple[Array, Array], squares: tuple[Array, Array]) -> list[Array]:
    """Return the variance that each user and item adds to a latent rating, from their draws' moments."""
    return [
        (squares[side] - means[side] ** 2).clip(0) @ np.r_[1, squares[1 - side][:, 1:].mean(axis=0) / 2]
        for side in (0, 1)
    ]
