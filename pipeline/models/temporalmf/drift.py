"""Biases that wander: a lasting level plus Ornstein-Uhlenbeck processes on several time scales.

Each process forgets at its own pace, so a mood fades within the hour, and the far future gets the lasting
level alone. A Kalman smoother draws all of a row's processes together, in time linear in its events.
"""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import DAY, SECOND, Array
from pipeline.kernels.randomness import normals, random_place
from pipeline.kernels.simd import LANES, add, load, multiply, spread, square_root, store, total
from pipeline.kernels.threads import inlined, kernel
from pipeline.models.temporalmf.rows import Rows

STATES = 5  # the lasting level, then one for each time scale
TIME_SCALES = {
    "user": np.array([40 * SECOND, 600 * SECOND, 10 * DAY, 300 * DAY], dtype=np.float64),
    "item": np.array([7 * DAY, 30 * DAY, 180 * DAY, 1000 * DAY], dtype=np.float64),
}
# Events this close share one knot, and one value.
_RESOLUTION = {"user": 15 * SECOND, "item": 4 * DAY}
_FIRST_VARIANCE = {"user": 0.01, "item": 0.002}
_USUAL_VARIANCE = np.array([0.1] + [0.002] * (STATES - 1))
_NO_VARIANCE = 1e-10
_LASTING_SHARE, _LONG_HISTORY = 0.8, 50


class Paths(NamedTuple):
    """The wandering processes' means. Row r has the knots start[r]:start[r + 1]."""

    start: Array
    time: Array
    states: Array  # knots × time scales
    variance: Array


class Drift:
    """The sampler's state for one side. Row r has the knots start[r]:start[r + 1]."""

    def __init__(self, side: str, rows: Rows, time: Array, lasting: bool, wandering: bool) -> None:
        """`time` is in the order of `rows`."""
        self.scales = TIME_SCALES[side]
        self.start, self.first_entry, self.time = _knots(
            rows.start, time, _RESOLUTION[side] if wandering else 2**62
        )
        self.decay = _decays(self.start, self.time, self.scales)
        self.free = np.array([lasting] + [wandering] * (STATES - 1))
        self.variance = np.where(self.free, [0.15] + [_FIRST_VARIANCE[side]] * (STATES - 1), _NO_VARIANCE)
        self.value, self.dual, self.dual_sum = np.zeros((3, len(self.time)), dtype=np.float32)
        self.excitement = np.zeros((2, LANES))  # of each process: by the ratings, and by simulated ones
        self.variance_sum = np.zeros(STATES)
        self.samples = 0

    def draw(
        self,
        first: int,
        last: int,
        other: Array,
        residual: Array,
        trust: Array,
        other_trust: Array,
        loading: Array,
        level: Array,
        seed: int,
    ) -> Array:
        """Draw these rows' processes, and return their part of `excitement`.

        level[0] holds the lasting levels, less their prior means, and is redrawn. level[1] gets their
        conditional means. A rating feels the sum of the processes times its other end's `loading`.
        """
        variance = np.zeros(LANES, dtype=np.float32)
        variance[:STATES] = self.variance
        knots = self.start[first : last + 1], self.first_entry, self.decay, self.value, self.dual
        ratings = other, residual, trust[first:last], other_trust, loading
        return _draw(*knots, *ratings, variance, level, normals(), seed)

    def learn(self) -> None:
        """Adjust each process's variance until real ratings move the process as much as simulated ones do."""
        observed, simulated = self.excitement[:, :STATES].clip(0) * self.variance
        learned = (self.variance * observed + _USUAL_VARIANCE) / (simulated + 1)
        self.variance = np.where(self.free, learned, _NO_VARIANCE)

    def keep(self) -> None:
        self.dual_sum += self.dual
        self.variance_sum += self.variance
        self.samples += 1

    def paths(self) -> Paths:
        variance = self.variance_sum[1:] / self.samples
        states = _states(self.decay, self.dual_sum / self.samples, variance)
        return Paths(self.start, self.time, states, variance)


def take_lasting_share(paths: Paths, first_entry: Array) -> Array:
    """Take most of a long history's mean drift out of the states, and return it for the lasting level.

    The fast processes also absorb the order in which a session's items come up, which moves no level.
    Left alone, they would put much of one long session down to mood. Values at the knots do not change.
    """
    start, states = paths.start, paths.states
    counts = np.diff(first_entry[start])[:, None]
    totals = np.add.reduceat(states * np.diff(first_entry).astype(np.float32)[:, None], start[:-1])
    moved = (_LASTING_SHARE * totals / (counts + _LONG_HISTORY)).astype(np.float32)
    states -= np.repeat(moved, np.diff(start), axis=0)
    return np.asarray(moved.sum(axis=1))


def drift_at(paths: Paths | None, side: str, row: Array, time: Array) -> Array:
    """Return the wandering part of these rows' biases at these times. An UNKNOWN row has none."""
    if paths is None:
        return np.zeros(len(row))
    return _interpolated(paths.start, paths.time, paths.states, TIME_SCALES[side], row.astype(np.int64), time)


@kernel
def _knots(start: Array, time: Array, resolution: int) -> tuple[Array, Array, Array]:
    knot_start, first_entry = np.zeros(len(start), dtype=np.int64), np.empty(len(time) + 1, dtype=np.uint32)
    middle = np.empty(len(time), dtype=np.int64)
    count = 0
    for row in range(len(start) - 1):
        opened = 0
        for at in range(start[row], start[row + 1]):
            if at == start[row] or time[at] - opened >= resolution:
                first_entry[count], opened = at, time[at]
                count += 1
            middle[count - 1] = opened + (time[at] - opened) // 2
        knot_start[row + 1] = count
    first_entry[count] = len(time)
    return knot_start, first_entry[: count + 1].copy(), middle[:count].copy()


@kernel
def _decays(start: Array, time: Array, scales: Array) -> Array:
    """Return how much of each state survives from the knot before, padded so that whole lanes can be read."""
    decay = np.zeros((len(time) + LANES, STATES), dtype=np.float32)
    for row in range(len(start) - 1):
        for knot in range(start[row] + 1, start[row + 1]):
            decay[knot, 0] = 1
            for state in range(1, STATES):
                decay[knot, state] = _kept((time[knot] - time[knot - 1]) / scales[state - 1])
    return decay


@inlined
def _kept(lapse: float) -> float:
    """Return the share of a state that is left after so many of its time scales."""
    return float(np.exp(np.float32(-lapse))) if lapse < 12 else 0.0


@kernel
def _draw(
    start: Array,
    first_entry: Array,
    decay: Array,
    value: Array,
    dual: Array,
    other: Array,
    residual: Array,
    trust: Array,
    other_trust: Array,
    loading: Array,
    variance: Array,
    level: Array,
    normals: Array,
    seed: int,
) -> Array:
    """Run Durbin and Koopman's simulation smoother on the ratings and a simulated series side by side.

    A lane holds a state. `dual` gets the weights that give the conditional mean at any time.
    """
    longest = 0
    for row in range(len(trust)):
        longest = max(longest, start[row + 1] - start[row])
    gains = np.empty((longest, LANES), dtype=np.float32)
    notes = np.empty((longest, 4), dtype=np.float32)
    covariance, found = np.empty((STATES, LANES), dtype=np.float32), np.zeros((2, LANES), dtype=np.float32)
    diagonal = np.zeros((STATES, LANES), dtype=np.float32)
    for state in range(STATES):
        diagonal[state, state] = 1
    zero, one, minus = spread(np.float32(0)), spread(np.float32(1)), spread(np.float32(-1))
    observed = simulated = zero
    for row in range(len(trust)):
        begin, count = start[row], start[row + 1] - start[row]
        estimate = missed = zero  # the filter's mean, and its error on the simulated series
        for state in range(STATES):
            store(covariance, state * LANES, zero)
        for step in range(count):
            knot = begin + step
            weight, pull = np.float32(1e-6), np.float32(0)
            for at in range(first_entry[knot], first_entry[knot + 1]):
                weighted = other_trust[other[at]] * loading[other[at]]
                weight += weighted * loading[other[at]]
                pull += weighted * residual[at]
            noise, offset = np.float32(1) / (weight * trust[row]), pull / weight
            kept = load(decay, knot * STATES)
            renewed = multiply(load(variance, 0), add(one, multiply(minus, multiply(kept, kept))))
            place = np.int64(random_place(seed, knot))
            estimate = multiply(estimate, kept)
            missed = add(multiply(missed, kept), multiply(square_root(renewed), load(normals, place)))
            shared = zero
            for state in range(STATES):
                line = multiply(load(covariance, state * LANES), multiply(kept, spread(decay[knot, state])))
                line = add(line, multiply(renewed, load(diagonal, state * LANES)))
                store(covariance, state * LANES, line)
                shared = add(shared, line)
            precision = np.float32(1) / (total(shared) + noise)
            simulated_noise = np.sqrt(noise) * normals[place + LANES - 1]
            surprise = (offset + value[knot] + level[0, row] - total(estimate)) * precision
            simulated_surprise = (total(missed) + simulated_noise) * precision
            estimate = add(estimate, multiply(shared, spread(surprise)))
            missed = add(missed, multiply(shared, spread(-simulated_surprise)))
            store(gains, step * LANES, multiply(shared, spread(-precision)))
            for state in range(STATES):
                change = multiply(shared, spread(gains[step, state]))
                store(covariance, state * LANES, add(load(covariance, state * LANES), change))
            notes[step, 0], notes[step, 1] = surprise, simulated_surprise
            notes[step, 2], notes[step, 3] = noise, offset - simulated_noise

        later = simulated_later = zero
        lasting = simulated_lasting = np.float32(0)
        for step in range(count - 1, -1, -1):
            knot, gain = begin + step, load(gains, step * LANES)
            real = notes[step, 0] + total(multiply(gain, later))
            fake = notes[step, 1] + total(multiply(gain, simulated_later))
            observed = add(observed, multiply(spread(real), add(spread(real), add(later, later))))
            twice = add(simulated_later, simulated_later)
            simulated = add(simulated, multiply(spread(fake), add(spread(fake), twice)))
            kept = load(decay, knot * STATES)
            later = multiply(add(later, spread(real)), kept)
            simulated_later = multiply(add(simulated_later, spread(fake)), kept)
            lasting, simulated_lasting, dual[knot] = lasting + real, simulated_lasting + fake, real
            change_here = notes[step, 3] - notes[step, 2] * (real - fake)
            value[knot] += change_here
            for at in range(first_entry[knot], first_entry[knot + 1]):
                residual[at] -= change_here * loading[other[at]]
        level[1, row] = variance[0] * lasting
        simulated_level = np.sqrt(variance[0]) * normals[random_place(seed, begin)]
        drawn = level[1, row] + simulated_level - variance[0] * simulated_lasting
        for knot in range(begin, begin + count):
            value[knot] += level[0, row] - drawn
        level[0, row] = drawn
    store(found, 0, observed)
    store(found, LANES, simulated)
    return found


@kernel
def _states(decay: Array, dual: Array, variance: Array) -> Array:
    """Return each wandering process's mean at each knot."""
    states = np.empty((len(dual), STATES - 1), dtype=np.float32)
    carried = np.zeros(STATES - 1)
    for knot in range(len(dual)):
        for state in range(STATES - 1):
            carried[state] = carried[state] * decay[knot, state + 1] + dual[knot] * variance[state]
            states[knot, state] = carried[state]
    carried[:] = 0
    for knot in range(len(dual) - 1, -1, -1):
        for state in range(STATES - 1):
            states[knot, state] += carried[state]
            carried[state] = (carried[state] + dual[knot] * variance[state]) * decay[knot, state + 1]
    return states


@kernel
def _interpolated(start: Array, knots: Array, states: Array, scales: Array, row: Array, time: Array) -> Array:
    """Return the processes' value at a time, which depends only on the knots on either side."""
    values = np.zeros(len(row))
    for at in range(len(row)):
        if row[at] < 0:
            continue
        begin, end = start[row[at]], start[row[at] + 1]
        after, high = begin, end
        while after < high:
            middle = (after + high) // 2
            after, high = (middle + 1, high) if knots[middle] < time[at] else (after, middle)
        since = time[at] - knots[after - 1] if after > begin else np.inf
        until = knots[after] - time[at] if after < end else np.inf
        for state in range(len(scales)):
            left, right = _kept(since / scales[state]), _kept(until / scales[state])
            mixed = left * (1 - right**2) * states[max(after - 1, begin), state]
            mixed += right * (1 - left**2) * states[min(after, end - 1), state]
            values[at] += mixed / (1 - (left * right) ** 2)
    return values
