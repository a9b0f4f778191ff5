"""Trains rerankers on windows of the log. Each has a model fitted before it, whose score is out of sample."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pipeline.data.cuts import Cut
from pipeline.data.log import Array, EventLog
from pipeline.kernels.threads import run_jobs, serial_blas
from pipeline.models.base import Model
from pipeline.models.popularity import choose_half_lives, recent_popularity
from pipeline.ranking.activity import activity_cuts, activity_times
from pipeline.ranking.components import Components, sharing
from pipeline.ranking.context import Context
from pipeline.ranking.features.base import HORIZONS, Horizon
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


class WindowExamples(NamedTuple):
    """What one window gives a model's rankers to learn from."""

    new_items: Array
    later: Examples | None = None
    next: Examples | None = None
    given: Examples | None = None


def collect_examples(
    context: Context, models: Mapping[Label, Model[Any, Any]], window: EventLog, seed: int, threads: int
) -> dict[Label, WindowExamples]:
    """Replay the window that follows the log of `context` and `models`. The context takes in its events."""
    learning = {label: model for label, model in models.items() if windows_of(model)}
    scorers = {label: Scorer(model, context.state.log) for label, model in learning.items()}
    components, collected = _components(learning, context.state.feedback), {}
    with serial_blas():
        new = {label: new_item_examples(context, scorer, window, seed) for label, scorer in scorers.items()}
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
                collected[label] = WindowExamples(new[label], *map(by_horizon.get, (*HORIZONS, "given")))
    return collected


def train_rankings(
    models: Mapping[Label, Model[Any, Any]],
    windows: Mapping[Label, Sequence[WindowExamples]],
    feedback: Feedback,
    seed: int,
    threads: int,
) -> dict[Label, Ranking]:
    """Train each model's ranking on the latest of its `windows`, which are in order of time.

    What was measured joins each model's facts and curves.
    """
    components = _components(models, feedback)
    latest = {label: windows.get(label, ())[-windows_of(model) :] for label, model in models.items()}

    def examples(label: Label, horizon: Horizon) -> list[Examples]:
        return [found for window in latest[label] if (found := getattr(window, horizon))]

    def fit(job: tuple[Label, Horizon]) -> tuple[Reranker, list[float]]:
        label, horizon = job
        own = given_components(components[label]) if horizon == "given" else components[label]
        return train(examples(*job), own, horizon, models[label].settings.ranker.hidden_units, seed)

    jobs = [(label, horizon) for label in components for horizon in HORIZONS]
    for label in components:
        if sum(len(part.lengths) for part in examples(label, "given")) >= FEWEST_LISTS:
            jobs.append((label, "given"))
    rerankers: dict[Label, dict[str, Reranker]] = defaultdict(dict)
    for (label, horizon), (reranker, curve) in zip(jobs, run_jobs(fit, jobs, threads), strict=True):
        rerankers[label][horizon] = reranker
        _record(models[label], horizon, examples(label, horizon), curve)
    trained = {label: Rerankers(own.names, **rerankers[label]) for label, own in components.items()}
    found = fallbacks(models, feedback.exclude_seen)
    with serial_blas():
        weights = {k: learned_weights([window.new_items for window in latest[k]]) for k in models}
    return {
        k: Ranking(found[k], trained.get(k), new_item_weights=weights[k], relates_by_content=True)
        for k in models
    }


def _record(model: Model[Any, Any], horizon: Horizon, parts: list[Examples], curve: list[float]) -> None:
    prefix = f"{horizon}_" * (horizon != "later")
    model.facts[f"{prefix}ranker_users"] = sum(len(part.lengths) for part in parts)
    if horizon != "given" and (targets := sum(int(part.targets.sum()) for part in parts)):
        hits = sum(int(np.count_nonzero(part.gain)) for part in parts)
        model.facts[f"{prefix}candidate_recall"] = hits / targets
    if curve:
        model.curves[f"{prefix}ranker_loss"] = curve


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
            found = collect_examples(Context.of(past, then, threads), {None: earlier}, window, seed, threads)
            examples.append(found[None])
    return train_rankings({None: model}, {None: examples}, feedback, seed, threads)[None]
