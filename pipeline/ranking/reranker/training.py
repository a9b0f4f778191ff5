"""Trains rerankers on windows of the log. Each has a model fitted before it, whose score is out of sample."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import pairwise
from typing import Any, TypeVar, cast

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
from pipeline.ranking.reranker.new_item_weights import learned_weights, new_item_examples
from pipeline.ranking.reranker.samples import Examples
from pipeline.ranking.reranker.trained import Ranking, Rerankers
from pipeline.ranking.scorer import Scorer

Result = TypeVar("Result")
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


class Trainer:
    """Gathers examples a window at a time, for any number of models under their labels."""

    def __init__(self, seed: int, threads: int) -> None:
        self._seed, self._threads = seed, threads
        self._examples: dict[tuple[Hashable, Horizon], list[Examples]] = defaultdict(list)
        self._new_item_examples: dict[Hashable, list[Array]] = {}

    def collect_examples(
        self,
        context: Context,
        models: Mapping[Any, Model[Any, Any]],
        window: EventLog,
        threads: int | None = None,
    ) -> None:
        """Replay the window that follows the log of `context` and `models`.

        The context takes in its events.
        """
        learning = {label: model for label, model in models.items() if windows_of(model)}
        components, threads = _components(learning, context.state.feedback), threads or self._threads
        for label, model in learning.items():
            with serial_blas():
                new = new_item_examples(context, Scorer(model, context.state.log), window, self._seed)
            self._new_item_examples[label] = [*self._new_item_examples.get(label, ()), new][
                -windows_of(model) :
            ]
        for number, labels in enumerate(sharing(components)):
            together = [(Scorer(learning[label], context.state.log), components[label]) for label in labels]
            with serial_blas():
                own = context.restarted() if number else context
                found = window_examples(own, together, window, self._seed, threads)
                if context.state.feedback.has_impressions:
                    lists = [(scorer, given_components(each)) for scorer, each in together]
                    for by_horizon, given in zip(
                        found, given_examples(own, lists, window, self._seed), strict=False
                    ):
                        by_horizon["given"] = given
            for label, by_horizon in zip(labels, found, strict=True):
                for horizon, examples in by_horizon.items():
                    kept = self._examples[label, horizon]
                    kept[:] = [*kept, examples][-windows_of(learning[label]) :]

    def rankings(self, models: Mapping[Any, Model[Any, Any]], feedback: Feedback) -> dict[Any, Ranking]:
        """Train on the windows so far. What was measured joins each model's facts and curves."""
        components = _components(models, feedback)
        jobs = [(label, horizon) for label in components for horizon in HORIZONS]
        for label in components:
            if sum(len(part.lengths) for part in self._examples[label, "given"]) >= FEWEST_LISTS:
                jobs.append((label, "given"))

        def fit(job: tuple[Hashable, Horizon]) -> Any:
            (label, horizon), parts = job, self._examples[job]
            own = given_components(components[label]) if horizon == "given" else components[label]
            reranker, curve = train(
                parts, own, horizon, models[label].settings.ranker.hidden_units, self._seed
            )
            return reranker, curve, parts

        rerankers: dict[Any, dict[str, Any]] = defaultdict(dict)
        for (label, horizon), (reranker, curve, parts) in zip(
            jobs, run_jobs(fit, jobs, self._threads), strict=True
        ):
            rerankers[label][horizon], model = reranker, models[label]
            prefix = f"{horizon}_" * (horizon != "later")
            model.facts[f"{prefix}ranker_users"] = sum(len(part.lengths) for part in parts)
            if horizon != "given" and (targets := sum(int(part.targets.sum()) for part in parts)):
                hits = sum(int(np.count_nonzero(part.gain)) for part in parts)
                model.facts[f"{prefix}candidate_recall"] = hits / targets
            if curve:
                model.curves[f"{prefix}ranker_loss"] = curve
        trained = {label: Rerankers(own.names, **rerankers[label]) for label, own in components.items()}
        found = fallbacks(models, feedback.exclude_seen)
        with serial_blas():
            weights = {label: learned_weights(self._new_item_examples.get(label, ())) for label in models}
        return {
            k: Ranking(found[k], trained.get(k), new_item_weights=weights[k], relates_by_content=True)
            for k in models
        }

    def while_collecting(
        self,
        work: Callable[["Trainer", int], Result],
        context: Context,
        models: Mapping[Any, Model[Any, Any]],
        window: EventLog | None,
    ) -> Result:
        """Collect a window's examples beside some `work`, which gets a trainer without them and the
        other threads.
        """
        if window is None or not models:
            return work(self, self._threads)
        together = min(2, self._threads, context.most_replays)
        before = Trainer(self._seed, -(-self._threads // together))
        before._examples.update({key: [*windows] for key, windows in self._examples.items()})
        before._new_item_examples.update(self._new_item_examples)
        context.fit(
            kind for own in _components(models, context.state.feedback).values() for kind in own.kinds
        )
        jobs: list[Callable[[], Any]] = [
            lambda: self.collect_examples(context.restarted(), models, window, self._threads // together),
            lambda: work(before, before._threads),
        ]
        return cast(Result, run_jobs(lambda job: job(), jobs, together)[1])


def fit_ranking(
    model: Model[Any, Any], log: EventLog, feedback: Feedback, seed: int, threads: int
) -> Ranking:
    """Train the ranking of one `model` that was fitted on `log`, with copies of it fitted at earlier cuts."""
    trainer, windows = Trainer(seed, threads), windows_of(model)
    cuts = activity_cuts(log, min(windows, 8) - 1, _WINDOW) if windows else []
    for cut in [*earlier_cuts(log, cuts, windows), *cuts]:
        past, window = cut.split(log)
        then = feedback.as_of(past)
        if model.can_learn_from(interactions := then.interactions(past)):
            earlier = model.fitted(interactions, seed, threads, then.exclude_seen)
            trainer.collect_examples(Context.of(past, then, threads), {None: earlier}, window)
    return trainer.rankings({None: model}, feedback)[None]
