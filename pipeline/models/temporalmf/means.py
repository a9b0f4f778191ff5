"""The means of the sampler's draws, which are all that a fitted model keeps of them."""

import numpy as np

from pipeline.data.log import Array
from pipeline.models.base import unit_rows
from pipeline.models.learned import Arrays
from pipeline.models.temporalmf.ceiling import Ceiling, added_variances
from pipeline.models.temporalmf.drift import take_lasting_share
from pipeline.models.temporalmf.local import Residuals
from pipeline.models.temporalmf.ratings import Ratings
from pipeline.models.temporalmf.scales import Scales
from pipeline.models.temporalmf.side import Side
from pipeline.models.temporalmf.solution import Solution

_EMBEDDING_IN_LIKENESS = 0.5


class Means:
    def __init__(self, users: Side, items: Side, scales: Scales | None, ceiling: Ceiling | None) -> None:
        self.users, self.items, self.scales, self.ceiling = users, items, scales, ceiling
        self.sides = {"user": users, "item": items}
        self.sums: Arrays = {}
        self.samples = 0

    def add(self) -> None:
        """Count the current draws."""
        users, turn = self.users, self._turn()
        sample = {
            "user.scale": self.scales.mean() if self.scales else users.scale,
            "user.covariance": turn.T @ users.prior.covariance @ turn,
            "user.pull": turn.T @ (users.prior.pull[1:, None] * turn),
            "residual": self.items.residual,
        }
        for name, side in self.sides.items():
            vectors = side.draws[:, 1:] @ turn
            sample |= {
                f"{name}.bias": side.bias_mean,
                f"{name}.trust": side.trust,
                f"{name}.vectors": vectors,
            }
            if self.ceiling:
                sample[f"{name}.squares"] = np.column_stack([side.draws[:, 0], vectors]) ** 2
            side.drift.keep()
        for name, value in sample.items():
            if self.samples:
                self.sums[name] += value
            else:
                self.sums[name] = value.astype(np.float32)
        self.samples += 1

    def solution(self, ratings: Ratings, precision: float, drift: bool, local: bool) -> Solution:
        users, items = self.users, self.items
        mean = {name: total / self.samples for name, total in self.sums.items()}
        of_users, of_items = (np.column_stack([mean[f"{n}.bias"], mean[f"{n}.vectors"]]) for n in self.sides)
        variances = self._added_variances((of_users, of_items), mean) if self.ceiling else (None, None)
        paths = users.drift.paths() if drift else None
        if paths and users.drift.free[0]:
            of_users[:, 0] += take_lasting_share(paths, users.drift.first_entry)

        covariance = np.pad(mean["user.covariance"], (2, 0)).astype(np.float64)
        covariance[0, 0] = users.drift.variance[0]
        covariance[1, 1] = self.scales.variance if self.scales else 0
        with_scale = np.insert(of_users, 1, mean["user.scale"], axis=1)
        plain = Solution.of(ratings, with_scale, of_items, covariance, mean["user.pull"], users.prior.network)
        embedding = _EMBEDDING_IN_LIKENESS * unit_rows(items.prior.basis[:, items.prior.plain :])
        residuals = Residuals(users.rows.start, users.rows.other, mean["residual"][users.partner])
        return plain._replace(
            user=plain.user._replace(
                trust=np.r_[mean["user.trust"], 1].astype(np.float32),
                drift=paths,
                doubt=variances[0],
                regression=users.prior.regression(of_users),
                feature_bounds=users.prior.bounds,
            ),
            item=plain.item._replace(
                trust=(np.r_[mean["item.trust"], 1] * precision).astype(np.float32),
                drift=items.drift.paths() if drift else None,
                doubt=variances[1],
                likeness=unit_rows(np.column_stack([unit_rows(mean["item.vectors"]), embedding])),
            ),
            local=residuals if local else None,
            ceiling=self.ceiling.constants() if self.ceiling else None,
        )

    def _turn(self) -> Array:
        """Return the rotation that matches the current vectors to the mean so far, as the chain slowly turns.

        Rows count by their ratings. Light ones are mostly noise, and matching that would distort the mean.
        """
        if not self.samples:
            return np.eye(len(self.users.prior.covariance), dtype=np.float32)
        overlap = sum(
            (side.draws[:, 1:].T * side.rows.lengths.astype(np.float32)) @ self.sums[f"{name}.vectors"]
            for name, side in self.sides.items()
        )
        left, _, right = np.linalg.svd(overlap)
        return np.asarray(left @ right)

    def _added_variances(self, means: tuple[Array, Array], mean: Arrays) -> tuple[Array, Array]:
        of_user, of_item = added_variances(means, (mean["user.squares"], mean["item.squares"]))
        of_user += sum(side.drift.variance[1:].sum() for side in self.sides.values())
        # The last rows are for newcomers, of whom the least is known.
        of_user, of_item = (np.r_[side, np.quantile(side, 0.9)] for side in (of_user, of_item))
        return of_user, of_item
