"""A model, the state and a reranker, composed into something that answers in the caller's own ids."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from pipeline.config.feedback import FeedbackSettings
from pipeline.data.events import as_time
from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.errors import InputError
from pipeline.kernels.threads import blocks, run_jobs, serial_blas, thread_count
from pipeline.models.base import Model
from pipeline.models.learned import Arrays, to_arrays
from pipeline.models.top_n import Lists, top_n
from pipeline.ranking import requests, tables
from pipeline.ranking.explanations import explain as explanations
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.live import LiveStage
from pipeline.ranking.ranker import ROWS_PER_BLOCK, Ask, Ranker, Ranking, rank
from pipeline.ranking.stage import FirstStage
from pipeline.ranking.storage import Stored, write_model
from pipeline.ranking.timelines import FOREVER
from pipeline.ranking.training import fit_ranking

Ids = Iterable[Any]
Events = EventLog | pd.DataFrame | list[dict[str, Any]] | None

_SCORES_PER_BLOCK = 1 << 19
_RATED_USERS_PER_BLOCK = 256


class Recommender:
    """Threads may ask it questions and give it events at once."""

    model_type: ClassVar[type[Model[Any, Any]]]

    log: EventLog  # the training log
    ranker: Ranker

    def __init__(self, settings: Any = None, **changes: Any) -> None:
        """`changes` are the model's settings by name, laid over `settings` or the defaults."""
        self.model = self.model_type(settings, **changes)
        self.threads: int | None = None  # for answering; `fit` sets it
        self.titles: Mapping[str, str] = {}  # for explanations

    @property
    def kind(self) -> str:
        return self.model.kind

    @property
    def settings(self) -> Any:
        return self.model.settings

    @property
    def ranks(self) -> bool:
        return self.model.ranks

    @property
    def rates(self) -> bool:
        return self.model.rates

    @property
    def facts(self) -> dict[str, float]:
        """What the fit chose or counted."""
        return self.model.facts

    @property
    def curves(self) -> dict[str, list[float]]:
        return self.model.curves

    @property
    def feedback(self) -> Feedback:
        return self._live.stage.state.feedback

    @property
    def exclude_seen(self) -> bool:
        return self.feedback.exclude_seen

    @exclude_seen.setter
    def exclude_seen(self, value: bool) -> None:
        self._live.stage.state.feedback = replace(self.feedback, exclude_seen=value)

    def prepare(self, log: EventLog, seed: int = 0, threads: int | None = None, **feedback: Any) -> Arrays:
        """The stage before fitting, such as sessions or networks. The parameters are those of `fit`."""
        interactions = Feedback.of(log, FeedbackSettings.parse(feedback)).interactions(log)
        with serial_blas():
            return self.model.prepare(self.model.capped(interactions), seed, thread_count(threads))

    def fit(
        self,
        log: EventLog,
        seed: int = 0,
        threads: int | None = None,
        *,
        exclude_seen: bool | Literal["auto"] = "auto",
        event_weights: Iterable[str] | str = (),
        target_events: Iterable[str] | str = (),
        prepared: Mapping[str, Array] | None = None,
    ) -> Self:
        """Learn from `log` alone, and forget all else.

        log: from `read_log`.
        seed: the same seed gives the same model at any thread count.
        threads: by default, the cores that the process may use.
        exclude_seen: whether lists leave out what their user has had. "auto" decides from the log.
        event_weights: such as "view=1,purchase=5,refund=-1". The other types' are learned.
        target_events: the types that lists should predict. By default, all that show interest.
        prepared: what `prepare` returned, if it was called apart.
        """
        if not isinstance(log, EventLog):
            raise InputError(f"A model is fitted on a log, not a {type(log).__name__}. Use read_log first.")
        if not len(log):
            raise InputError("The log holds no events, so there is nothing to fit.")
        if seed < 0:
            raise InputError(f"seed must be 0 or more, not {seed}.")
        given = {"exclude_seen": exclude_seen, "event_weights": event_weights, "target_events": target_events}
        feedback = Feedback.of(log, FeedbackSettings.parse(given))
        self.threads = threads
        model = self.model.fitted(feedback.interactions(log), seed, threads, feedback.exclude_seen, prepared)
        return self.compose(log, feedback, model, seed)

    def compose(self, log: EventLog, feedback: Feedback, model: Model[Any, Any], seed: int = 0) -> Self:
        """Train a reranker with this `seed` for a `model` that was fitted on `feedback.interactions(log)`."""
        threads = thread_count(self.threads)
        ranking = fit_ranking(model, log, feedback, seed, threads)
        return self.assemble(FirstStage.of(log, feedback, threads), model, ranking)

    def assemble(self, stage: FirstStage, model: Model[Any, Any], ranking: Ranking) -> Self:
        """Answer from a `stage`, a `model` and a `ranking` that were all made from one log."""
        self.log, self.model, self._live = stage.state.log, model, LiveStage(stage)
        self.ranker = Ranker(model, ranking, self.log)
        return self

    def update(self, events: Events) -> int:
        """Let `events` count for everyone from now on, and return how many were new. `save` stores none.

        They may be late or in any order, and name new users and items. An exact repeat counts once.
        """
        self._require_fitted()
        log = requests.event_log(events, self.log)
        return 0 if log is None else self._live.add(log)

    def recommend(
        self,
        users: Ids,
        n: int = 10,
        *,
        events: Events = None,
        allow: Ids | None = None,
        deny: Ids | None = None,
        explain: bool = False,
        at: Any = None,
    ) -> pd.DataFrame:
        """Each user's best items: user, item, rank, score, source and, if asked for, explanation.

        users: their ids.
        n: the most items in a list.
        events: fresh events, which inform only their own users' lists, and only in this call.
        allow, deny: the only items that lists may hold, and those that they may not.
        explain: say what drove each score.
        at: the moment of the question. By default it is the newest event's.

        With `at`, fresh events or after `update`, a list is for the next item, and otherwise for later.
        """
        columns = self.recommend_columns(
            users, n, events=events, allow=allow, deny=deny, explain=explain, at=at
        )
        return tables.frame(columns)

    def recommend_columns(
        self,
        users: Ids,
        n: int = 10,
        *,
        events: Events = None,
        allow: Ids | None = None,
        deny: Ids | None = None,
        explain: bool = False,
        at: Any = None,
    ) -> dict[str, Array]:
        """As `recommend`, with an array for each column. A DataFrame takes a third of one list's time."""
        self._require(self.ranks, "does not rank items")
        fresh, moment = requests.event_log(events, self.log), None if at is None else as_time(at)
        with self._live.reading() as stage:
            ids, n = (
                requests.distinct_ids(users, stage.state.users),
                requests.list_length(n, len(stage.state.items)),
            )
        own, filters = requests.OwnEvents(fresh), requests.Filters(allow, deny)

        def answer(block: slice) -> tables.Answered:
            with self._live.reading() as stage:
                state, rows = stage.state, block.stop - block.start
                timelines = own.timelines(state, ids[block])
                is_next = timelines.changed | bool(moment is not None or state.later_events)
                now = np.full(rows, state.now if moment is None else moment)
                ask = Ask(timelines, is_next, now, np.full(rows, FOREVER), n, filters.of(state.items))
                ((lists, known),) = rank(stage, [self.ranker], ask)
                reasons = self._explanations(stage, ask, lists, known) if explain else []
                return tables.Answered.of(lists, state.items.ids, known, reasons)

        answers = run_jobs(answer, blocks(len(ids), self._rows_per_block), self.threads)
        return tables.list_columns(("user", "item"), ids, answers, explain)

    def predict(self, pairs: pd.DataFrame, *, events: Events = None) -> pd.DataFrame:
        """Each pair's rating, in the order given: user, item, prediction, source.

        pairs: the columns user and item, and perhaps timestamp, which is otherwise the end of the log.
        events: as in `recommend`.
        """
        self._require(self.rates, "does not predict ratings")
        model, scorer = self.model, self.ranker.scorer
        if model.log.scale is None:
            raise InputError("This model was fitted on a log without ratings. Ask it to recommend instead.")
        users, items, time = requests.pair_columns(pairs, model.now)
        own, item = requests.OwnEvents(requests.event_log(events, self.log)), model.log.items.lookup(items)
        asker, distinct = pd.factorize(np.array(users, dtype=object))
        order = np.argsort(asker, kind="stable")
        sorted_askers = asker[order]
        prediction, known = np.empty(len(users)), np.zeros(len(users), dtype=bool)

        def answer(block: slice) -> None:
            with self._live.reading() as stage:
                histories = scorer.histories(own.timelines(stage.state, distinct[block].tolist()))
            at = order[slice(*np.searchsorted(sorted_askers, [block.start, block.stop]))]
            row = asker[at] - block.start
            known[at] = (histories.lengths[row] > 0) & (item[at] != UNKNOWN)
            for hook, part in ((model.predict, known[at]), (model.predict_unknown, ~known[at])):
                if part.any():
                    rows, renumbered = np.unique(row[part], return_inverse=True)
                    prediction[at[part]] = hook(
                        histories.take(rows), renumbered, item[at[part]], time[at[part]]
                    )

        run_jobs(answer, blocks(len(distinct), _RATED_USERS_PER_BLOCK), self.threads)
        return tables.predictions(users, items, prediction.clip(*model.log.scale), known)

    def similar_items(
        self, items: Ids, n: int = 10, *, allow: Ids | None = None, deny: Ids | None = None
    ) -> pd.DataFrame:
        """The items most like each of `items`: item, similar, rank, score, source.

        n, allow, deny: as in `recommend`.
        """
        self._require(self.ranks, "does not rank items")
        known_items = self.model.log.items
        ids, n = requests.distinct_ids(items, known_items), requests.list_length(n, len(known_items))
        positions = known_items.lookup(ids)
        barred = requests.Filters(allow, deny).of(known_items).barred(len(known_items))

        def answer(block: slice) -> tables.Answered:
            item = positions[block]
            known = item != UNKNOWN
            scores = np.tile(self.ranker.ranking.fallback, (len(item), 1))
            likeness = self.model.likeness(item[known])
            if likeness is not None:
                scores[known] = likeness
            scores[known, item[known]] = -np.inf
            lists = top_n(scores, n, barred=barred)
            return tables.Answered.of(lists, known_items.ids, known & (likeness is not None), [])

        size = max(16, _SCORES_PER_BLOCK // len(known_items))
        return tables.lists(
            ("item", "similar"), ids, run_jobs(answer, blocks(len(ids), size), self.threads), False
        )

    def save(self, folder: Path | str) -> None:
        """Write the model to `folder`, where `load_model` can read it."""
        self._require_fitted()
        description = {
            "kind": self.kind,
            "settings": self.settings.flat(),
            "feedback": asdict(self.feedback),
            "curves": {name: [float(value) for value in curve] for name, curve in self.curves.items()},
            "facts": {name: float(value) for name, value in self.facts.items()},
        }
        write_model(
            Path(folder), Stored(description, self.log, to_arrays(self.model.learned), self.ranking_arrays())
        )

    def ranking_arrays(self) -> Arrays:
        """What was learned besides the model."""
        arrays, stage = to_arrays(self.ranker.ranking, "ranking"), self._live.stage
        if self.model.is_reranked:
            arrays |= to_arrays(stage.networks, "networks") | to_arrays(stage.state.counted, "counted")
        return arrays

    @property
    def _rows_per_block(self) -> int:
        return ROWS_PER_BLOCK if self.model.is_reranked else max(16, _SCORES_PER_BLOCK // len(self.log.items))

    def _explanations(self, stage: FirstStage, ask: Ask, lists: Lists, known: Array) -> list[str]:
        ids, reasons = stage.state.items.ids, []

        def name(item: int) -> str:
            return f'{ids[item]} "{self.titles[ids[item]]}"' if ids[item] in self.titles else str(ids[item])

        for row, listed in enumerate(lists.item):
            items = listed[listed != UNKNOWN]
            if known[row] and len(items):
                reasons += explanations(stage, self.ranker, ask.take(np.array([row])), items, name)
            else:
                reasons += ["popular, and nothing is known of this user"] * len(items)
        return reasons

    def _require_fitted(self) -> None:
        if not hasattr(self, "log"):
            raise InputError(f"This {self.kind} model is not fitted. Call fit first.")

    def _require(self, ability: bool, lack: str) -> None:
        self._require_fitted()
        if not ability:
            raise InputError(f"{self.kind} {lack}. Choose another model.")
