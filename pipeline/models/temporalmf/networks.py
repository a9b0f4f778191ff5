"""Who influences whom: the directed networks over users and over items.

W(a→b) counts the items that a interacted with strictly before b, within the window, and a's influence on b is
W(a→b) / |items of a ∪ items of b|. The item network is the same with the roles swapped.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pipeline.data.log import Array
from pipeline.kernels.order import offsets
from pipeline.kernels.randomness import uniform
from pipeline.kernels.simd import LANES, prefetch
from pipeline.kernels.sparse import summing_to_one
from pipeline.kernels.threads import inlined, kernel, subroutine
from pipeline.models.temporalmf.rows import Rows

# Counting every pair would be quadratic. So an event looks at a random sample of its predecessors, and
# only the most promising influencers found in that way are counted exactly.
_LEAST_LOOKS = 32
_LOOKS_IN_ALL = 256_000_000  # in a larger log each look costs more, as it misses the cache


class Effort(NamedTuple):
    looks_per_event: int  # at most
    looks_per_row: int  # at least
    candidates_per_neighbour: int


THOROUGH, QUICK = Effort(128, 1024, 3), Effort(8, 96, 1)


class Networks(NamedTuple):
    user: csr_array
    item: csr_array

    def among(self, users: Array, items: Array) -> "Networks":
        """Keep only the edges between these users, and between these items."""
        return Networks(
            summing_to_one(self.user[users][:, users]), summing_to_one(self.item[items][:, items])
        )


def influence(
    node: Array,
    via: Array,
    time: Array,
    count: int,
    window: int,
    neighbours: int,
    seed: int,
    threads: int,
    effort: Effort = THOROUGH,
) -> csr_array:
    """Return nodes × nodes, where row b holds b's strongest influencers, with weights that sum to 1.

    The events are in order of time, and no pair of node and `via` occurs twice.
    """
    by_via = Rows.of(via, node, int(via.max()) + 1)
    via_time = time[by_via.event]
    earliest, latest = _predecessors(by_via.start, via_time, window)
    # Regrouping leaves each node's entries in order of `via`, which lets `_shared` bisect them.
    by_node = Rows.of(by_via.other, via[by_via.event], count)
    entries = by_node.start, by_node.other, via_time[by_node.event]
    earlier = by_via.other, earliest[by_node.event], latest[by_node.event]
    source = np.zeros((count, min(neighbours, count)), dtype=np.int32)
    weight = np.zeros(source.shape, dtype=np.float32)
    looks = min(max(_LOOKS_IN_ALL // len(node), _LEAST_LOOKS), effort.looks_per_event)
    effort = effort._replace(looks_per_event=looks)
    by_node.run(threads, _strongest, *entries, *earlier, effort, len(by_via), window, seed, source, weight)
    kept = weight > 0
    edges = csr_array((weight[kept], source[kept], offsets(kept.sum(axis=1))), shape=(count, count))
    return summing_to_one(edges)


def no_network(count: int) -> csr_array:
    nobody = np.zeros(0, dtype=np.int32)
    return csr_array((np.zeros(0, dtype=np.float32), (nobody, nobody)), shape=(count, count))


@kernel
def _predecessors(start: Array, time: Array, window: int) -> tuple[Array, Array]:
    """Return for each entry the range of its row's strictly earlier entries within the window."""
    earliest, latest = np.empty(len(time), dtype=np.int32), np.empty(len(time), dtype=np.int32)
    for row in range(len(start) - 1):
        low = high = start[row]
        for at in range(start[row], start[row + 1]):
            while time[at] - time[low] > window:
                low += 1
            while time[high] < time[at]:
                high += 1
            earliest[at], latest[at] = low, high
    return earliest, latest


@kernel
def _strongest(
    first: int,
    last: int,
    start: Array,
    via: Array,
    time: Array,
    predecessor: Array,
    earliest: Array,
    latest: Array,
    effort: Effort,
    vias: int,
    window: int,
    seed: int,
    source: Array,
    weight: Array,
) -> None:
    count, neighbours = source.shape
    estimate, met = np.zeros(count, dtype=np.float32), np.empty(count + 1, dtype=np.uint32)
    own_time, has = np.zeros(vias, dtype=np.int64), np.zeros(vias, dtype=np.uint8)
    candidates = np.empty(effort.candidates_per_neighbour * neighbours, dtype=np.int32)
    promise, strength = np.empty(len(candidates)), np.empty(neighbours)
    for node in range(first, last):
        begin, end = start[node], start[node + 1]
        looks = max(effort.looks_per_event, effort.looks_per_row // max(end - begin, 1))
        found = 0
        for at in range(begin, end):
            own_time[via[at]], has[via[at]] = time[at], 1
            # A run from a random start, and round from the first, gives each predecessor the same chance.
            available, ahead = latest[at] - earliest[at], min(at + 2, len(via) - 1)
            prefetch(predecessor, _first_look(earliest, latest, seed, ahead))
            prefetch(predecessor, _first_look(earliest, latest, seed, ahead) + LANES)
            place, share = _first_look(earliest, latest, seed, at), np.float32(max(available / looks, 1.0))
            for _ in range(min(available, looks)):
                other = predecessor[np.uint64(place)]
                met[np.uint64(found)], place = other, place + 1 if place + 1 < latest[at] else earliest[at]
                found += estimate[other] == 0
                estimate[other] += share

        promise[:], strength[:] = 0, 0
        for other in met[:found]:
            size = end - begin + start[other + 1] - start[other]
            if estimate[other] >= 0.999 * promise[-1] * size:
                _offer(promise, candidates, estimate[other] / size * _tie_break(seed, node, other), other)
            estimate[other] = 0
        for at in range(min(found, len(candidates))):
            other = candidates[at]
            theirs = slice(start[other], start[other + 1])
            both, led = _shared(via[theirs], time[theirs], via[begin:end], own_time, has, window)
            union = end - begin + start[other + 1] - start[other] - both
            _offer(strength, source[node], led / union * _tie_break(seed, node, other), other)
        for at in range(neighbours):
            weight[node, at] = strength[at]
        for at in range(begin, end):
            has[via[at]] = 0


@inlined
def _first_look(earliest: Array, latest: Array, seed: int, at: int) -> int:
    return int(earliest[at] + uniform(seed, at) * (latest[at] - earliest[at]))


@subroutine
def _tie_break(seed: int, node: int, other: int) -> float:
    """Return a hash that orders equal strengths, so that the order of ids does not."""
    return 1 + 1e-9 * uniform(seed + 1 + node, other)


@subroutine
def _offer(values: Array, owners: Array, value: float, owner: int) -> None:
    """Keep the largest values, in falling order."""
    at = len(values) - 1
    if value <= values[at]:
        return
    while at > 0 and values[at - 1] < value:
        values[at], owners[at] = values[at - 1], owners[at - 1]
        at -= 1
    values[at], owners[at] = value, owner


@subroutine
def _shared(
    via: Array, time: Array, own_via: Array, own_time: Array, has: Array, window: int
) -> tuple[int, int]:
    """Count the entries that a candidate shares with the node, and those in which it came first."""
    both = led = 0
    if len(via) <= 32 * len(own_via):
        for at in range(len(via)):
            delay = own_time[via[at]] - time[at]
            both += has[via[at]]
            led += has[via[at]] & (delay > 0) & (delay <= window)
        return both, led
    # Reading all of a far longer row, such as a bot's, for each node would be quadratic.
    for wanted in own_via:
        low, high = 0, len(via) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if via[middle] < wanted else (low, middle)
        if via[low] == wanted:
            both += 1
            led += 0 < own_time[wanted] - time[low] <= window
    return both, led
