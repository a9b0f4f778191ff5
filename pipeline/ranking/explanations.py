"""Why an item scored as it did."""

from collections.abc import Callable

import numpy as np

from pipeline.config.ranker import FEATURE_GROUPS
from pipeline.data.log import UNKNOWN, Array
from pipeline.models.histories import spans
from pipeline.models.top_n import Lists
from pipeline.ranking.counts import USERS
from pipeline.ranking.features import FEATURES
from pipeline.ranking.history import LAST, LASTING, LIKED, RECENT
from pipeline.ranking.links import Links
from pipeline.ranking.new_items import Pool
from pipeline.ranking.ranker import Ask, Ranker
from pipeline.ranking.reranker import Reranker
from pipeline.ranking.stage import FirstStage
from pipeline.ranking.words import Words, pair_cosines

_CAUSES = {
    "popularity": ("trend", "momentum", "audience"),
    **{group: (group,) for group in FEATURE_GROUPS if group not in ("momentum", "audience", "habits")},
}
_GROUPS = np.array(list(FEATURES.values()))
_MEMBERS = np.array([np.isin(_GROUPS, groups) for groups in _CAUSES.values()])
_ABSENT_AT_ZERO = np.isin(_GROUPS, ("together", "following", "repeats", "words"))
_MOST_REASONS = 3
_LEAST_EFFECT = 0.005


def explanations(stage: FirstStage, ranker: Ranker, ask: Ask, lists: Lists, known: Array) -> list[str]:
    """One for each listed item, row after row."""
    state, new, reasons = stage.state, ranker.new_items(stage), []

    def name(item: int) -> str:
        title = state.catalogue.title(state.items.ids[item])
        return f'{state.items.ids[item]} "{title}"' if title else str(state.items.ids[item])

    for row, listed in enumerate(lists.item):
        items = listed[listed != UNKNOWN]
        own = np.full(len(items), "popular, and nothing is known of this user", object)
        has_events = state.counts.totals[USERS, items] > 0 if new else np.ones(len(items), bool)
        if known[row] and has_events.any():
            own[has_events] = _causes(stage, ranker, ask.take(np.array([row])), items[has_events], name)
        if new and not has_events.all():
            cosines = Pool(new, items[~has_events]).cosines
            own[~has_events] = [
                f"new, and described like {name(int(nearest))}" if count else "new"
                for nearest, count in zip(
                    np.ravel(cosines.argmax(axis=1)), np.diff(cosines.indptr), strict=True
                )
            ]
        reasons += list(own)
    return reasons


def _causes(
    stage: FirstStage, ranker: Ranker, ask: Ask, items: Array, name: Callable[[int], str]
) -> list[str]:
    """For one question, each listed item's strongest causes. `name` says what to call an item."""
    scorer, timeline, model_names = ranker.scorer, ask.timelines, ranker.scorer.names(name)
    history, own = scorer.histories(timeline), scorer.to_model(items)
    tastes = np.full(len(items), "suits this user's taste", dtype=object)
    if len(history.item) and (own != UNKNOWN).any():
        tastes[own != UNKNOWN] = ranker.model.explain(history, own[own != UNKNOWN], model_names)
    if not ranker.model.is_reranked:
        return list(tastes)

    (found,) = ask.candidates(stage, [scorer], items)
    place = (found.item[0] == items[:, None]).argmax(axis=1)
    effects = _effects(found.table[0][:, place], ranker.reranker(ask.is_next[0]))
    is_source = found.shares[:, LAST] > 0
    had, shares, networks = timeline.item[is_source], found.shares[is_source], stage.networks
    is_had = np.isin(items, timeline.item[timeline.weight > 0])
    phrases: dict[str, list[str | None]] = {
        "popularity": ["popular lately"] * len(items),
        "taste": list(tastes),
        "repeats": ["had before" if own else "often had again" for own in is_had],
    }
    alike = _nearest(scorer.vectors, had, shares[:, RECENT] + shares[:, LIKED], items)
    liked = _nearest(networks.opinions.directions, had, shares[:, LIKED], items)
    for cause, words, source in (
        ("together", "often had with", _linked(networks.together, had, shares[:, LASTING], items)),
        ("following", "often follows", _linked(networks.following, had, shares[:, RECENT], items)),
        ("company", "had by those who had", _nearest(networks.company, had, shares[:, RECENT], items)),
        ("agreement", "liked by those who liked", liked),
        ("kinship", "similar to", alike),
        (
            "words",
            "described like",
            _described_like(stage.words, had, shares[:, LAST] + shares[:, LASTING], items),
        ),
    ):
        phrases[cause] = [None if at == UNKNOWN else f"{words} {name(had[at])}" for at in source]
    return [_sentence(effects[:, at], [phrases[cause][at] for cause in _CAUSES]) for at in range(len(items))]


def _effects(table: Array, reranker: Reranker) -> Array:
    """Causes × items: what the score would lose if the cause were absent, or as in a usual candidate."""
    neutral = np.where(_ABSENT_AT_ZERO, 0, reranker.usual)[:, None]
    return np.asarray(
        reranker.scores(table) - reranker.scores(np.where(_MEMBERS[:, :, None], neutral, table))
    )


def _linked(links: Links, had: Array, share: Array, items: Array) -> Array:
    """For each item, which of `had` leads to it most. A link that is only live starts at the last."""
    events = np.flatnonzero(had < len(links.start) - 1)
    first = links.start[had[events]]
    lengths = links.start[had[events] + 1] - first
    link = spans(first, lengths)
    listed = np.flatnonzero(np.isin(links.target[link], items, kind="table"))
    link, event = link[listed], events[np.searchsorted(lengths.cumsum(), listed, side="right")]
    rising = np.argsort(links.weight[link] * share[event], kind="stable")
    source = dict(zip(links.target[link[rising]].tolist(), event[rising].tolist(), strict=True))
    return np.array([source.get(item, len(had) - 1) for item in items.tolist()])


def _nearest(vectors: Array, had: Array, share: Array, items: Array) -> Array:
    """For each item, which of `had` adds most to its cosine, or UNKNOWN."""
    events, known = (np.flatnonzero((codes >= 0) & (codes < len(vectors))) for codes in (had, items))
    source = np.full(len(items), UNKNOWN)
    if len(events):
        added = vectors[items[known]] @ vectors[had[events]].T * share[events]
        added[items[known, None] == had[events]] = -np.inf  # That it was had before is a cause of its own.
        source[known] = np.where(np.isfinite(added.max(axis=1)), events[added.argmax(axis=1)], UNKNOWN)
    return source


def _described_like(words: Words, had: Array, share: Array, items: Array) -> Array:
    """The same by their words."""
    added = np.zeros((len(items), len(had) + 1), np.float32)  # The first column stands for UNKNOWN.
    if len(words.terms):
        added[:, 1:] = pair_cosines(words.vectors, items, had) * share * (items[:, None] != had)
    return np.asarray(added.argmax(axis=1) - 1)


def _sentence(effects: Array, phrases: list[str | None]) -> str:
    strongest = [
        at for at in np.argsort(-effects, kind="stable") if phrases[at] and effects[at] >= _LEAST_EFFECT
    ]
    named = [f"{phrases[at]} ({effects[at]:+.2f})" for at in strongest[:_MOST_REASONS]]
    return "; ".join(named) or "the best that is left; nothing speaks for it in particular"
