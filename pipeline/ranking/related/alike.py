"""Finds the items on an item's subject, by their words and vectors and by the model's view of them."""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.kernels.products import inner_products
from pipeline.models.histories import spans
from pipeline.models.top_n import Lists
from pipeline.ranking.component import Statistic
from pipeline.ranking.context import Context
from pipeline.ranking.known_items import KnownItems
from pipeline.ranking.new_items import ENOUGH_USERS, NewItems, Pool
from pipeline.ranking.ranker import Ranker
from pipeline.ranking.related.by_model import by_model
from pipeline.ranking.related.index import Search, by_words
from pipeline.ranking.rules import Rules
from pipeline.ranking.rules.finishing import finish, no_lists, with_new_items
from pipeline.ranking.rules.variants import has_room
from pipeline.ranking.scorer import Scorer
from pipeline.ranking.state.counts import USERS

# The cosine of words weighs 1. That of vectors is cubed, as only a high one shows a common subject.
_VECTORS_WEIGHT = 3
_LEAST_MODEL_WEIGHT, _MOST_MODEL_WEIGHT = 0.02, 1.5
# A search of the index goes further while the rules leave it few items to choose from.
_LEAST_STEPS, _STEPS_PER_PLACE, _CHOICES_PER_PLACE = 48, 3, 12
_ITEMS_PER_STEP = 128  # A scan of so many items takes about as long as one step of a search.


class Lifetime(NamedTuple):
    share: float  # 1 if items' interactions are spread evenly over the log, and near 0 if each has its day


class Lifetimes(Statistic):
    """Measures for how long items draw users.

    Where that is briefly, as with news, two items share their users mostly because they appeared together.
    """

    name = "lifetimes"
    learned_type = Lifetime
    learned: Lifetime

    def fit(self, log: EventLog) -> Lifetime:
        item = log.item[self.state.fitted.is_interaction]
        place, count = np.linspace(0, 1, len(item)), np.bincount(item)
        offset = place - (np.bincount(item, place) / count.clip(1))[item]
        spread = np.sqrt(np.bincount(item, offset**2) / (count - 1).clip(1))
        return Lifetime(float(spread @ count / max(len(item), 1) * np.sqrt(12)))

    @property
    def model_weight(self) -> float:
        """How much the model's similarity counts beside that of words."""
        return float(np.clip(3 * self.learned.share**2, _LEAST_MODEL_WEIGHT, _MOST_MODEL_WEIGHT))


def alike_lists(context: Context, ranker: Ranker, items: Array, n: int, rules: Rules) -> tuple[Lists, Array]:
    """Return a list for each of `items`, and whether each list is its own and not the fallback."""
    if not ranker.index.graphs(context).by_model or rules.boost is not None:  # A boost may lift any item.
        return _scanned(context, ranker, items, n, rules)
    lists, is_known, left = no_lists(len(items), n), np.ones(len(items), bool), []
    for row, item in enumerate(items.tolist()):
        if found := _searched(context, ranker, item, n, rules):
            lists.item[row], lists.score[row] = found.item[0], found.score[0]
        else:
            left.append(row)
    if left:
        scanned, is_known[left] = _scanned(context, ranker, items[left], n, rules)
        lists.item[left], lists.score[left] = scanned
    return lists, is_known


def _searched(context: Context, ranker: Ranker, item: int, n: int, rules: Rules) -> Lists | None:
    """Return the best of the candidates that the index finds, or None if a scan must make the list."""
    known, new = ranker.known_items(context), ranker.new_items(context)
    own = int(ranker.scorer.to_model(np.array(item)))
    if own == UNKNOWN or (new and (rules.new_items or item in new.items)):
        return None
    search = Search(max(_LEAST_STEPS, _STEPS_PER_PLACE * n), _CHOICES_PER_PLACE * n, rules.passes)
    while search.steps * _ITEMS_PER_STEP <= len(ranker.scorer.items):
        codes, scores = ranker.index.by_model(context, own, search.steps)
        # Matches by content do not count here, as they say nothing of what the model's search has missed.
        if search.has_enough(codes):
            if known:
                codes, scores = _with_content(ranker, known, item, codes, search)
            lists = finish(scores[None], codes, n, rules)
            if not has_room(lists, rules.product)[0]:
                return lists
        search = search._replace(steps=4 * search.steps)
    return None


def _with_content(
    ranker: Ranker, known: KnownItems, item: int, codes: Array, search: Search
) -> tuple[Array, Array]:
    """Return the model's candidates along with those by content, and the scores that a scan gives them."""
    scorer, new, words = ranker.scorer, ranker.new_items(known.context), known.word_cosines(item)
    pool = new.pool(search.passes) if new else None
    is_listable = _listable(known, pool, search.passes)
    search = search._replace(passes=is_listable)
    found = codes, by_words(words, search), ranker.index.by_vectors(known, item, search)
    codes = np.sort(np.concatenate(found))
    codes = codes[np.append(True, codes[1:] != codes[:-1]) & (codes != item) & is_listable[codes]]

    vectors, own = scorer.model.unit_item_vectors, scorer.to_model(codes)
    assert vectors is not None
    vector = vectors[scorer.to_model(np.array([item]))]
    similarity = inner_products(vector, vectors, own) * (own != UNKNOWN)
    if pool and len(pool.items):
        rows = pool.items.searchsorted(codes).clip(max=len(pool.items) - 1)
        is_new = pool.items[rows] == codes
        share = _own_share(known.context, codes[is_new])
        borrowed = _borrowed(pool, rows[is_new], vector, vectors)
        similarity[:, is_new] = share * similarity[:, is_new] + (1 - share) * borrowed
    content = words[None, codes]
    if known.has_vector[item]:
        content += _by_vectors(inner_products(known.vectors[[item]], known.vectors, codes))
    return codes, _blended(known, np.array([item]), similarity, content)[0]


def _listable(known: KnownItems, pool: Pool | None, passes: Array | None) -> Array:
    """Tell for each known item whether it passes, and is in the model or the pool. Others have no score."""
    has_score = known.is_in_model.copy()
    if pool:
        has_score[pool.items] = True
    return has_score if passes is None else np.asarray(has_score & passes[: known.count])


def _borrowed(pool: Pool, rows: Array, vector: Array, vectors: Array) -> Array:
    """Return for these `rows` of the pool the mean cosine of their content neighbours with one `vector`."""
    start = pool.neighbours.indptr
    lengths = start[rows + 1] - start[rows]
    at = spans(start[rows], lengths)
    terms = inner_products(vector, vectors, pool.neighbours.indices[at])[0] * pool.neighbours.data[at]
    return np.bincount(np.arange(len(rows)).repeat(lengths), terms, len(rows))


def _scanned(context: Context, ranker: Ranker, items: Array, n: int, rules: Rules) -> tuple[Lists, Array]:
    """Do what `alike_lists` does, by scoring every item."""
    scorer, new = ranker.scorer, ranker.new_items(context)
    similarity, is_known = _model_similarity(scorer, new, items)
    if not (known := ranker.known_items(context)):
        similarity[~is_known] = ranker.ranking.fallback
        return finish(_without_self(similarity, items, scorer.items), scorer.items, n, rules), is_known

    pool = new.pool(rules.passes) if new else None
    # Their union, which `np.union1d` would find by sorting.
    codes = np.bincount(np.append(scorer.items, pool.items)).nonzero()[0] if pool else scorer.items
    scores = np.zeros((len(items), known.count), np.float32)
    scores[:, scorer.items] = similarity
    if pool:
        share = _own_share(context, pool.items)
        scores[:, pool.items] = (
            share * scores[:, pool.items] + (1 - share) * (pool.neighbours @ similarity.T).T
        )
    is_known |= _blend_in_content(scores, known, items, codes)
    scores[~is_known] = -np.inf
    scores[np.ix_(~is_known, scorer.items)] = ranker.ranking.fallback
    if ranker.ranking.relates_by_content:
        lists = finish(_without_self(scores[:, codes], items, codes), codes, n, rules)
    else:
        earlier, is_known = by_model(scorer, new, items, _own_share(context, items))
        earlier[~is_known] = ranker.ranking.fallback
        lists = finish(_without_self(earlier, items, scorer.items), scorer.items, n, rules)
    if pool and (rules.new_items or has_room(lists, rules.product).any()):
        unused = pool.items[context.state.counts.table[USERS, pool.items] < ENOUGH_USERS]
        new_scores = _without_self(np.where(is_known[:, None], scores[:, unused], 0), items, unused)
        lists = with_new_items(lists, new_scores, unused, rules)
    return lists, is_known


def _model_similarity(scorer: Scorer, new: NewItems | None, items: Array) -> tuple[Array, Array]:
    """Return `items` × the model's items, and whether the model has a view of each of `items`.

    A new item has the mean similarity of its content neighbours, and moves over to its own as it gains users.
    """
    own, similarity = scorer.to_model(items), np.zeros((len(items), len(scorer.items)), np.float32)
    is_known = own != UNKNOWN
    if (found := scorer.model.likeness(own[is_known])) is None:
        return similarity, np.zeros_like(is_known)
    similarity[is_known] = found
    if new and len(rows := np.flatnonzero(np.isin(items, new.items, kind="table"))):
        neighbours, shares = (
            Pool(new.known, items[rows]).neighbours,
            _own_share(new.known.context, items[rows]),
        )
        for at in np.flatnonzero(np.diff(neighbours.indptr)):
            entries = slice(*neighbours.indptr[at : at + 2])
            borrowed = neighbours.data[entries] @ scorer.model.likeness(neighbours.indices[entries])
            similarity[rows[at]] = shares[at] * similarity[rows[at]] + (1 - shares[at]) * borrowed
            is_known[rows[at]] = True
    return similarity, is_known


def _own_share(context: Context, items: Array) -> Array:
    """Return the share of enough users that each new item had at the fit."""
    users, is_fitted = np.zeros(len(items)), items < len(context.state.log.items)
    users[is_fitted] = context.state.fitted.table[USERS, items[is_fitted]]
    return users / ENOUGH_USERS


def _blend_in_content(scores: Array, known: KnownItems, items: Array, candidates: Array) -> Array:
    """Make the model's `scores` a weighted mean with the cosines of words and vectors, in place.

    Return whether each of `items` has content in common with any other of the `candidates`.
    """
    rows, has_match = np.flatnonzero((items != UNKNOWN) & (items < known.count)), np.zeros(len(items), bool)
    own = items[rows]
    content = np.array([known.word_cosines(item) for item in own], np.float32).reshape(-1, known.count)
    if known.vectors.shape[1]:
        content += _by_vectors(known.vectors[own] @ known.vectors.T)
    content[np.arange(len(own)), own] = 0
    scores[rows] = _blended(known, own, scores[rows], content)
    has_match[rows] = content[:, candidates].any(axis=1)
    return has_match


def _by_vectors(cosines: Array) -> Array:
    return np.asarray(_VECTORS_WEIGHT * cosines.clip(min=0) ** 3)


def _blended(known: KnownItems, items: Array, similarity: Array, content: Array) -> Array:
    """Return the weighted mean of the model's `similarity` and the `content`'s, for `items` × any others."""
    model_weight = known.context.get(Lifetimes).model_weight
    total = model_weight + known.has_words[items] + _VECTORS_WEIGHT * known.has_vector[items]
    return np.asarray((model_weight * similarity + content) / total[:, None], np.float32)


def _without_self(scores: Array, items: Array, columns: Array) -> Array:
    """Return the `scores` of `items` × `columns`, in which no item can be listed for itself."""
    return np.ascontiguousarray(np.where(items[:, None] == columns, -np.inf, scores), np.float32)
