"""Finds an item's substitutes: by the model's vectors, and for new items by their words too."""

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.models.top_n import Lists
from pipeline.ranking.context import Context
from pipeline.ranking.new_items import ENOUGH_USERS, Pool
from pipeline.ranking.ranker import Ranker
from pipeline.ranking.rules import Rules
from pipeline.ranking.rules.finishing import finish, with_new_items
from pipeline.ranking.rules.variants import has_room
from pipeline.ranking.scorer import Scorer
from pipeline.ranking.state.counts import USERS


def alike_lists(context: Context, ranker: Ranker, items: Array, n: int, rules: Rules) -> tuple[Lists, Array]:
    """Return a list for each of `items`, and whether each list is its own and not the fallback."""
    scorer, new = ranker.scorer, ranker.new_items(context)
    own = scorer.to_model(items)
    scores, known = np.tile(ranker.ranking.fallback, (len(items), 1)), own != UNKNOWN
    similarity = ranker.model.likeness(own[known])
    if similarity is None:
        known = np.zeros_like(known)
    else:
        scores[known] = similarity
    if new and len(rows := np.flatnonzero(np.isin(items, new.items))):
        by_words, has_words = _by_words(scorer, Pool(new.known, items[rows]))
        rows = rows[has_words]
        # As an item gains users, its scores shift from its words to what the model learned of it.
        users = np.append(context.state.fitted.table[USERS, : new.known.fitted], 0)
        share = (known[rows] * users[items[rows].clip(max=new.known.fitted)] / ENOUGH_USERS)[:, None]
        scores[rows], known[rows] = share * scores[rows] + (1 - share) * by_words[has_words], True
    others = scores.copy()
    others[own != UNKNOWN, own[own != UNKNOWN]] = -np.inf
    lists = finish(others, scorer.items, n, rules)
    if new and (rules.new_items or has_room(lists, rules.product).any()):
        pool, has_row = new.pool(rules.passes), (items != UNKNOWN) & (items < new.known.words.shape[0])
        new_scores = (scores * known[:, None]) @ pool.neighbours.T / 2
        new_scores[has_row] += (new.known.words[items[has_row]] @ pool.words.T).toarray() / 2
        new_scores[
            (items[:, None] == pool.items) | (context.state.counts.table[USERS, pool.items] >= ENOUGH_USERS)
        ] = -np.inf
        lists = with_new_items(lists, new_scores, pool.items, rules)
    return lists, known


def _by_words(scorer: Scorer, pool: Pool) -> tuple[Array, Array]:
    """Score items by their words, and tell which of them have content neighbours.

    A score is the mean of the words' cosine and the content neighbours' similarity.
    """
    neighbours, scores = pool.neighbours, pool.cosines[:, scorer.items].toarray() / 2
    for row in range(len(pool.items)):
        at = slice(*neighbours.indptr[row : row + 2])
        similarity = scorer.model.likeness(neighbours.indices[at])
        scores[row] += 0 if similarity is None else neighbours.data[at] @ similarity / 2
    return scores, np.diff(neighbours.indptr) > 0
