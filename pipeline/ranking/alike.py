"""What could take an item's place: by the model's vectors, and for new items by their words too."""

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.models.top_n import Lists
from pipeline.ranking.counts import USERS
from pipeline.ranking.finishing import finish, with_new_items
from pipeline.ranking.new_items import ENOUGH_USERS, NewItems, Pool
from pipeline.ranking.ranker import Ranker
from pipeline.ranking.rules import Rules
from pipeline.ranking.stage import FirstStage


def alike_lists(stage: FirstStage, ranker: Ranker, items: Array, n: int, rules: Rules) -> tuple[Lists, Array]:
    """A list for each of `items`, and which are not the fallback."""
    scorer, new = ranker.scorer, ranker.new_items(stage)
    own = scorer.to_model(items)
    scores, known = np.tile(ranker.ranking.fallback, (len(items), 1)), own != UNKNOWN
    likeness = ranker.model.likeness(own[known])
    if likeness is None:
        known = np.zeros_like(known)
    else:
        scores[known] = likeness
    if new and len(rows := np.flatnonzero(np.isin(items, new.items))):
        by_words, has_words = _by_words(new, Pool(new, items[rows]))
        rows = rows[has_words]
        # An item moves over to what the model learned of it as its users add up.
        users = np.append(stage.state.counted.counts.totals[USERS, : new.fitted], 0)
        share = (known[rows] * users[items[rows].clip(max=new.fitted)] / ENOUGH_USERS)[:, None]
        scores[rows], known[rows] = share * scores[rows] + (1 - share) * by_words[has_words], True
    others = scores.copy()
    others[own != UNKNOWN, own[own != UNKNOWN]] = -np.inf
    lists = finish(others, scorer.items, n, rules)
    if new and (rules.new_items or (lists.item[:, -1] == UNKNOWN).any()):
        pool, has_row = new.pool(rules.passes), (items != UNKNOWN) & (items < new.vectors.shape[0])
        among = (scores * known[:, None]) @ pool.stand_ins.T / 2
        among[has_row] += (new.vectors[items[has_row]] @ pool.words.T).toarray() / 2
        among[(items[:, None] == pool.items) | ~pool.has_few_users()] = -np.inf
        lists = with_new_items(lists, among, pool.items, rules)
    return lists, known


def _by_words(new: NewItems, pool: Pool) -> tuple[Array, Array]:
    """Half the cosine of words, and half the stand-ins' likeness. Also which items have stand-ins."""
    stand_ins, scores = pool.stand_ins, pool.cosines[:, new.scorer.items].toarray() / 2
    for row in range(len(pool.items)):
        at = slice(*stand_ins.indptr[row : row + 2])
        likeness = new.scorer.model.likeness(stand_ins.indices[at])
        scores[row] += 0 if likeness is None else stand_ins.data[at] @ likeness / 2
    return scores, np.diff(stand_ins.indptr) > 0
