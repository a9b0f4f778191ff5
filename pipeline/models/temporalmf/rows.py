"""Events grouped by user or by item, and the cutting of such groups into jobs for threads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from pipeline.data.log import Array
from pipeline.models.histories import offsets
from pipeline.models.simd import LANES, add, aligned_zeros, load, padded, spread, store
from pipeline.models.threads import kernel, run_jobs

_JOBS = 8
_LEAST_WORK_PER_JOB = 30_000
_WORK_PER_ROW = 10


@dataclass(frozen=True, eq=False)
class Rows:
    """Row r holds event[start[r]:start[r + 1]], in rising order. `other` is each entry's other end."""

    start: Array
    event: Array
    other: Array

    @classmethod
    def of(cls, owner: Array, other: Array, count: int) -> "Rows":
        start = offsets(np.bincount(owner, minlength=count))
        event = _grouped(owner, start)
        return cls(start, event, other[event].astype(np.uint32))

    def __len__(self) -> int:
        return len(self.start) - 1

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.start)

    @cached_property
    def _jobs(self) -> list[tuple[int, int]]:
        work = self.start + _WORK_PER_ROW * np.arange(len(self.start))
        count = int(np.clip(work[-1] // _LEAST_WORK_PER_JOB, 1, _JOBS))
        return list(pairwise(np.unique(np.searchsorted(work, np.linspace(0, work[-1], count + 1))).tolist()))

    def run(self, threads: int, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """`function(first, last, *arguments)` on runs of rows. The data alone decides where they are cut."""
        return run_jobs(lambda job: function(*job, *arguments), self._jobs, threads)

    def sums(self, table: Array, threads: int) -> Array:
        """For each row, the sum of `table`'s rows at its entries' other ends."""
        width = table.shape[1]
        wide, sums = (aligned_zeros(count, padded(width)) for count in (len(table), len(self)))
        wide[:, :width] = table
        self.run(threads, _add_up, self.start, self.other, wide, sums)
        return sums[:, :width]


@kernel
def _add_up(first: int, last: int, start: Array, other: Array, table: Array, sums: Array) -> None:
    width = table.shape[1]
    for row in range(first, last):
        for column in range(0, width, LANES):
            total = spread(np.float32(0))
            for at in range(np.uint64(start[row]), np.uint64(start[row + 1])):
                total = add(total, load(table, np.int64(other[at]) * width + column))
            store(sums, row * width + column, total)


@kernel
def _grouped(owner: Array, start: Array) -> Array:
    place = start.copy()
    event = np.empty(len(owner), dtype=np.uint32)
    for at in range(len(owner)):
        event[place[owner[at]]] = at
        place[owner[at]] += 1
    return event
