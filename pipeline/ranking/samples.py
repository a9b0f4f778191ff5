"""Training examples: each question's targets and a sample of its other candidates, in little memory."""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import Array
from pipeline.kernels.randomness import uniform
from pipeline.kernels.threads import inlined, kernel
from pipeline.ranking.stage import Candidates
from pipeline.ranking.timelines import first_from

_SAMPLED = 48  # of a question's other candidates, the likelier by the prior more often
_MOST_UNITS = np.float32(32_000)


class Wanted(NamedTuple):
    """Question q's targets are item[start[q]:start[q + 1]], which rise."""

    start: Array
    item: Array
    worth: Array  # per question: the gain of each
    lot: Array  # per question: a seed for its sample


class Examples(NamedTuple):
    """Those of the questions whose candidates held a target."""

    table: Array  # candidates × FEATURES, in whole units. They are most of a run's memory, so int16.
    offset: Array  # the prior's score, raised by how many candidates a sampled one stands for
    gain: Array  # what a high rank is worth
    unit: Array  # questions × FEATURES
    lengths: Array  # per question: its candidates
    targets: Array  # of each question that was asked

    @classmethod
    def joined(cls, parts: list["Examples"]) -> "Examples":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def sampled(found: Candidates, rows: Array, first: int, wanted: Wanted, prior: Array) -> Examples:
    """For these `rows`, of which row 0 is the question `first`. `prior` weighs the features."""
    place = np.empty(len(rows) * found.item.shape[1], np.int32)
    offset, gain = np.empty((2, len(place)), np.float32)
    lengths = np.zeros(len(rows), np.int64)
    _choose(found.table, found.item, found.is_own, rows, first, wanted, prior, place, offset, gain, lengths)
    targets = wanted.start[first + rows + 1] - wanted.start[first + rows]
    rows, lengths, count = rows[lengths > 0], lengths[lengths > 0], lengths.sum()
    table, unit = np.empty((count, len(prior)), np.int16), np.empty((len(rows), len(prior)), np.float32)
    _round(found.table, rows, place, lengths, table, unit)
    return Examples(table, offset[:count].copy(), gain[:count].copy(), unit, lengths, targets)


@kernel
def _choose(
    table: Array,
    item: Array,
    is_own: Array,
    rows: Array,
    first: int,
    wanted: Wanted,
    prior: Array,
    place: Array,
    offset: Array,
    gain: Array,
    lengths: Array,
) -> None:
    width, count = item.shape[1], 0
    scores, odds, is_hit = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, np.bool_)
    for number, row in enumerate(rows):
        question, hits, best, total = first + row, 0, np.float32(-np.inf), np.float32(0)
        for at in range(width):
            is_hit[at] = is_own[row, at] and _holds(wanted, question, item[row, at])
            scores[at], hits = 0, hits + is_hit[at]
        if not hits:
            continue
        for feature in range(len(prior)):
            for at in range(width if prior[feature] else 0):
                scores[at] += prior[feature] * table[row, feature, at]
        for at in range(width):
            best = max(best, scores[at]) if is_own[row, at] else best
        for at in range(width):
            odds[at] = np.exp((scores[at] - best) * np.float32(0.5)) if is_own[row, at] else 0
            total += odds[at]
        for at in range(width):
            chance = 1.0 if is_hit[at] else min(1.0, _SAMPLED * odds[at] / total)
            # By item and not by place, so that a model learns the same alone as beside others.
            if uniform(wanted.lot[question], item[row, at]) < chance:
                place[count], offset[count] = at, scores[at] - np.log(chance)
                gain[count], count = is_hit[at] * wanted.worth[question], count + 1
                lengths[number] += 1


@inlined
def _holds(wanted: Wanted, question: int, item: int) -> bool:
    end = wanted.start[question + 1]
    at = first_from(wanted.item, wanted.start[question], end, item)
    return bool(at < end and wanted.item[at] == item)


@kernel
def _round(table: Array, rows: Array, place: Array, lengths: Array, whole: Array, unit: Array) -> None:
    values, first = np.empty(table.shape[2], np.float32), 0
    for number, row in enumerate(rows):
        for feature in range(table.shape[1]):
            most = np.float32(1e-20)
            for at in range(lengths[number]):
                values[at] = table[row, feature, np.uint32(place[np.uint64(first + at)])]
                most = max(most, abs(values[at]))
            unit[number, feature], units = most / _MOST_UNITS, _MOST_UNITS / most
            for at in range(lengths[number]):
                whole[np.uint64(first + at), feature] = np.rint(values[at] * units)
        first += lengths[number]
