"""Rebuilds a fitted recommender's parts without some users."""

from typing import Any

import numpy as np

from pipeline.data.log import EventLog
from pipeline.errors import InputError
from pipeline.kernels.threads import thread_count
from pipeline.models.base import Model
from pipeline.models.learned import to_arrays
from pipeline.ranking.context import Context
from pipeline.ranking.reranker.trained import Ranking
from pipeline.ranking.statistics.bounds import Bounds


class NothingLeft(InputError):
    """No event would be left for the model without these users."""


def parts_for(
    log: EventLog, context: Context, model: Model[Any, Any], ranking: Ranking, threads: int | None
) -> tuple[Context, Model[Any, Any], Ranking]:
    """Return a context, a model and a ranking for `log`, which is their training log less some users.

    The state and every component are fitted anew. The rerankers stay, as they hold nothing of any one user,
    and so do the bounds that they were trained with.
    """
    feedback = context.state.feedback
    interactions = model.capped(feedback.interactions(log))
    if not model.can_learn_from(interactions):
        raise NothingLeft("Without these users the model would have no event left.")
    learned = model.restricted(interactions) if _declares_its_arrays(type(model)) else None
    if learned is None or _has_stale_axis(model, learned, interactions):
        smaller = model.fitted(interactions, 0, threads, feedback.exclude_seen)
    else:
        smaller = model.restored(interactions, to_arrays(learned))
    smaller.facts, smaller.curves = model.facts | smaller.facts, model.curves | smaller.curves
    fallback = ranking.fallback[model.log.items.lookup(smaller.log.items.ids)]
    return (
        Context.of(log, feedback, thread_count(threads), context.learned_arrays([Bounds])),
        smaller,
        ranking._replace(fallback=fallback, list_shares=None, graphs=None),
    )


def _declares_its_arrays(kind: type) -> bool:
    """Tell whether the class's `restricted` was written for its `fit`.

    A subclass with its own `fit` may learn arrays that an inherited `restricted` does not know.
    """
    fitter, restricter = (next(c for c in kind.__mro__ if name in vars(c)) for name in ("fit", "restricted"))
    return issubclass(restricter, fitter)


def _has_stale_axis(model: Model[Any, Any], learned: Any, log: EventLog) -> bool:
    """Tell whether an array still has an entry for each of the old users or items."""
    old, before = model.log, to_arrays(model.learned)
    counts = [
        len(was) for was, now in ((old.users, log.users), (old.items, log.items)) if len(was) != len(now)
    ]
    return any(
        np.isin(array.shape, [*counts, *np.add(counts, 1)]).any()
        for name, array in to_arrays(learned).items()
        if name not in before or array.shape == before[name].shape
    )
