"""Decides which new items get the places that a list keeps for them."""

import numpy as np

from pipeline.data.log import Array
from pipeline.models.top_n import Lists
from pipeline.ranking.new_items import ENOUGH_USERS, NewItems
from pipeline.ranking.queries import Queries, in_rows
from pipeline.ranking.rules import Rules
from pipeline.ranking.rules.finishing import with_new_items
from pipeline.ranking.state.counts import USERS


def add_new_items(new: NewItems, queries: Queries, lists: Lists, rows: Array, rules: Rules) -> None:
    """Give new items their share of these `rows` of `lists`, and any empty places.

    `queries` are those rows'.
    """
    pool, timelines = new.pool(rules.passes), queries.timelines
    if not len(pool.items):
        return
    users = queries.read_counts(np.array([USERS]), in_rows(np.tile(pool.items, (len(queries), 1))))
    scores = np.where(users.reshape(len(queries), -1) < ENOUGH_USERS, pool.scores(queries), -np.inf)
    is_barred = (timelines.seen & queries.exclude_seen[timelines.row]) | (timelines.weight < 0)
    is_barred &= np.isin(timelines.item, pool.items)
    scores[timelines.row[is_barred], np.searchsorted(pool.items, timelines.item[is_barred])] = -np.inf
    own = Lists(lists.item[rows], lists.score[rows])
    lists.item[rows], lists.score[rows] = with_new_items(own, scores, pool.items, rules)
