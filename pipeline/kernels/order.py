"""Groups of equal codes, and of equal pairs of codes, by counting. Sorting them takes ten times as long."""

import numpy as np

from pipeline.kernels import Array
from pipeline.kernels.threads import kernel


def offsets(lengths: Array) -> Array:
    """Return where each run of these lengths starts, and where the last one ends."""
    start = np.zeros(len(lengths) + 1, dtype=np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=start[1:])
    return start


def grouped(codes: Array, values: Array, count: int) -> tuple[Array, Array]:
    """Group int32 `values` by their codes. Return where each of the `count` groups starts, and the values."""
    start, found = np.zeros(count + 2, np.int64), np.empty(len(codes), np.int32)
    _group(_plain(codes), _plain(values), start, found)
    return start[:-1], found


def stable_order(codes: Array) -> Array:
    """Return what a stable `argsort` does, for codes of 0 or more."""
    if (count := _count(codes)) > 16 * len(codes):
        return np.argsort(codes, kind="stable")
    return grouped(codes, np.arange(len(codes), dtype=np.int32), count)[1]


def pair_order(first: Array, second: Array) -> Array:
    """Return a stable order by `first` and then by `second`."""
    order = stable_order(second)
    return np.asarray(order[stable_order(first[order])])


def most_equal(first: Array, second: Array) -> int:
    """Return how often the commonest pair occurs."""
    if (seconds := _count(second)) > 16 * len(second):
        return int(np.unique(first.astype(np.int64) << 32 | second, return_counts=True)[1].max())
    return _most_equal(*grouped(first, second, _count(first)), np.zeros(seconds, np.int32))


def pairs_among(first: Array, second: Array, known_first: Array, known_second: Array) -> Array:
    """Tell whether each pair is one of the known. A code below 0 is in none."""
    firsts, seconds = _count(known_first), _count(known_second)
    valid = np.flatnonzero((first >= 0) & (first < firsts) & (second >= 0) & (second < seconds))
    groups = *grouped(first[valid], valid, firsts), *grouped(known_first, known_second, firsts)
    found = np.zeros(len(first), np.bool_)
    _among(*groups, _plain(second), np.full(seconds, -1, np.int32), found)
    return found


def _count(codes: Array) -> int:
    return int(codes.max()) + 1 if len(codes) else 0


def _plain(codes: Array) -> Array:
    """Convert an array to one fixed type and layout, so that each kernel is compiled once."""
    return np.require(codes, np.int32, ["C", "W"])


@kernel
def _group(codes: Array, values: Array, start: Array, found: Array) -> None:
    for code in codes:
        start[np.uint32(code + 2)] += 1
    for at in range(2, len(start)):
        start[at] += start[at - 1]
    for at in range(len(codes)):
        place = np.uint32(codes[at] + 1)
        found[np.uint64(start[place])] = values[at]
        start[place] += 1


@kernel
def _most_equal(start: Array, second: Array, counts: Array) -> int:
    most = 0
    for group in range(len(start) - 1):
        for at in range(np.uint64(start[group]), np.uint64(start[group + 1])):
            counts[np.uint32(second[at])] += 1
        for at in range(np.uint64(start[group]), np.uint64(start[group + 1])):
            most, counts[np.uint32(second[at])] = max(most, counts[np.uint32(second[at])]), 0
    return most


@kernel
def _among(
    start: Array, valid: Array, known_start: Array, known: Array, second: Array, group_of: Array, found: Array
) -> None:
    for group in range(len(start) - 1):
        if start[group] < start[group + 1]:
            for at in range(known_start[group], known_start[group + 1]):
                group_of[known[at]] = group
            for at in range(start[group], start[group + 1]):
                found[valid[at]] = group_of[second[valid[at]]] == group
