"""The backtest. At each cut, models are tested on the next window, which also trains later rerankers."""

from collections.abc import Callable, Iterator, Sequence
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
from pipeline.models.learned import Arrays
from pipeline.ranking.context import Context
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.reranker.trained import Ranking
from pipeline.ranking.reranker.training import (
    Purpose,
    collect_examples,
    earlier_cuts,
    fallbacks,
    in_memory,
    train_rankings,
    windows_of,
)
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


class AtCut:
    """The models of systems that read events alike, at a cut or, for None, on the whole log.

    They share the state, the candidates and their features.
    """

    def __init__(self, systems: Sequence[System], log: EventLog, cut: Cut | None, fit: Fit) -> None:
        self.cut, self._shipping = cut, {system.label for system in systems if system.ships}
        self.window: EventLog | None
        self.past, self.window = cut.split(log) if cut else (log, None)
        self.feedback = Feedback.given(log, systems[0].feedback).as_of(self.past)
        interactions = self.feedback.interactions(self.past)
        able = [system for system in systems if system.model().can_learn_from(interactions)]
        self.models = {system.label: fit(system, cut, interactions) for system in able}

    def context(self, threads: int, stored: Arrays | None = None) -> Context:
        return Context.of(self.past, self.feedback, threads, stored)

    def outcome(
        self, context: Context, rankings: dict[str, Ranking], holdout: Holdout | None, threads: int
    ) -> Outcome:
        """Join the models to their `rankings`, and test them if there is a `holdout`."""
        recommenders = {
            label: model_class(model.kind)().assemble(context, model, rankings[label])
            for label, model in self.models.items()
        }
        if holdout is None or self.window is None:
            return Outcome(self.cut, recommenders, {})
        rankers = {label: found.ranker for label, found in recommenders.items() if found.ranks}
        shipping = {label: ranker for label, ranker in rankers.items() if label in self._shipping}
        lists, predictions = later_lists(context, rankers, holdout, threads), {}
        varied = varied_lists(context, shipping, holdout, threads)
        for label, recommender in recommenders.items():
            recommender.threads = threads
            predictions[label] = holdout.answers_of(recommender, ranking=False).predictions
        soon = next_lists(context, rankers, holdout, self.window, threads)
        given = given_lists(context, rankers, holdout, self.window, threads)
        answers = {
            k: Answers(lists.get(k), predictions[k], soon.get(k), varied.get(k), given.get(k))
            for k in self.models
        }
        return Outcome(self.cut, recommenders, answers)

    def with_rerankers(self, earlier: Callable[[str], Ranking]) -> dict[str, Ranking]:
        """Return the models' rankings, which keep the rerankers of each label's `earlier` one."""
        found = fallbacks(self.models, self.feedback.exclude_seen)
        return {label: earlier(label)._replace(fallback=found[label]) for label in self.models}


class Schedule:
    """Says which systems have what to do at each cut. None stands for the whole log."""

    def __init__(self, systems: Sequence[System], log: EventLog, tested: Sequence[Cut]) -> None:
        self._systems = systems
        self._cuts = {s.label: [*s.cuts(log, tested), *[None] * s.ships] for s in systems}

    @property
    def cuts(self) -> list[Cut | None]:
        """All cuts, in order of time."""
        cuts = {cut for own in self._cuts.values() for cut in own}
        return [*sorted(filter(None, cuts)), *cuts & {None}]

    def fitted(self, cut: Cut | None) -> list[System]:
        return [system for system in self._systems if cut in self._cuts[system.label]]

    def learning(self, cut: Cut | None) -> list[System]:
        """Return the systems whose later rerankers learn from the cut's window."""
        return [s for s in self._systems if cut in self._cuts[s.label][:-1] and windows_of(s.model())]

    def before(self, system: System, cut: Cut | None) -> list[Cut | None]:
        """Return the cuts whose windows a system's reranker at `cut` may learn from."""
        own = self._cuts[system.label]
        return own[: own.index(cut)]


def by_feedback(systems: Sequence[System]) -> list[list[System]]:
    """Group the systems that read events alike."""
    settings = dict.fromkeys(system.feedback for system in systems)
    return [[system for system in systems if system.feedback == each] for each in settings]


def walk(
    systems: Sequence[System],
    log: EventLog,
    holdouts: dict[Cut, Holdout],
    fit: Fit,
    seed: int,
    threads: int,
) -> Iterator[Outcome]:
    """Yield the outcome at each cut of `holdouts`, and then on the whole log for the systems that ship.

    It does in one process what a run's tasks do for a cut each.
    """
    for group in by_feedback(systems):
        schedule = Schedule(group, log, list(holdouts))
        windows: list[dict[tuple[str, Purpose], Any]] = []
        examples = in_memory(windows)
        for cut in schedule.cuts:
            at = AtCut(schedule.fitted(cut), log, cut, fit)
            context, is_answering = at.context(threads), cut is None or cut in holdouts
            # Before the cut's own window joins the examples.
            rankings = train_rankings(at.models, examples, at.feedback, seed, threads) if is_answering else {}
            learning = {s.label: at.models[s.label] for s in schedule.learning(cut) if s.label in at.models}
            if learning and at.window is not None:
                windows.append(collect_examples(context, learning, at.window, seed, threads))
                context = context.restarted() if is_answering else context
            if is_answering:
                yield at.outcome(context, rankings, holdouts[cut] if cut else None, threads)
            del at, context, learning  # Or two cuts would be in memory at once.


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
