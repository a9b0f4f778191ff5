"""Team-draft interleaving: one list from two rankers, which shows each user both."""

import random
from collections.abc import Hashable, Sequence
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)


def team_draft(
    first: Sequence[Item], second: Sequence[Item], n: int, seed: int | str
) -> tuple[list[Item], list[int]]:
    """Return up to `n` items, and whose each is: 0 for `first` and 1 for `second`.

    In each round both rankers add their best item that is not yet listed, and a coin decides who starts. So a
    user who clicks by position alone favours neither. When one runs out, the other fills the list.

    The same `seed` gives the same coins in any process. It must differ between users.
    """
    coins, remaining = random.Random(seed), (iter(first), iter(second))
    teams: dict[Item, int] = {}
    for _ in range(min(n, max(len(first), len(second)))):
        for team in (0, 1) if coins.random() < 0.5 else (1, 0):
            for item in remaining[team]:
                if item not in teams:
                    teams[item] = team
                    break
    return list(teams)[:n], list(teams.values())[:n]
