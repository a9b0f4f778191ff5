"""Training examples: each query's targets and a sample of its other candidates, in little memory."""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import Array
from pipeline.kernels.arrays import first_from
from pipeline.kernels.randomness import uniform
from pipeline.kernels.threads import inlined, kernel

_SAMPLED = 48  # of a query's other candidates, the likelier by the prior more often
_MOST_UNITS = np.float32(32_000)


class Targets(NamedTuple):
    """Query q's targets are item[start[q]:start[q + 1]], which rise."""

    start: Array
    item: Array
    gain: Array  # per query: what each of its targets is worth
    seed: Array  # per query: for its sample


class Examples(NamedTuple):
    """The examples of the queries whose candidates held a target."""

    table: Array  # candidates × features, in whole units. They are most of a run's memory, so int16.
    offset: Array  # the prior's score, raised by how many candidates a sampled one stands for
    gain: Array  # what a high rank is worth
    unit: Array  # queries × features
    lengths: Array  # per query: its candidates
    targets: Array  # the number of targets of every query, with or without examples

    @classmethod
    def joined(cls, parts: list["Examples"]) -> "Examples":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def sample_examples(
    values: Array, item: Array, count: Array, rows: Array, first: int, targets: Targets, prior: Array
) -> Examples:
    """Sample from these `rows` of a feature table, whose row 0 is the query `first` of `targets`.

    `item` and `count` are the table's candidates, and `prior` weighs its features.
    """
    place = np.empty(len(rows) * item.shape[1], np.int32)
    offset, gain = np.empty((2, len(place)), np.float32)
    lengths = np.zeros(len(rows), np.int64)
    _choose(values, item, count, rows, first, targets, prior, place, offset, gain, lengths)
    target_counts = targets.start[first + rows + 1] - targets.start[first + rows]
    rows, lengths, size = rows[lengths > 0], lengths[lengths > 0], lengths.sum()
    table, unit = np.empty((size, len(prior)), np.int16), np.empty((len(rows), len(prior)), np.float32)
    _round(values, rows, place, lengths, table, unit)
    return Examples(table, offset[:size].copy(), gain[:size].copy(), unit, lengths, target_counts)


@kernel
def _choose(
    values: Array,
    item: Array,
    count: Array,
    rows: Array,
    first: int,
    targets: Targets,
    prior: Array,
    place: Array,
    offset: Array,
    gain: Array,
    lengths: Array,
) -> None:
    room, size = item.shape[1], 0
    scores, odds, is_hit = np.empty(room, np.float32), np.empty(room, np.float32), np.empty(room, np.bool_)
    for number, row in enumerate(rows):
        query, width, hits, total = first + row, count[row], 0, 0.0
        for at in range(width):
            is_hit[at] = _is_target(targets, query, item[row, at])
            scores[at], hits = 0, hits + is_hit[at]
        if not hits:
            continue
        for feature in range(len(prior)):
            for at in range(width if prior[feature] else 0):
                scores[at] += prior[feature] * values[feature, row, at]
        best = scores[:width].max()
        for at in range(width):
            odds[at] = np.exp((scores[at] - best) * np.float32(0.5))
            total += odds[at]
        for at in range(width):
            chance = 1.0 if is_hit[at] else min(1.0, _SAMPLED * odds[at] / total)
            if uniform(targets.seed[query], item[row, at]) < chance:
                place[size], offset[size] = at, scores[at] - np.log(chance)
                gain[size], size = is_hit[at] * targets.gain[query], size + 1
                lengths[number] += 1


@inlined
def _is_target(targets: Targets, query: int, item: int) -> bool:
    end = targets.start[query + 1]
    at = first_from(targets.item, targets.start[query], end, item)
    return bool(at < end and targets.item[at] == item)


@kernel
def _round(values: Array, rows: Array, place: Array, lengths: Array, whole: Array, unit: Array) -> None:
    sampled, first = np.empty(values.shape[2], np.float32), 0
    for number, row in enumerate(rows):
        for feature in range(len(values)):
            most = np.float32(1e-20)
            for at in range(lengths[number]):
                sampled[at] = values[feature, row, np.uint32(place[np.uint64(first + at)])]
                most = max(most, abs(sampled[at]))
            unit[number, feature], units = most / _MOST_UNITS, _MOST_UNITS / most
            for at in range(lengths[number]):
                whole[np.uint64(first + at), feature] = np.rint(sampled[at] * units)
        first += lengths[number]
