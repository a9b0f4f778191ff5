"""What a side's biases and vectors are expected to be, learned from their current draws."""

import numpy as np
from scipy.sparse import csr_array

from pipeline.data.log import Array
from pipeline.models.directions import whitening

_FIRST_VARIANCE = 0.1
_LEAST_VARIANCE = 0.05  # as if `factors` further rows had been seen with this variance
_STRONGEST_PULL = 0.95


class Prior:
    """Row r is normal around features[r] @ weights + pull × the mean of r's influencers.

    Column 0 is the bias, and the rest is the vector. Each column has a pull of its own. How far a weight
    is shrunk is learned too, so a feature that explains nothing costs nothing.
    """

    def __init__(
        self, plain: Array, embedding: Array, network: csr_array, weight: float, factors: int
    ) -> None:
        features = np.column_stack([np.ones(len(plain)), plain, embedding])
        self.whitening = whitening(features)
        # On orthonormal features the weights are independent, and need no solver.
        self.basis = (features @ self.whitening).astype(np.float32)
        self.bounds = np.array([features.min(axis=0), features.max(axis=0)])
        self.plain = 1 + plain.shape[1]
        self.network, self.network_weight = network, weight
        self.mean = np.zeros((len(plain), 1 + factors), dtype=np.float32)
        self.covariance = _FIRST_VARIANCE * np.eye(factors)
        self.pull = np.zeros(1 + factors, dtype=np.float32)
        self.weight_variance = np.full((self.basis.shape[1], 1 + factors), 0.01 * len(plain))

    def update(self, draws: Array, bias_variance: float, rng: np.random.Generator) -> None:
        variance = np.r_[bias_variance, np.diag(self.covariance)]
        kept = self.weight_variance / (self.weight_variance + variance)
        explained = self.basis.T @ draws
        pulled: Array | float = 0.0
        if self.network.nnz and self.network_weight:
            influencers = self.network @ draws
            overlap = self.basis.T @ influencers
            agreement = np.einsum("rk,rk->k", influencers, draws) - (kept * overlap * explained).sum(axis=0)
            size = np.einsum("rk,rk->k", influencers, influencers) - (kept * overlap**2).sum(axis=0)
            fitted = agreement / (size.clip(0) + variance)
            self.pull = (self.network_weight * fitted).clip(0, _STRONGEST_PULL).astype(np.float32)
            pulled, explained = influencers * self.pull, explained - overlap * self.pull
        weights = kept * explained + np.sqrt(kept * variance) * rng.standard_normal(kept.shape)
        self.mean = self.basis @ weights.astype(np.float32) + pulled

        squares = (kept * explained) ** 2 + kept * variance
        self.weight_variance[:, 1:] = (squares / variance)[:, 1:].mean(axis=1, keepdims=True) * variance[1:]
        if len(squares) > self.plain:
            self.weight_variance[self.plain :, 0] = squares[self.plain :, 0].mean()
        rest = (draws - self.mean)[:, 1:]
        rows, factors = rest.shape
        self.covariance = (rest.T @ rest + factors * _LEAST_VARIANCE * np.eye(factors)) / (rows + factors)

    def regression(self, draws: Array) -> Array:
        """Return the weights, as features × columns, that predict a row which was not trained on."""
        variance = np.r_[_FIRST_VARIANCE, np.diag(self.covariance)]
        kept = self.weight_variance / (self.weight_variance + variance)
        return np.asarray(self.whitening @ (kept * (self.basis.T @ draws)))
