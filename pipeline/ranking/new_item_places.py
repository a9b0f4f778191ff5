"""Decides which new items get the places that a list keeps for them.

It is a bandit in the manner of Thompson sampling. Each list draws a click rate for every new item, and takes
the best. The draw starts from how well the item suits the user, and moves to the item's own click rate as
impressions come. Its noise is a hash, so the same state and request give the same list in any process.
"""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from pandas.util import hash_array

from pipeline.data.log import UNKNOWN, Array
from pipeline.models.top_n import Lists
from pipeline.ranking.fatigue import fatigue
from pipeline.ranking.new_items import ENOUGH_USERS, NewItems, Pool
from pipeline.ranking.queries import Queries, in_rows
from pipeline.ranking.rules import Rules
from pipeline.ranking.rules.finishing import with_new_items
from pipeline.ranking.state.counts import USERS

_USUAL_USERS = 64
_LASTING_RELEVANCE = 0.15  # the weight that relevance keeps, however many impressions an item has
_MOST_SPREAD = 1.5  # of one user's relevances, so that clicks can overrule learned scores that are very sure
_NOISE = 0.15  # in log click rate, for an item with no click
_TRIAL, _TRIAL_NOISE = 20, 0.4  # An item has so much more noise at first, which ends at so many impressions.
_FIRST_CLICK_RATE = 0.05  # Until the first clicks come, it says how much an impression without one tells.


class _PoolFacts(NamedTuple):
    usual_score: Array  # per item: its mean score over a sample of users
    id_hash: Array


_facts: WeakKeyDictionary[Pool, _PoolFacts] = WeakKeyDictionary()


def add_new_items(
    new: NewItems, queries: Queries, users: Sequence[str], lists: Lists, rows: Array, rules: Rules
) -> None:
    """Give new items their share of these `rows` of `lists`, and any empty places.

    `queries` and `users` are those rows'. A list with more empty places than its share takes the items that
    score best, as they then displace nothing.
    """
    pool, timelines = new.pool(rules.passes), queries.timelines
    columns = np.arange(len(pool.items)) if rules.passes is None else rules.passes[pool.items].nonzero()[0]
    if not len(passing := pool.items[columns]):
        return
    own, scores = Lists(lists.item[rows], lists.score[rows]), pool.scores(queries).take(columns, axis=1)
    items = np.tile(passing, (len(queries), 1))
    counts = queries.read_counts(np.array([USERS]), in_rows(items))
    is_new = counts.reshape(scores.shape) < ENOUGH_USERS

    kept_places = int(own.item.shape[1] * rules.new_items + 1e-9)
    is_drawn = (own.item == UNKNOWN).sum(axis=1) <= kept_places
    if kept_places and is_drawn.any():
        shown, clicked = queries.state.impressions.totals(passing)
        usual_score, id_hash = (each[columns] for each in _facts_of(new, pool))
        noise = _noise(queries, users, id_hash, int(np.floor(shown).sum()))
        drawn = drawn_rates(_relevance(queries, scores, usual_score), shown, clicked, noise)
        if (loss := fatigue(queries, items)) is not None:
            drawn -= loss
        scores[is_drawn] = drawn[is_drawn]
        # Its tenth user would else take the best item out just as it wins. A fit that has seen them does.
        is_new[is_drawn] |= shown > 0

    scores[~is_new] = -np.inf
    barred, is_against = queries.barred, timelines.weight < 0
    row, item = (
        np.append(barred.row, timelines.row[is_against]),
        np.append(barred.item, timelines.item[is_against]),
    )
    is_pooled = np.isin(item, passing)
    scores[row[is_pooled], np.searchsorted(passing, item[is_pooled])] = -np.inf
    lists.item[rows], lists.score[rows] = with_new_items(own, scores, passing, rules)


def drawn_rates(relevance: Array, shown: Array, clicked: Array, noise: Array) -> Array:
    """Return users × items: the log of a drawn click rate, relative to that of all these items together.

    The prior is worth one click at that common rate. The items that win set it, so an item that comes later
    starts level with them.
    """
    expected = shown * (clicked.sum() + 1) / (shown.sum() + 1 / _FIRST_CLICK_RATE)
    weight = _LASTING_RELEVANCE + (1 - _LASTING_RELEVANCE) / (1 + expected)
    spread = _NOISE / np.sqrt(1 + clicked) + _TRIAL_NOISE * (1 - shown / _TRIAL).clip(min=0)
    return np.asarray(weight * relevance + np.log((1 + clicked) / (1 + expected)) + spread * noise)


def _relevance(queries: Queries, scores: Array, usual_score: Array) -> Array:
    """Return how much better each item suits each user than it suits most, which is 0 without a history.

    What a score says of an item for everyone is a guess that would deny the others their trial.
    """
    above = scores - usual_score
    above -= above.mean(axis=1, keepdims=True)
    above /= np.maximum(above.std(axis=1, keepdims=True) / _MOST_SPREAD, 1)
    return np.asarray(above * queries.is_known[:, None])


def _noise(queries: Queries, users: Sequence[str], item_hash: Array, impressions: int) -> Array:
    """Return users × items of Gumbel noise, which changes with the user's events and with `impressions`."""
    events = np.bincount(queries.timelines.row, queries.timelines.time, len(queries)).astype(np.float64)
    seed = hash_array(np.array(users, object), categorize=False) + hash_array(events) + np.uint64(impressions)
    bits = hash_array((seed[:, None] + item_hash).ravel()).reshape(len(seed), -1)
    return np.asarray(-np.log(-np.log(((bits >> np.uint64(12)) + 0.5) / 2**52)))


def _facts_of(new: NewItems, pool: Pool) -> _PoolFacts:
    """Return what is worked out once for a pool. It rests on the fitted log, and on no live event."""
    if pool not in _facts:
        state = new.known.context.state
        log, items = state.log, state.items.ids[pool.items]
        users = log.user[np.linspace(len(log) // 2, len(log) - 1, _USUAL_USERS).astype(int)]
        timelines = state.timelines(np.unique(users).astype(np.int32))
        queries = Queries.at_present(state, timelines.only(~timelines.fresh))
        scores = pool.scores(queries)[queries.is_known]
        _facts[pool] = _PoolFacts(scores.sum(axis=0) / max(len(scores), 1), hash_array(items))
    return _facts[pool]
