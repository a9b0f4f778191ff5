"""The sampler's inner loops over one side's rows."""

import numpy as np

from pipeline.data.log import Array
from pipeline.kernels.randomness import random_place
from pipeline.kernels.simd import (
    LANES,
    add,
    gather_columns,
    load,
    multiply,
    pick,
    prefetch,
    spread,
    store,
    total,
)
from pipeline.kernels.threads import kernel

_CACHED, _AHEAD = 1 << 18, 32  # From a table of more values, rows are fetched so many entries ahead.


@kernel
def draw_vectors(
    first: int,
    start: Array,
    other: Array,
    residual: Array,
    vectors: Array,
    trust: Array,
    table: Array,
    relaxation: float,
    normals: Array,
    seed: int,
    scratch: Array,
) -> None:
    """Draw each coordinate of rows first, first + 1, ... in turn, given the rest. Their prior is N(0, I).

    A rating's precision is its row's `trust` times its other end's. `table` holds the other ends' vectors
    and then a 1, times their root trust and padded to whole lanes, and a last row of zeros. `relaxation`
    sends each draw to the far side of its conditional mean (Adler 1981), which speeds up mixing.
    """
    size, width, stride = vectors.shape[1], table.shape[1], scratch.shape[1]
    error = width * stride  # the scratch's last row; the others hold the coordinates
    starts, is_large = np.empty(LANES, dtype=np.int64), table.size > _CACHED
    overshoot, fresh = np.float32(1 + relaxation), np.float32(np.sqrt(1 - relaxation**2))
    for row in range(len(vectors)):
        begin, count = start[first + row], start[first + row + 1] - start[first + row]
        for tile in range(0, count, LANES):
            for lane in range(LANES):
                at = min(begin + tile + lane, len(other) - 1)
                starts[lane] = pick(tile + lane < count, other[np.uint64(at)], len(table) - 1) * width
                for column in range(0, width if is_large else 0, LANES):
                    prefetch(table, other[np.uint64(min(at + _AHEAD, len(other) - 1))] * width + column)
            for column in range(0, width, LANES):
                gather_columns(table, starts, column, scratch, column * stride + tile, stride)
            store(scratch, error + tile, spread(np.float32(0)))
        for entry in range(np.uint64(count)):
            scratch[width, entry] = residual[np.uint64(begin) + entry] * scratch[size, entry]

        step, precision = np.float32(0), trust[first + row]
        for k in range(size + 1):
            # One pass applies the last coordinate's step and gathers the sums for this one.
            before, here, back = max(k - 1, 0) * stride, min(k, size - 1) * stride, spread(-step)
            slope = curvature = spread(np.float32(0))
            for tile in range(0, count, LANES):
                left = add(load(scratch, error + tile), multiply(back, load(scratch, before + tile)))
                store(scratch, error + tile, left)
                design = load(scratch, here + tile)
                slope, curvature = (
                    add(slope, multiply(design, left)),
                    add(curvature, multiply(design, design)),
                )
            if k < size:
                variance = np.float32(1) / (np.float32(1) + precision * total(curvature))
                noise = fresh * np.sqrt(variance) * normals[random_place(seed, (first + row) * size + k)]
                step = (precision * total(slope) - vectors[row, k]) * (variance * overshoot) + noise
                vectors[row, k] += step
        for entry in range(np.uint64(count)):
            residual[np.uint64(begin) + entry] = scratch[width, entry] / scratch[size, entry]


@kernel
def draw_scales(
    first: int,
    last: int,
    start: Array,
    item: Array,
    item_knot: Array,
    residual: Array,
    level: Array,
    trust: Array,
    item_trust: Array,
    expected: Array,
    variance: float,
    noise: Array,
    scale: Array,
    evidence: Array,
) -> None:
    """Draw each user's scale: the number by which they multiply the items' levels.

    `evidence` gets the precision of the ratings' estimate of it, and that precision times the estimate.
    """
    for row in range(first, last):
        entries = range(np.uint64(start[row]), np.uint64(start[row + 1]))
        slope = curvature = np.float32(0)
        for at in entries:
            weighted = item_trust[item[at]] * level[item_knot[at]]
            slope += weighted * residual[at]
            curvature += weighted * level[item_knot[at]]
        evidence[0, row] = trust[row] * curvature
        evidence[1, row] = trust[row] * (slope + curvature * scale[row])
        precision = evidence[0, row] + 1 / variance
        drawn = np.float32(
            (evidence[1, row] + expected[row] / variance) / precision + noise[row] / precision**0.5
        )
        for at in entries:
            residual[at] -= (drawn - scale[row]) * level[item_knot[at]]
        scale[row] = drawn


@kernel
def squared_errors(
    first: int, last: int, start: Array, other: Array, residual: Array, other_trust: Array, out: Array
) -> None:
    for row in range(first, last):
        weighted = plain = np.float32(0)
        for at in range(np.uint64(start[row]), np.uint64(start[row + 1])):
            weighted += other_trust[other[at]] * residual[at] * residual[at]
            plain += residual[at] * residual[at]
        out[0, row], out[1, row] = weighted, plain


@kernel
def copy_from(source: Array, place: Array, out: Array) -> None:
    for at in range(len(out)):
        out[at] = source[place[at]]
