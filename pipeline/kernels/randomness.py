"""Random numbers inside kernels. Each is a hash of a seed and a position, so threads cannot change it."""

from functools import cache

import numpy as np

from pipeline.kernels import Array
from pipeline.kernels.simd import LANES
from pipeline.kernels.threads import kernel, subroutine

_PLACE_BITS = 12


@subroutine
def _random_bits(seed: int, position: int) -> np.uint64:
    """Return the output of SplitMix64 at this position."""
    bits = np.uint64(seed) + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def uniform(seed: int, position: int) -> float:
    return float(_random_bits(seed, position) >> np.uint64(11)) * 2.0**-53


@subroutine
def random_place(seed: int, position: int) -> np.uint64:
    """Return where in `normals` to read one value, or a run of 16."""
    return _random_bits(seed, position) >> np.uint64(64 - _PLACE_BITS)


@cache
def normals() -> Array:
    """Return shuffled normal quantiles with mean 0 and variance 1. Picking one is the fastest way to draw."""
    from scipy.special import ndtri  # Slow to import, and only a fit needs it.

    values = ndtri((np.random.default_rng(0).permutation(2**_PLACE_BITS) + 0.5) / 2**_PLACE_BITS)
    return np.asarray(np.r_[values, values[:LANES]] / values.std(), dtype=np.float32)


def new_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**62))
