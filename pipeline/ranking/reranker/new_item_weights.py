"""Learns the weights of new items' features.

A log has few new items, so ordinary ones stand in for them. A share of a window's items at a time is treated
as if it had no earlier event, and the weights are to pick out which of these each user went on to.

The window's really new items make one more share. Stand-ins alone overrate id neighbours: they are of all
ages, which their ids give away, while new items are all young.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.ranking.context import Context
from pipeline.ranking.known_items import KnownItems
from pipeline.ranking.new_items import PRIOR_WEIGHTS, Pool, described_items
from pipeline.ranking.queries import Queries
from pipeline.ranking.reranker.trained import NewItemWeights
from pipeline.ranking.scorer import Scorer

_SHARES, _MOST_ITEMS, _MOST_USERS = 10, 512, 256  # per window, and in each share
_MOST_USERS_OF_NEW = 1024  # in the share of really new items
_CHOICES = 64  # in an example: a target, and other items at random
_FEWEST_ITEMS = 8  # in a share
# The prior weights count as much as this share of the examples, and as so many more.
_PRIOR_SHARE, _PRIOR_EXAMPLES = 0.02, 100
_LEAST_SPREAD = 0.1  # A feature that barely varies would else get a weight that misleads once it does vary.
_FEATURES = list(PRIOR_WEIGHTS)


def new_item_examples(context: Context, scorer: Scorer, window: EventLog, seed: int) -> Array:
    """Return examples × choices × features, in which the first choice is the user's.

    Neither the context nor the scorer's model may know of `window`.
    """
    state, random = context.state, np.random.default_rng(seed)
    examples = [np.zeros((0, _CHOICES, len(_FEATURES)), np.float32)]
    if not state.catalogue:
        return examples[0]
    known = KnownItems(context, scorer)
    user, item = state.users.lookup(window.users.ids), state.items.lookup(window.items.ids)
    targets = pd.DataFrame({"user": user[window.user], "item": item[window.item]})
    is_usable = (targets["user"] != UNKNOWN) & targets["item"].isin(described_items(known))
    targets = targets[is_usable & state.feedback.is_target(window)].drop_duplicates()
    targets = targets.sample(frac=1, random_state=random)
    items = random.permutation(np.unique(targets["item"]))
    shares = [(share, _MOST_USERS) for share in np.array_split(items, _SHARES)]
    for share, most_users in [*shares, (items[items >= known.fitted], _MOST_USERS_OF_NEW)]:
        if len(share) < _FEWEST_ITEMS:
            continue
        pool = Pool(known, np.sort(share[:_MOST_ITEMS]), hides_events=True)
        own = targets[targets["item"].isin(pool.items)].drop_duplicates("user")
        examples.append(
            _examples(context, pool, own.sample(min(len(own), most_users), random_state=random), random)
        )
    return np.concatenate(examples)


def learned_weights(windows: Sequence[Array]) -> NewItemWeights | None:
    """Return the weights that give the examples' targets the highest softmax, or None without examples."""
    if not (count := sum(map(len, windows))):
        return None
    from scipy.optimize import minimize  # Here, as a server would wait for it and never needs it.

    examples, prior = np.concatenate(windows), np.array(list(PRIOR_WEIGHTS.values()))
    examples -= examples.mean(axis=1, keepdims=True)
    # In units of each feature's spread, one penalty suits all.
    spread = examples.std(axis=(0, 1)).clip(min=_LEAST_SPREAD)
    examples /= spread
    rows, start = examples.reshape(-1, len(prior)), prior * spread
    penalty = _PRIOR_SHARE + _PRIOR_EXAMPLES / count

    def loss(weights: Array) -> tuple[float, Array]:
        scores = (rows @ weights.astype(np.float32)).reshape(count, _CHOICES)
        log_chances, change = log_softmax(scores, axis=1), weights - start
        errors = np.exp(log_chances) - (np.arange(_CHOICES) == 0)
        value = penalty * change @ change / 2 - log_chances[:, 0].mean(dtype=np.float64)
        return float(value), penalty * change + errors.ravel() @ rows / count

    found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-6}).x
    return NewItemWeights(np.array(_FEATURES), found / spread)


def _examples(context: Context, pool: Pool, targets: pd.DataFrame, random: np.random.Generator) -> Array:
    """Return an example for each row of `targets`, which has a user and one of the pool's items."""
    state, shape = context.state, (len(targets), len(pool.items))
    queries = Queries.at_present(state, state.timelines(targets["user"].to_numpy(np.int32, copy=True)))
    shifts = random.integers(1, len(pool.items), (len(targets), _CHOICES)) * (np.arange(_CHOICES) > 0)
    choices = (np.searchsorted(pool.items, targets["item"])[:, None] + shifts) % len(pool.items)
    examples = np.zeros((*choices.shape, len(_FEATURES)), np.float32)
    for name, values in pool.features(queries):
        examples[..., _FEATURES.index(name)] = np.take_along_axis(np.broadcast_to(values, shape), choices, 1)
    return examples
