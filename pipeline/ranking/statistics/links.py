"""Counts a sparse network of items: those that users interact with near each item, or after it."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.order import grouped, offsets
from pipeline.kernels.simd import LANES, prefetch
from pipeline.kernels.threads import blocks, inlined, kernel, run_jobs
from pipeline.models.histories import Histories
from pipeline.models.top_n import select

MOST_LINKS, _LINKS_PER_EVENT = 64, 16
_ITEMS_PER_JOB = 256
_DAMPING = 0.4  # At 0 a link is a conditional probability, and at 0.5 a cosine.


class Links(NamedTuple):
    """Item i leads to target[start[i]:start[i + 1]]."""

    start: Array
    target: Array
    weight: Array

    @classmethod
    def of(cls, matrix: csr_array) -> "Links":
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data)

    def matrix(self, sources: int, targets: int) -> csr_array:
        """Return the links as a matrix of this shape. Sources past the last have none."""
        start = np.pad(self.start, (0, sources + 1 - len(self.start)), "edge")
        return csr_array((self.weight, self.target, start), (sources, targets))


def find_links(
    everyone: Histories,
    items: int,
    event_weight: Array,
    closeness: Array,
    directed: bool,
    threads: int,
) -> Links:
    """Return each item's strongest links.

    Two events of one user count closeness[span] × the target's `event_weight`. The span is the number of
    events from one to the other, with all that tie with either, so order within a timestamp cannot matter.
    Spans past the end of `closeness` count nothing, which keeps the work linear. If `directed`, the target
    must be strictly later. Sums are divided by the two items' totals, so popularity alone makes no link.
    """
    low, high = everyone.tied_runs
    item_start, by_item = grouped(everyone.item, np.arange(len(low), dtype=np.int32), items)
    totals: Array = np.bincount(everyone.item, event_weight, items)
    totals += np.median(totals) + 1e-9
    source_scale, target_scale = totals ** (_DAMPING - 1), (totals**-_DAMPING).astype(np.float32)
    events = everyone.start, everyone.row, everyone.item, low, high, event_weight.astype(np.float32)
    closeness = closeness.astype(np.float32)

    def work(block: slice) -> tuple[Array, Array, Array]:
        shape = block.stop - block.start, MOST_LINKS + 1
        target, weight = np.empty(shape, np.int32), np.empty(shape, np.float32)
        _strongest(
            item_start[block.start :], by_item, *events, closeness, directed, target_scale, target, weight
        )
        # Links that tie with the first one left out go too, or ids would choose among them.
        most = np.minimum(_LINKS_PER_EVENT * np.diff(item_start[block.start : block.stop + 1]), MOST_LINKS)
        kept = weight > np.take_along_axis(weight, most[:, None], 1)
        return kept.sum(axis=1), target[kept], (weight * source_scale[block, None])[kept]

    parts = run_jobs(work, blocks(items, max(_ITEMS_PER_JOB, items // 64)), threads)
    lengths, target, weight = (np.concatenate(column) for column in zip(*parts, strict=True))
    return Links(offsets(lengths), target, weight.astype(np.float32))


@kernel
def _strongest(
    item_start: Array,
    by_item: Array,
    start: Array,
    row: Array,
    item: Array,
    low: Array,
    high: Array,
    event_weight: Array,
    closeness: Array,
    directed: bool,
    target_scale: Array,
    best_target: Array,
    best_weight: Array,
) -> None:
    u, reach, items = np.uint64, len(closeness) - 1, len(target_scale)
    sums = np.zeros(items, np.float32)
    found, touched = np.empty(items + 1, np.float32), np.empty(items + 1, np.int32)
    for source in range(len(best_target)):
        events, count = by_item[item_start[source] : item_start[source + 1]], 0
        for at, event in enumerate(events):
            own_low, own_high, ahead = low[event], high[event], events[min(at + 1, len(events) - 1)]
            prefetch(row, ahead)
            for near in range(ahead - reach * (not directed), ahead + reach, LANES):
                prefetch(item, near)
                prefetch(low, near)
                prefetch(high, near)
                prefetch(event_weight, near)
            for other in _within(start, row, low, high, event, reach, directed):
                span = max(own_high, high[other]) - min(own_low, low[other])
                sums[np.uint32(item[other])] += closeness[u(span)] * event_weight[other]
            sums[item[event]] = 0
        # Noting each target as it is met would take longer than finding them afterwards.
        if len(events) * reach > items:
            for target in range(items):
                count = _collect(target, sums, target_scale, touched, found, count)
        else:
            for event in events:
                for other in _within(start, row, low, high, event, reach, directed):
                    count = _collect(item[other], sums, target_scale, touched, found, count)
        select(found[:count], best_target[source], best_weight[source])
        for at in range(best_target.shape[1]):
            if best_target[source, at] != UNKNOWN:
                best_target[source, at] = touched[best_target[source, at]]


@inlined
def _within(
    start: Array, row: Array, low: Array, high: Array, event: int, reach: int, directed: bool
) -> range:
    """Return the events whose span with this one is at most `reach`."""
    first = high[event] if directed else max(start[row[event]], high[event] - reach)
    last = min(start[row[event] + 1], low[event] + reach)
    if first < last:  # Events that tie are all in or all out.
        first = first if low[first] == first else high[first]
        last = last if high[last - 1] == last else low[last - 1]
    return range(np.uint64(first), np.uint64(last))


@inlined
def _collect(target: int, sums: Array, scale: Array, touched: Array, found: Array, count: int) -> int:
    at, total = np.uint32(target), sums[np.uint32(target)]
    touched[np.uint64(count)], found[np.uint64(count)], sums[at] = target, total * scale[at], 0
    return count + int(total > 0)
