"""Trains rerankers on windows of the log. Each has a model fitted before it, whose score is out of sample."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple, TypeVar, get_args

import numpy as np

from pipeline.data.cuts import Cut
from pipeline.data.log import Array, EventLog
from pipeline.kernels.threads import run_jobs, serial_blas
from pipeline.models.base import Model
from pipeline.models.popularity import choose_half_lives, recent_popularity
from pipeline.ranking.activity import activity_cuts, activity_times
from pipeline.ranking.components import Components, sharing
from pipeline.ranking.context import Context
from pipeline.ranking.features.base import Horizon
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.given.examples import FEWEST_LISTS, given_examples
from pipeline.ranking.given.tables import given_components
from pipeline.ranking.reranker.examples import window_examples
from pipeline.ranking.reranker.learning import train
from pipeline.ranking.reranker.network import Reranker
from pipeline.ranking.reranker.new_item_weights import learned_weights, new_item_examples
from pipeline.ranking.reranker.samples import Examples
from pipeline.ranking.reranker.trained import Ranking, Rerankers
from pipeline.ranking.scorer import Scorer

Label = TypeVar("Label")
# What examples are for: a horizon's reranker, which takes `Examples`, or the weights of new items.
Purpose = Horizon | Literal["new_items"]
_WINDOW = 0.1


def windows_of(model: Model[Any, Any]) -> int:
    """Return how many windows the model's reranker learns from."""
    return int(model.settings.ranker.windows) if model.is_reranked else 0


def earlier_cuts(log: EventLog, cuts: Sequence[Cut], windows: int) -> list[Cut]:
    """Return the cuts to put before `cuts`, so that each has a window to learn from, and the whole
    log `windows`.
    """
    time = activity_times(log)
    end = cuts[0].time if cuts else int(log.time[-1])
    rows = int(np.searchsorted(time, end, side="right"))
    tested = int(np.searchsorted(time, cuts[-1].until, side="right")) - rows if cuts else 0
    size = tested / len(cuts) if cuts else _WINDOW * len(time)
    size = min(size, rows / 2)
    count = min(max(1, windows - len(cuts)), int(0.9 * rows / size)) if windows else 0
    times = {int(time[max(round(rows - back * size), 1) - 1]) for back in range(1, count + 1)}
    return [Cut(*bounds) for bounds in pairwise(sorted({*times, end}))]


def fallbacks(models: Mapping[Any, Model[Any, Any]], exclude_seen: bool) -> dict[Any, Array]:
    """Return each model's scores for a newcomer. They were all fitted on one log."""
    found = {}
    popularity: dict[int | None, Array] = {}  # by `most_repeats`, which is all that their logs differ in
    for label, model in models.items():
        fallback = model.newcomer_scores() if model.ranks else np.zeros(0, np.float32)
        if fallback is None:
            if model.most_repeats not in popularity:
                _, half_life = choose_half_lives(model.log, exclude_seen)
                popularity[model.most_repeats] = recent_popularity(model.log, half_life).astype(np.float32)
            fallback = popularity[model.most_repeats]
        found[label] = fallback
    return found


def _components(models: Mapping[Any, Model[Any, Any]], feedback: Feedback) -> dict[Any, Components]:
    return {k: Components.chosen(m.settings.ranker, feedback) for k, m in models.items() if m.is_reranked}


def collect_examples(
    context: Context, models: Mapping[Label, Model[Any, Any]], window: EventLog, seed: int, threads: int
) -> dict[tuple[Label, Purpose], Any]:
    """Replay the window that follows the log of `context` and `models`. The context takes in its events."""
    learning = {label: model for label, model in models.items() if windows_of(model)}
    scorers = {label: Scorer(model, context.state.log) for label, model in learning.items()}
    components = _components(learning, context.state.feedback)
    collected: dict[tuple[Label, Purpose], Any] = {}
    with serial_blas():
        for label, scorer in scorers.items():
            collected[label, "new_items"] = new_item_examples(context, scorer, window, seed)
        for number, labels in enumerate(sharing(components)):
            own = context.restarted() if number else context
            together = [(scorers[label], components[label]) for label in labels]
            found = window_examples(own, together, window, seed, threads)
            if context.state.feedback.has_impressions:
                lists = [(scorer, given_components(each)) for scorer, each in together]
                given = given_examples(own, lists, window, seed, threads)
                for by_horizon, examples in zip(found, given, strict=False):
                    by_horizon["given"] = examples
            for label, by_horizon in zip(labels, found, strict=True):
                collected |= {(label, horizon): examples for horizon, examples in by_horizon.items()}
    return collected


def train_rankings(
    models: Mapping[Label, Model[Any, Any]],
    examples: Callable[[Label, Purpose], list[Any]],
    feedback: Feedback,
    seed: int,
    threads: int,
) -> dict[Label, Ranking]:
    """Train each model's ranking. What was measured joins its facts and curves.

    `examples` gives what was collected in each earlier window, in order of time. They are large, so it is
    asked for one purpose at a time.
    """

    def latest(label: Label, purpose: Purpose) -> list[Any]:
        return examples(label, purpose)[-windows:] if (windows := windows_of(models[label])) else []

    def fit(job: tuple[Label, Horizon]) -> _Trained | None:
        (label, horizon), parts = job, latest(*job)
        if horizon == "given" and sum(len(part.lengths) for part in parts) < FEWEST_LISTS:
            return None
        own = given_components(components[label]) if horizon == "given" else components[label]
        reranker, curve = train(parts, own, horizon, models[label].settings.ranker.hidden_units, seed)
        return _Trained(reranker, _facts(horizon, parts), {"ranker_loss": curve} if curve else {})

    components = _components(models, feedback)
    jobs = [(label, horizon) for label in components for horizon in get_args(Horizon)]
    rerankers: dict[Label, dict[str, Reranker]] = defaultdict(dict)
    for (label, horizon), result in zip(jobs, run_jobs(fit, jobs, threads), strict=True):
        if result:
            rerankers[label][horizon], prefix = result.reranker, f"{horizon}_" * (horizon != "later")
            models[label].facts.update({prefix + name: fact for name, fact in result.facts.items()})
            models[label].curves.update({prefix + name: curve for name, curve in result.curves.items()})
    trained = {label: Rerankers(own.names, **rerankers[label]) for label, own in components.items()}
    found = fallbacks(models, feedback.exclude_seen)
    with serial_blas():
        weights = {label: learned_weights(latest(label, "new_items")) for label in models}
    return {
        k: Ranking(found[k], trained.get(k), new_item_weights=weights[k], relates_by_content=True)
        for k in models
    }


class _Trained(NamedTuple):
    reranker: Reranker
    facts: dict[str, float]
    curves: dict[str, list[float]]


def _facts(horizon: Horizon, parts: list[Examples]) -> dict[str, float]:
    facts: dict[str, float] = {"ranker_users": sum(len(part.lengths) for part in parts)}
    if horizon != "given" and (targets := sum(int(part.targets.sum()) for part in parts)):
        facts["candidate_recall"] = sum(int(np.count_nonzero(part.gain)) for part in parts) / targets
    return facts


def in_memory(
    windows: Sequence[Mapping[tuple[Label, Purpose], Any]],
) -> Callable[[Label, Purpose], list[Any]]:
    """Return the `examples` for `train_rankings`, given what `collect_examples` found in each window."""
    return lambda label, purpose: [window[label, purpose] for window in windows if (label, purpose) in window]


def fit_ranking(
    model: Model[Any, Any], log: EventLog, feedback: Feedback, seed: int, threads: int
) -> Ranking:
    """Train the ranking of one `model` that was fitted on `log`, with copies of it fitted at earlier cuts."""
    windows, examples = windows_of(model), []
    cuts = activity_cuts(log, min(windows, 8) - 1, _WINDOW) if windows else []
    for cut in [*earlier_cuts(log, cuts, windows), *cuts]:
        past, window = cut.split(log)
        then = feedback.as_of(past)
        if model.can_learn_from(interactions := then.interactions(past)):
            earlier = model.fitted(interactions, seed, threads, then.exclude_seen)
            context = Context.of(past, then, threads)
            examples.append(collect_examples(context, {None: earlier}, window, seed, threads))
            del earlier, context  # Or two cuts would be in memory at once.
    return train_rankings({None: model}, in_memory(examples), feedback, seed, threads)[None]
