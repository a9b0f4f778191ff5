"""Sparse item networks: what is had together with an item, and what follows it."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pipeline.data.log import UNKNOWN, Array
from pipeline.data.order import stable_order
from pipeline.kernels.threads import blocks, kernel, run_jobs
from pipeline.models.histories import Histories, offsets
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
        """Sources past the last have no links."""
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
    """Each item's strongest links.

    Two events of one user count closeness[span] × the target's `event_weight`. The span is the number of
    events from one to the other, with all that tie with either, so order within a timestamp cannot matter.
    Spans past the end of `closeness` count nothing, which keeps the work linear. If `directed`, the target
    must be strictly later. Sums are divided by the two items' totals, so popularity alone makes no link.
    """
    low, high = everyone.tied_runs
    by_item = stable_order(everyone.item)
    item_start = offsets(np.bincount(everyone.item, minlength=items))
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
    sums, found = np.zeros(items, np.float32), np.empty(items, np.float32)
    touched, is_touched = np.empty(items + 1, np.int32), np.zeros(items, np.bool_)
    for source in range(len(best_target)):
        count = 0
        for place in range(item_start[source], item_start[source + 1]):
            event = by_item[place]
            own_low, own_high, own_item = low[event], high[event], item[event]
            first = own_high if directed else max(start[row[event]], own_high - reach)
            for other in range(first, min(start[row[event] + 1], own_low + reach)):
                span = max(own_high, high[u(other)]) - min(own_low, low[u(other)])
                target = item[u(other)]
                if span <= reach and target != own_item:
                    touched[u(count)] = target
                    count += not is_touched[u(target)]
                    is_touched[u(target)] = True
                    sums[u(target)] += closeness[u(span)] * event_weight[u(other)]
        for at in range(count):
            target = touched[at]
            found[at] = sums[target] * target_scale[target]
            sums[target], is_touched[target] = 0, False
        select(found[:count], best_target[source], best_weight[source])
        for at in range(best_target.shape[1]):
            if best_target[source, at] != UNKNOWN:
                best_target[source, at] = touched[best_target[source, at]]
