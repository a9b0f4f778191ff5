"""From scored items to finished lists: the rules, the limits per group, and variety."""

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.arrays import writable
from pipeline.kernels.threads import kernel
from pipeline.models.top_n import Lists, top_n
from pipeline.ranking.rules import Cap, Rules
from pipeline.ranking.rules.boosts import as_log_odds
from pipeline.ranking.rules.variants import has_room, may_hold_variants, variants_last

VARIED = 100  # Variety reorders only so many of the best, so it cannot bring up poor matches.
_MOST_HALVINGS = 4  # Less exposed items gain no more: that would cost accuracy and spread lists little.
# The power of exposure at a variety of 1. Past it, items that are rarely listed start to crowd lists in turn.
_MOST_POWER = 0.75
_LOOSER = 20  # Candidates may hold this many times as many items of a group as a list may.


def finish(scores: Array, item: Array, n: int, rules: Rules, exposure: Array | None = None) -> Lists:
    """Return each row's best `n` items under the rules, padded with UNKNOWN. Every list is made here.

    scores: rows × columns, and minus infinity for what a row may not hold. It is overwritten.
    item: each column's code in the state, for all rows or for each.
    exposure: each item's `log_exposure`. With it variety applies, for which scores must be log-odds.
    """
    if rules.passes is not None:
        np.putmask(scores, np.broadcast_to(~rules.passes.take(item), scores.shape), -np.inf)
    if rules.boost is not None:
        scores = as_log_odds(scores) + rules.boost.take(item)
    is_varied = bool(rules.variety) and exposure is not None
    depth = max(n, VARIED) if is_varied or rules.caps else n
    while True:
        place, score = top_n(scores, depth)
        best = Lists(_codes_at(place, item), score)
        if is_varied and exposure is not None:
            _vary(best, rules.variety, exposure)
        if not rules.caps and not may_hold_variants(best.item, rules.product):
            return best if place.shape[1] == n else padded(best, n)
        lists = shortened(best, n, rules)
        if depth >= scores.shape[1]:
            return lists
        if not (has_room(lists, rules.product) & (place[:, -1] != UNKNOWN)).any():
            return lists
        depth *= 8


def with_new_items(lists: Lists, scores: Array, item: Array, rules: Rules) -> Lists:
    """Give the best of these new items their share of the places, evenly spaced, and any empty places.

    scores: rows × the rising codes in `item`. A new item takes the score of the listed item above it.
    """
    if not len(item):
        return lists
    n, scores = lists.item.shape[1], writable(scores, np.float32)
    column = np.searchsorted(item, lists.item).clip(max=len(item) - 1)
    row, place = np.nonzero(item[column] == lists.item)
    scores[row, column[row, place]] = -np.inf
    new = finish(scores, item, n, rules)
    is_kept_free = np.diff(np.floor(np.arange(2 * n + 1) * rules.new_items + 1e-9)) > 0
    free = np.flatnonzero(is_kept_free[:n])
    places = np.r_[np.flatnonzero(~is_kept_free)[:n], free, 2 * n + np.arange(len(free), n)]
    both = np.hstack([lists.item, new.item])
    order = np.argsort(np.where(both == UNKNOWN, 4 * n, places), axis=1, kind="stable")
    both = np.take_along_axis(both, order, 1)
    ahead = np.maximum.accumulate(np.where((order < n) & (both != UNKNOWN), order, -1), axis=1)
    score = np.take_along_axis(np.hstack([lists.score, new.score]), np.where(ahead < 0, order, ahead), 1)
    merged = Lists(both, np.where(both == UNKNOWN, -np.inf, score).astype(np.float32))
    return shortened(merged, n, rules)


def shortened(best: Lists, n: int, rules: Rules) -> Lists:
    """Return the first `n` of each list that keep to the limits, with second variants last."""
    if may_hold_variants(best.item, rules.product):
        best = variants_last(best, rules.product)
    return _capped(best, n, rules.caps) if rules.caps else padded(best, n)


def first_passing(order: Array, n: int, count: int, rules: Rules) -> Array:
    """Return about `count` of the first items of `order` that pass the rules, enough for a list of `n`."""
    order = order if rules.passes is None else order[rules.passes[order]]
    if not rules.caps:
        return order[:count]
    row = Lists(order[None].astype(np.int32), np.zeros((1, len(order)), np.float32))
    looser = tuple(Cap(group, most * _LOOSER) for group, most in rules.caps)
    item = np.append(_capped(row, n, rules.caps).item, _capped(row, count, looser).item)
    return np.asarray(item[item != UNKNOWN])


def padded(lists: Lists, n: int) -> Lists:
    full, width = no_lists(len(lists.item), n), min(n, lists.item.shape[1])
    full.item[:, :width], full.score[:, :width] = lists.item[:, :width], lists.score[:, :width]
    return full


def no_lists(rows: int, n: int) -> Lists:
    return Lists(np.full((rows, n), UNKNOWN, np.int32), np.full((rows, n), -np.inf, np.float32))


def load_kernels() -> None:
    """Compile the kernel for limits, so that the first request with a limit need not wait for it."""
    _capped(no_lists(1, 1), 1, (Cap(np.zeros(1, np.int32), 1),))


def _codes_at(place: Array, item: Array) -> Array:
    codes = place.copy()
    _look_up(writable(item if item.ndim == 2 else item[None], np.int32), codes)
    return codes


@kernel
def _look_up(item: Array, codes: Array) -> None:
    """Turn places into their columns' codes. `item` has one row for all, or one for each."""
    for row in range(len(codes)):
        own = item[row if len(item) > 1 else 0]
        for at, place in enumerate(codes[row]):
            codes[row, at] = UNKNOWN if place == UNKNOWN else own[place]


def _vary(best: Lists, variety: float, exposure: Array) -> None:
    """Divide each item's odds by a power of its exposure, and sort the lists again, in place."""
    item, score = best.item[:, :VARIED], best.score[:, :VARIED]
    share = np.where(item == UNKNOWN, -np.inf, exposure[item]).clip(min=-1e6)
    halvings = (share.max(axis=1, keepdims=True) - share).clip(max=_MOST_HALVINGS)
    score += _MOST_POWER * variety * np.log(2) * halvings
    order = np.argsort(-score, axis=1, kind="stable")
    item[:], score[:] = np.take_along_axis(item, order, 1), np.take_along_axis(score, order, 1)


def _capped(best: Lists, n: int, caps: tuple[Cap, ...]) -> Lists:
    lists = no_lists(len(best.item), n)
    groups = np.concatenate([cap.groups[best.item] for cap in caps], axis=-1)
    cap_of = np.repeat(np.arange(len(caps)), [cap.groups.shape[1] for cap in caps])
    counts = np.zeros((len(caps), groups.max(initial=0) + 1), np.int64)
    _take_within_caps(best, groups, cap_of, np.array([cap.most for cap in caps]), counts, lists)
    return lists


@kernel
def _take_within_caps(
    best: Lists, groups: Array, cap_of: Array, most: Array, counts: Array, lists: Lists
) -> None:
    """Fill `lists` from `best`. `cap_of` says which limit each of an item's `groups` belongs to."""
    for row in range(len(groups)):
        counts[:], taken = 0, 0
        for at in range(groups.shape[1]):
            if taken == lists.item.shape[1] or best.item[row, at] == UNKNOWN:
                break
            fits = True
            for slot, group in enumerate(groups[row, at]):
                cap = cap_of[slot]
                fits &= group == UNKNOWN or counts[cap, group] < most[cap]
            if fits:
                lists.item[row, taken], lists.score[row, taken] = best.item[row, at], best.score[row, at]
                taken += 1
                for slot, group in enumerate(groups[row, at]):
                    counts[cap_of[slot], group] += group != UNKNOWN
