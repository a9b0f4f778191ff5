"""Why an item scored as it did."""

import numpy as np

from pipeline.data.log import Array
from pipeline.models.histories import Histories, spans
from pipeline.models.ranker.crowds import CROWDS
from pipeline.models.ranker.scorer import Weights
from pipeline.models.ranker.signals import KINSHIP, SIGNALS, Signals

_CAUSES = {
    "popularity": ("trend", "momentum", "audience"),
    **{
        group: (group,)
        for group in ("quality", "taste", "kinship", *CROWDS, "together", "following", "repeats")
    },
}
_ABSENT_AT_ZERO = ("together", "following", "repeats")
_MOST_REASONS = 3
_LEAST_EFFECT = 0.005


def effects(table: Array, weights: Weights, usual: Array) -> dict[str, Array]:
    """What each item's score would lose if a cause were absent, or no stronger than in a usual candidate."""
    groups, scores, found = np.array(list(SIGNALS.values())), weights.apply(table), {}
    neutral = np.where(np.isin(groups, _ABSENT_AT_ZERO), 0, usual)
    for cause, members in _CAUSES.items():
        found[cause] = scores - weights.apply(np.where(np.isin(groups, members), neutral, table))
    return found


def phrases(
    signals: Signals, history: Histories, items: Array, kinship: tuple[Array, Array] | None, names: Array
) -> dict[str, list[str]]:
    """For each cause but taste, words per item, which name the user's item that adds most to it."""
    trail = signals.trail(history)
    plain = {"popularity": "popular lately", "quality": "its ratings", "repeats": "had before"}
    found = {cause: [words] * len(items) for cause, words in plain.items()}
    for cause, words in (("together", "often had with"), ("following", "often follows")):
        links = signals.links[cause]
        lengths = links.start[trail.item + 1] - links.start[trail.item]
        link, event = spans(links.start[trail.item], lengths), np.repeat(np.arange(len(lengths)), lengths)
        rising = np.argsort(links.weight[link] * trail.weights[cause][event], kind="stable")
        source = dict(zip(links.target[link[rising]].tolist(), names[trail.item[event[rising]]], strict=True))
        found[cause] = [f"{words} {source.get(item)}" for item in items.tolist()]
    for cause, words in (("company", "had by those who had"), ("agreement", "liked by those who liked")):
        vectors = signals.arrays[cause]
        added = vectors[items] @ vectors[trail.item].T * trail.weights[cause]
        found[cause] = [f"{words} {source}" for source in names[trail.item[added.argmax(axis=1)]]]
    if kinship:
        sources, targets = kinship
        added = (targets[items] @ sources[trail.item].T - 1) * sum(trail.weights[name] for name in KINSHIP)
        found["kinship"] = [f"similar to {source}" for source in names[trail.item[added.argmax(axis=1)]]]
    return found


def sentences(effects: dict[str, Array], phrases: dict[str, list[str]]) -> list[str]:
    """Each item's strongest causes, with what they add to its score."""
    texts = []
    for at in range(len(effects["popularity"])):
        ranked = sorted(((effects[cause][at], words[at]) for cause, words in phrases.items()), reverse=True)
        named = [
            f"{words} ({effect:+.2f})" for effect, words in ranked[:_MOST_REASONS] if effect >= _LEAST_EFFECT
        ]
        texts.append("; ".join(named) or "the best that is left; nothing speaks for it in particular")
    return texts
