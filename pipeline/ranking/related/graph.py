"""Links each item of a large catalogue to its nearest ones, so that finding similar items needs no scan."""

import heapq
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.arrays import writable
from pipeline.kernels.order import grouped
from pipeline.kernels.simd import LANES, prefetch
from pipeline.kernels.threads import blocks, kernel, run_jobs
from pipeline.models.base import unit_rows
from pipeline.models.top_n import top_n

FEWEST_ITEMS = 16_384  # With fewer, comparing an item with every other is as quick.
# An item joins so many clusters. In each it is linked to its nearest few, and to the next member.
_CLUSTERS_PER_ITEM, _LINKS_PER_CLUSTER = 4, 8
_MOST_COMPARED = 2048  # Many equal vectors make a cluster too large to compare whole.
_ROUNDS, _SAMPLE_PER_CLUSTER, _ITEMS_PER_BLOCK = 3, 16, 512
_SKETCH_SIZE, _SKETCH_TOLERANCE = 4, 0.05


class Graph(NamedTuple):
    """It has a row for each of the vectors that it was built from."""

    neighbours: Array  # items × the items that each is linked to, or UNKNOWN
    sketch: Array  # a few random projections of each vector, which tell whether it has changed since

    @classmethod
    def of(cls, vectors: Array | None, threads: int | None) -> "Graph | None":
        """Link these unit vectors, or return None if they are too few. Zeros stand for no vector."""
        if vectors is None or len(items := np.flatnonzero(vectors.any(axis=1))) < FEWEST_ITEMS:
            return None
        return cls(_neighbours(vectors, items, threads), _sketch(vectors))

    def near(self, item: int, vectors: Array, steps: int, slots: Array) -> tuple[Array, Array]:
        """Return the items that a search from `item` meets, and their cosines with it.

        Each step follows the links of the nearest item so far. `slots` is as `State.slots` gives it.
        """
        return _search(self.neighbours, writable(vectors, np.float32), item, steps, slots)

    def outdated(self, vectors: Array) -> Array:
        """Return the rising codes of the items that have gained or changed their vector since."""
        linked, later = np.split(vectors, [len(self.sketch)])
        has_changed = (np.abs(_sketch(linked) - self.sketch) > _SKETCH_TOLERANCE).any(axis=1)
        return np.flatnonzero(np.append(has_changed, later.any(axis=1)))


class Graphs(NamedTuple):
    """Either is None if the catalogue is too small for it."""

    by_model: Graph | None = None  # in the model's codes
    by_vectors: Graph | None = None  # by the catalogue's vectors, in the state's codes


def _sketch(vectors: Array) -> Array:
    # Unlike a random generator's stream, these numbers will be the same in every release of NumPy.
    axes = np.sin(np.arange(1, vectors.shape[1] * _SKETCH_SIZE + 1, dtype=np.float64) ** 2)
    return np.asarray(vectors @ axes.reshape(-1, _SKETCH_SIZE).astype(np.float32))


def _neighbours(vectors: Array, items: Array, threads: int | None) -> Array:
    centres = _centres(vectors, items, threads)
    cluster = _nearest(vectors, items, centres, _CLUSTERS_PER_ITEM, threads).ravel()
    start, memberships = grouped(cluster, np.arange(len(cluster), dtype=np.int32), len(centres))
    neighbours = np.full((len(vectors), _CLUSTERS_PER_ITEM, _LINKS_PER_CLUSTER + 1), UNKNOWN, np.int32)

    def link(own: Array) -> None:
        member, choice = items[own // _CLUSTERS_PER_ITEM], own % _CLUSTERS_PER_ITEM
        chosen = vectors[member]
        cosines = chosen @ chosen.T
        np.fill_diagonal(cosines, -np.inf)
        best = top_n(cosines, _LINKS_PER_CLUSTER).item
        neighbours[member, choice, : best.shape[1]] = np.where(best == UNKNOWN, UNKNOWN, member[best])
        # Without this ring, a group of equal vectors would have no link that leads out of it.
        neighbours[member, choice, -1] = np.roll(member, -1)

    clusters = [own for own in np.split(memberships, start[1:-1]) if len(own)]
    parts = [part for own in clusters for part in np.array_split(own, -(-len(own) // _MOST_COMPARED))]
    run_jobs(link, parts, threads)
    return neighbours.reshape(len(vectors), -1)


def _centres(vectors: Array, items: Array, threads: int | None) -> Array:
    """Return the directions that a few rounds of k-means find in a sample of the `items`."""
    count = int(_CLUSTERS_PER_ITEM * np.sqrt(len(items)))
    sample = np.random.default_rng(0).permutation(items)[: count * _SAMPLE_PER_CLUSTER]
    centres = vectors[sample[:count]]
    for _ in range(_ROUNDS):
        cluster = _nearest(vectors, sample, centres, 1, threads).ravel()
        members = csr_array((np.ones(len(sample), np.float32), (cluster, sample)), (count, len(vectors)))
        centres = unit_rows(members @ vectors)
    return np.asarray(centres)


def _nearest(vectors: Array, items: Array, centres: Array, count: int, threads: int | None) -> Array:
    """Return `items` × their `count` nearest centres."""

    def nearest(block: slice) -> Array:
        return top_n(vectors[items[block]] @ centres.T, count).item

    return np.concatenate(run_jobs(nearest, blocks(len(items), _ITEMS_PER_BLOCK), threads))


@kernel
def _search(neighbours: Array, vectors: Array, item: int, steps: int, slots: Array) -> tuple[Array, Array]:
    room, width = steps * neighbours.shape[1], vectors.shape[1]
    found, cosines, count = np.empty(room, np.int32), np.empty(room, np.float32), 0
    waiting, own, slots[item] = [(np.float32(-1), np.int32(item))], vectors[item], 0
    while waiting and steps:
        first, steps = count, steps - 1
        for other in neighbours[heapq.heappop(waiting)[1]]:
            if other != UNKNOWN and slots[other] == UNKNOWN:
                slots[other], found[count], count = 0, other, count + 1
                for k in range(0, width, LANES):
                    prefetch(vectors, np.int64(other) * width + k)
        for at in range(first, count):
            cosine, vector = np.float32(0), vectors[found[at]]
            for k in range(width):
                cosine += own[k] * vector[k]
            cosines[at] = cosine
            heapq.heappush(waiting, (-cosine, found[at]))
    slots[item] = UNKNOWN
    for other in found[:count]:
        slots[other] = UNKNOWN
    return found[:count], cosines[:count]
