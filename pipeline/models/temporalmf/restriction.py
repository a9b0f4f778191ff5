"""Cuts a fitted `Solution` down to fewer users and items."""

from typing import Any

import numpy as np

from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.kernels.order import offsets
from pipeline.models.histories import spans
from pipeline.models.temporalmf.drift import Paths
from pipeline.models.temporalmf.local import Residuals
from pipeline.models.temporalmf.solution import Newcomer, Solution


def restricted(solution: Solution, old: EventLog, new: EventLog) -> Solution:
    """Return the solution for the ratings in `new`, which are what is left of those in `old`."""
    users, items = old.users.lookup(new.users.ids), old.items.lookup(new.items.ids)
    user, item, trends, local = solution.user, solution.item, solution.trends, solution.local

    def rows(array: Array, kept: Array, count: int) -> Array:
        """Select the kept rows, and the newcomer's row if there is one."""
        return np.asarray(array[np.append(kept, UNKNOWN) if len(array) > count else kept])

    def of_users(*names: str) -> dict[str, Any]:
        return {n: rows(a, users, len(old.users)) for n in names if (a := getattr(user, n)) is not None}

    def of_items(*names: str) -> dict[str, Any]:
        return {n: rows(a, items, len(old.items)) for n in names if (a := getattr(item, n)) is not None}

    by_user = of_users("vectors", "trust", "doubt")
    by_item = of_items("vectors", "trust", "doubt", "likeness", "projection")
    if local:
        start, at = _runs(local.start, users)
        item_now = new.items.lookup(old.items.ids)[local.item[at]].astype(local.item.dtype)
        local = Residuals(start, item_now, local.residual[at])
    if trends:
        trends = trends._replace(user_first=trends.user_first[users], item_first=trends.item_first[items])
    return solution._replace(
        user=user._replace(network=user.network[users][:, users], drift=_paths(user.drift, users), **by_user),
        item=item._replace(drift=_paths(item.drift, items), **by_item),
        newcomer=Newcomer(rows(solution.newcomer.shift, items, len(old.items))),
        local=local,
        trends=trends,
    )


def _paths(paths: Paths | None, kept: Array) -> Paths | None:
    if paths is None:
        return None
    start, at = _runs(paths.start, kept)
    return paths._replace(start=start, time=paths.time[at], states=paths.states[at])


def _runs(start: Array, kept: Array) -> tuple[Array, Array]:
    """Return where the kept rows' runs now start, and where their entries were."""
    lengths = np.diff(start)[kept]
    return offsets(lengths).astype(start.dtype), spans(start[kept], lengths)
