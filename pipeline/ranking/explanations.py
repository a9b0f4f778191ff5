"""Says why each listed item scored as it did."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.ranking.components import Components
from pipeline.ranking.context import Context
from pipeline.ranking.feature_tables import FeatureTable
from pipeline.ranking.features.base import Listed
from pipeline.ranking.features.model import model_reasons
from pipeline.ranking.new_items import Pool
from pipeline.ranking.ranker import Ranked, Ranker
from pipeline.ranking.reranker.network import Network
from pipeline.ranking.state.counts import USERS
from pipeline.ranking.state.history import HistoryWeights
from pipeline.ranking.state.state import State
from pipeline.ranking.subjects import best_on_same_subject

_MOST_REASONS = 3
_LEAST_EFFECT = 0.005
_POPULAR = "popular, and nothing is known of this user"
_POPULAR_AND_SUITED = "popular, weighed by what is known of this visitor"
Name = Callable[[int], str]


def explanations(context: Context, ranker: Ranker, ranked: Ranked) -> list[str]:
    """Return one for each listed item, row after row."""
    state, new, found = context.state, ranker.new_items(context), []
    name = partial(item_name, state)
    for row, listed in enumerate(ranked.lists.item):
        items = listed[listed != UNKNOWN]
        lift = None if ranked.is_personal[row] else ranked.queries.lift
        is_adapted = lift and lift(ranked.queries, row) is not None
        texts = np.full(len(items), _POPULAR_AND_SUITED if is_adapted else _POPULAR, object)
        if ranked.table:
            is_new = ~np.isin(items, ranked.table.candidates.item[row])
        else:
            is_new = state.counts.table[USERS, items] == 0
        if ranked.is_personal[row] and not is_new.all():
            texts[~is_new] = _reasons(context, ranker, ranked, row, items[~is_new], name)
        elif new:
            is_new = state.counts.table[USERS, items] == 0
        if new and is_new.any():
            cosines = Pool(new.known, items[is_new]).cosines
            near = np.unique(cosines.indices)
            texts[is_new] = [
                "new" if at == UNKNOWN else f"new, and described like {name(near[at])}"
                for at in best_on_same_subject(state, items[is_new], near, cosines[:, near].toarray())
            ]
        found += list(texts)
    return found


def item_name(state: State, item: int) -> str:
    """Return an item's id, and its title if it has one."""
    title = state.catalogue.title(state.items.ids[item])
    return f'{state.items.ids[item]} "{title}"' if title else str(state.items.ids[item])


def _reasons(
    context: Context, ranker: Ranker, ranked: Ranked, row: int, items: Array, name: Name
) -> list[str]:
    """Return the strongest reasons for each of one query's items."""
    query = ranked.queries.take(np.array([row]))
    if ranked.table is None:
        return model_reasons(query, items, name)
    network, components = ranker.networks[bool(query.is_next[0])], ranker.components
    place = (ranked.table.candidates.item[row] == items[:, None]).argmax(axis=1)
    values = ranked.table.values[:, row, place]
    listed = Listed(
        query,
        items,
        dict(zip(components.features, values, strict=True)),
        dict(zip(network.reranker.features.tolist(), network.reranker.mean.tolist(), strict=True)),
        *_weighted_items(ranked.table, row),
        name,
    )
    effects = _effects(components, network, values)
    phrases = [
        context.get(group).explain(listed) if effect.max() >= _LEAST_EFFECT else [None] * len(items)
        for group, effect in zip(components.groups, effects, strict=True)
    ]
    return [_sentence(effects[:, at], [own[at] for own in phrases]) for at in range(len(items))]


def _weighted_items(table: FeatureTable, row: int) -> tuple[Array, HistoryWeights]:
    """Return the items of one query's history that have weights, and those weights."""
    timelines, weights = table.queries.timelines, table.queries.history.weights
    at = timelines.start[row] + np.flatnonzero(weights.last[timelines.events(row)])
    return timelines.item[at], HistoryWeights(*(column[at] for column in weights))


def _effects(components: Components, network: Network, values: Array) -> Array:
    """Return groups × items: what the score would lose if the group were absent, or as in a usual
    candidate.
    """
    groups, (features, items) = components.groups, values.shape
    usual = np.zeros(features, np.float32)
    usual[network.rows] = network.mean
    variants = np.repeat(values[:, None], len(groups) + 1, axis=1)  # The last stays as it is.
    names = [group.name for group in groups]
    for at, (group, rows) in enumerate(components.slices.items()):
        owner = names.index(group.counts_with) if group.counts_with in names else at
        variants[rows, owner] = 0 if group.absent_at_zero else usual[rows, None]
    scores = np.empty(variants.shape[1:], np.float32)
    network.score(variants, np.arange(len(scores)), np.full(len(scores), items), scores)
    return np.asarray(scores[-1] - scores[:-1])


def _sentence(effects: Array, phrases: Sequence[str | None]) -> str:
    strongest = [
        at for at in np.argsort(-effects, kind="stable") if phrases[at] and effects[at] >= _LEAST_EFFECT
    ]
    named = [f"{phrases[at]} ({effects[at]:+.2f})" for at in strongest[:_MOST_REASONS]]
    return "; ".join(named) or "the best that is left; nothing speaks for it in particular"
