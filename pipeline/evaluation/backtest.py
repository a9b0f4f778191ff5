"""The backtest. At each cut, models are tested on the next window, which also trains later rerankers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import pandas as pd

from pipeline.config.feedback import FeedbackSettings
from pipeline.config.recipes import Recipe
from pipeline.config.rules import RuleSettings
from pipeline.data.cuts import Cut
from pipeline.data.log import EventLog
from pipeline.evaluation.answering import given_lists, later_lists, next_lists, varied_lists
from pipeline.evaluation.holdout import Answers, Holdout
from pipeline.evaluation.metrics import user_metrics_by_cut
from pipeline.models.base import Model
from pipeline.models.catalogue import model_type
from pipeline.ranking.context import Context
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.reranker.trained import Ranking
from pipeline.ranking.reranker.training import Trainer, earlier_cuts, fallbacks, windows_of
from pipeline.recommender.classes import model_class
from pipeline.recommender.recommender import Recommender

Fitted = Model[Any, Any]


class System(NamedTuple):
    """A model that is yet to be fitted. In a run, `label` names its files and its MLflow run."""

    label: str
    kind: str
    recipe: Recipe
    feedback: FeedbackSettings
    ships: bool = False

    def model(self) -> Fitted:
        return model_type(self.kind)(**self.recipe)

    def cuts(self, log: EventLog, tested: Sequence[Cut]) -> list[Cut]:
        """Return the cuts at which it is fitted: the `tested`, and earlier ones that its reranker needs."""
        return [*earlier_cuts(log, tested, windows_of(self.model())), *tested]


# Gives a system's model of these interactions, which end at the cut. None stands for the whole log.
Fit = Callable[[System, Cut | None, EventLog], Fitted]


class Outcome(NamedTuple):
    """The results at one cut, by each system's label. A system that could not learn there is missing."""

    cut: Cut | None
    recommenders: dict[str, Recommender]  # At a cut, their state has taken in the window by now.
    answers: dict[str, Answers]


def has_ratings(log: EventLog, feedback: FeedbackSettings) -> bool:
    """Tell whether a model would be given any ratings."""
    return log.rating is not None and Feedback.given(log, feedback).interactions(log).rating is not None


def walk(
    systems: Sequence[System],
    log: EventLog,
    holdouts: dict[Cut, Holdout],
    fit: Fit,
    seed: int,
    threads: int,
) -> Iterator[Outcome]:
    """Yield the outcome at each cut of `holdouts`, and then on the whole log for the systems that ship.

    Systems that read events alike share the state, the candidates and their features.
    """
    shipping = {system.label for system in systems if system.ships}
    for settings in dict.fromkeys(system.feedback for system in systems):
        due: dict[str, list[Cut | None]] = {
            s.label: [*s.cuts(log, list(holdouts)), *[None] * s.ships]
            for s in systems
            if s.feedback == settings
        }
        given, trainer = Feedback.given(log, settings), Trainer(seed, threads)
        cuts = {cut for own in due.values() for cut in own}
        for cut in [*sorted(filter(None, cuts)), *cuts & {None}]:
            past, window = cut.split(log) if cut else (log, None)
            feedback = given.as_of(past)
            interactions = feedback.interactions(past)
            models = {
                system.label: fit(system, cut, interactions)
                for system in systems
                if cut in due.get(system.label, ()) and system.model().can_learn_from(interactions)
            }
            context = Context.of(past, feedback, threads)
            # The last window gives examples only to the models that ship.
            learning = {label: m for label, m in models.items() if windows_of(m) and due[label][-1] != cut}
            if cut and window is not None and cut not in holdouts:
                trainer.collect_examples(context, learning, window)
            else:
                test = partial(_tested, cut, context, models, holdouts, window, shipping)
                yield trainer.while_collecting(test, context, learning, window)
                del test
            del past, interactions, models, learning, context  # Or two cuts would be in memory at once.


def with_rerankers(
    systems: Sequence[System], log: EventLog, fit: Fit, earlier: Callable[[System], Ranking], threads: int
) -> Iterator[Outcome]:
    """Yield only the whole log's outcomes, for systems that keep the rerankers of `earlier` rankings."""
    for settings in dict.fromkeys(system.feedback for system in systems if system.ships):
        feedback = Feedback.given(log, settings).as_of(log)
        interactions = feedback.interactions(log)
        due = [s for s in systems if s.ships and s.feedback == settings]
        models = {s.label: fit(s, None, interactions) for s in due if s.model().can_learn_from(interactions)}
        found = fallbacks(models, feedback.exclude_seen)
        rankings = {s.label: earlier(s)._replace(fallback=found[s.label]) for s in due if s.label in models}
        yield Outcome(None, _assembled(Context.of(log, feedback, threads), models, rankings), {})


def _assembled(
    context: Context, models: dict[str, Fitted], rankings: dict[str, Ranking]
) -> dict[str, Recommender]:
    return {k: model_class(m.kind)().assemble(context, m, rankings[k]) for k, m in models.items()}


def _tested(
    cut: Cut | None,
    context: Context,
    models: dict[str, Fitted],
    holdouts: dict[Cut, Holdout],
    window: EventLog | None,
    shipping: set[str],
    trainer: Trainer,
    threads: int,
) -> Outcome:
    recommenders = _assembled(context, models, trainer.rankings(models, context.state.feedback))
    if cut is None or window is None:
        return Outcome(cut, recommenders, {})
    rankers = {label: found.ranker for label, found in recommenders.items() if found.ranks}
    lists, predictions = later_lists(context, rankers, holdouts[cut], threads), {}
    varied = varied_lists(context, {k: rankers[k] for k in rankers if k in shipping}, holdouts[cut], threads)
    for label, recommender in recommenders.items():
        recommender.threads = threads
        predictions[label] = holdouts[cut].answers_of(recommender, ranking=False).predictions
    soon = next_lists(context, rankers, holdouts[cut], window)
    given = given_lists(context, rankers, holdouts[cut], window)
    answers = {
        k: Answers(lists.get(k), predictions[k], soon.get(k), varied.get(k), given.get(k)) for k in models
    }
    return Outcome(cut, recommenders, answers)


def backtest(
    system: System,
    log: EventLog,
    cuts: Sequence[Cut],
    *,
    seed: int,
    threads: int,
    max_users: int | None,
    rules: RuleSettings | None = None,
) -> pd.DataFrame:
    """Return the per-user metrics of `system`, for up to `max_users` users at each of `cuts` of `log`."""
    feedback = Feedback.given(log, system.feedback)
    holdouts = {cut: Holdout.of(*cut.split(log), feedback, max_users, rules) for cut in cuts}

    def fit(system: System, cut: Cut | None, interactions: EventLog) -> Fitted:
        return system.model().fitted(interactions, seed, threads, feedback.exclude_seen)

    outcomes = walk([system._replace(ships=False)], log, holdouts, fit, seed, threads)
    answers = [found.get(system.label, Answers(None, None)) for found in map(attrgetter("answers"), outcomes)]
    return user_metrics_by_cut(list(holdouts.values()), answers)
