"""Decides which parts of a model from an earlier release must be trained again when it is loaded."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pipeline.migrations.models import Arrays


def has_misread_types(feedback: Mapping[str, Any], weight_by_name: Callable[[str], float]) -> bool:
    """Return whether a type of event in a stored `feedback` has another meaning by its name today.

    An earlier release may have taken impressions for interest, or a harmless type for a dislike.
    """
    weights, named = feedback.get("weights", {}), feedback.get("named", ())
    return any(np.sign(weights[name]) != weight_by_name(name) for name in weights if name not in named)


def usable_arrays(
    learned: Arrays,
    ranking: Arrays,
    is_reranked: bool,
    has_new_feedback: bool,
    train: Callable[[Arrays | None], tuple[Arrays, Arrays]],
) -> tuple[Arrays, Arrays]:
    """Return the arrays of the model and of its ranking: those that were stored, as far as they still serve.

    `train` returns both anew. It keeps the model whose arrays it is given, and fits one if it is given None.
    """
    if has_new_feedback:
        return train(None)
    # Format 1 stored no reranker that can be used today, and no fallback for a model of ratings.
    if "fallback" in ranking and any(name.startswith("rerankers.") for name in ranking) == is_reranked:
        return learned, ranking
    learned, trained = train(learned)
    return learned, trained | ranking


def was_tested_on_impressions(model_format: int) -> bool:
    """Return whether the backtest of a model in this format took impressions for events like any other."""
    return model_format < 3
