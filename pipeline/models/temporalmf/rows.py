"""Events grouped by user or by item, and the cutting of such groups into jobs for threads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from pipeline.data.log import Array
from pipeline.kernels.order import grouped
from pipeline.kernels.threads import run_jobs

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
        start, event = grouped(owner, np.arange(len(owner), dtype=np.int32), count)
        return cls(start, event.view(np.uint32), other.take(event).astype(np.uint32))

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

    def matrix(self, columns: int) -> csr_array:
        """Return a sparse matrix with 1 at each entry's other end."""
        ones = np.ones(len(self.other), dtype=np.float32)
        return csr_array((ones, self.other.astype(np.int32), self.start), (len(self), columns))

    def run(self, threads: int, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Call `function(first, last, *arguments)` on runs of rows.

        The data alone decides where they are cut.
        """
        return run_jobs(lambda job: function(*job, *arguments), self._jobs, threads)
