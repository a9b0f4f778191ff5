"""Pins give fixed ranks of a list to the items that meet a condition."""

from collections.abc import Callable
from itertools import chain, islice

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.models.top_n import Lists
from pipeline.ranking.queries import ItemSets
from pipeline.ranking.rules import Pinned, Rules
from pipeline.ranking.rules.finishing import no_lists, shortened

_CHOICE_UNDER_LIMITS = 8


def pinnable(pin: Pinned, rules: Rules) -> Array:
    """Tell for each item whether the pin may take it. A pin overrides no filter."""
    return pin.passes if rules.passes is None else pin.passes & rules.passes


def pinned_places(rules: Rules) -> int:
    return sum(len(pin.ranks) for pin in rules.pins)


def choice_length(rules: Rules) -> int:
    """Return how many items a pin chooses from. Other pins may have taken some, or filled their groups."""
    return pinned_places(rules) * (_CHOICE_UNDER_LIMITS if rules.caps else 1)


def choice_rules(pin: Pinned, rules: Rules) -> Rules:
    """Return the rules of the list from which a pin chooses."""
    return Rules(pinnable(pin, rules), boost=rules.boost, product=rules.product)


def choose_pinned(
    own: ItemSets, only_own: bool, n: int, rules: Rules, best: Callable[[Pinned], Lists]
) -> list[dict[int, int]]:
    """Return each query's pinned items by their ranks.

    A pin takes its `best` items, and then any others that it may, such as those that have no events yet.
    A query may have none of its `own` items, or with `only_own` no others.
    """
    chosen: list[dict[int, int]] = [{} for _ in own.start[1:]]
    for pin in rules.pins:
        ranks, allowed = [rank for rank in pin.ranks if rank <= n], np.flatnonzero(pinnable(pin, rules))
        if not (ranks and len(allowed)):
            continue
        preferred = (best(pin) if len(allowed) > 1 else no_lists(len(chosen), 0)).item.tolist()
        for row, pinned in enumerate(chosen):
            items = set(own.item[own.start[row] : own.start[row + 1]].tolist())
            others = (item for item in map(int, allowed) if (item in items) == only_own)
            open_ranks = ranks[::-1]
            for item in chain(preferred[row], islice(others, choice_length(rules))):
                if item != UNKNOWN and _fits(item, list(pinned.values()), rules):
                    pinned[open_ranks.pop()] = item
                if not open_ranks:
                    break
    return chosen


def _fits(item: int, pinned: list[int], rules: Rules) -> bool:
    """Tell whether an item can join those that are pinned already, within the limits per group."""
    return item not in pinned and all(
        np.count_nonzero(cap.groups[pinned] == group) < cap.most
        for cap in (rules.caps if pinned else ())
        for group in cap.groups[item]
        if group != UNKNOWN
    )


def with_pins(lists: Lists, chosen: list[dict[int, int]], n: int, rules: Rules) -> tuple[Lists, Array]:
    """Return the first `n` of each list with its pinned items in place, and which places those are.

    Pinned items count first against the limits per group. Each takes the score of the item that it displaces.
    """
    both = no_lists(len(chosen), lists.item.shape[1] + pinned_places(rules))
    for row, pinned in enumerate(chosen):
        scores = dict(zip(lists.item[row].tolist(), lists.score[row].tolist(), strict=True))
        scores = dict.fromkeys(pinned.values(), np.inf) | {
            item: score for item, score in scores.items() if item not in pinned.values()
        }
        both.item[row, : len(scores)], both.score[row, : len(scores)] = list(scores), list(scores.values())
    kept, placed = shortened(both, n, rules), no_lists(len(chosen), n)
    is_pinned = np.zeros(placed.item.shape, bool)
    for row, pinned in enumerate(chosen):
        listed = list(zip(kept.item[row].tolist(), kept.score[row].tolist(), strict=True))
        entries = [(item, score) for item, score in listed if item not in (UNKNOWN, *pinned.values())]
        for rank, item in sorted(pinned.items()):
            if item in kept.item[row]:
                place = min(rank - 1, len(entries))
                entries.insert(place, (item, entries[min(place, len(entries) - 1)][1] if entries else 0.0))
                is_pinned[row, place] = True
        if entries:
            placed.item[row, : len(entries)], placed.score[row, : len(entries)] = zip(*entries, strict=True)
    return placed, is_pinned
