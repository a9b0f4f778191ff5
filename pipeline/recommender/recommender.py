"""A model, the state and a reranker, composed into something that answers in the caller's own ids."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, Unpack

import numpy as np
import pandas as pd

from pipeline.config.feedback import FeedbackSettings
from pipeline.config.rules import Repeats, RuleSettings
from pipeline.data.catalogue import Catalogue
from pipeline.data.changes import Change, as_catalogue, as_changes
from pipeline.data.events import as_time
from pipeline.data.log import GUEST, UNKNOWN, Array, EventLog, Vocabulary
from pipeline.errors import InputError
from pipeline.kernels.threads import blocks, run_jobs, serial_blas, thread_count
from pipeline.models.base import Model
from pipeline.models.learned import Arrays, to_arrays
from pipeline.ranking import tables
from pipeline.ranking.alike import alike_lists
from pipeline.ranking.explanations import explanations
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.live import LiveStage
from pipeline.ranking.ranker import ROWS_PER_BLOCK, Ask, Ranker, Ranking, rank
from pipeline.ranking.removal import parts_for
from pipeline.ranking.rules import Rulebook
from pipeline.ranking.stage import FirstStage
from pipeline.ranking.storage import Stored, write_model
from pipeline.ranking.targeting import Targeting
from pipeline.ranking.timelines import FOREVER
from pipeline.ranking.together import Together, together_lists
from pipeline.ranking.training import fit_ranking
from pipeline.recommender import requests
from pipeline.recommender.requests import ListOptions, OwnRules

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
        self._rulebook = Rulebook()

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

    @property
    def catalogue(self) -> Catalogue:
        """The log's, with all that `update_items` has changed."""
        return self._live.stage.state.catalogue

    @property
    def items(self) -> Vocabulary:
        """Those of the log, of the catalogue and of later events."""
        return self._live.stage.state.items

    @property
    def rules(self) -> RuleSettings:
        """The standing rules, which every list follows and `save` stores. Setting them needs no new fit.

        Assign a dictionary with any of deny, where, max_per, variety and new_items.
        """
        return self._rulebook.settings

    @rules.setter
    def rules(self, rules: RuleSettings | Mapping[str, Any]) -> None:
        is_fitted = hasattr(self, "log")
        rulebook = Rulebook(requests.standing_rules(rules, self.items if is_fitted else None))
        if is_fitted:
            with self._live.reading() as stage:
                rulebook.standing(stage.state.items, stage.state.catalogue)
        self._rulebook = rulebook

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
        self.ranker, self._targeting = Ranker(model, ranking, self.log), Targeting(self._live)
        self._together = cache(partial(Together, self.log, self.feedback))
        return self

    def restarted_stage(self) -> FirstStage:
        """A stage of its own for a replay, which shares what was counted at the fit."""
        return self._live.stage.restarted()

    def without_users(self, users: Ids) -> Self:
        """A copy without these users' events, or what was learned of each. It has none of `update`.

        What they taught it of items stays, until it is fitted again.
        """
        self._require_fitted()
        gone = np.isin(self.log.user, self.log.users.lookup(requests.distinct_ids(users)))
        other, ranking = copy(self), self.ranker.ranking
        if gone.any():
            other.assemble(*parts_for(self.log.take(~gone), self.feedback, self.model, ranking, self.threads))
        else:
            other.assemble(self.restarted_stage(), self.model, ranking)
        other._live.add_items(self.catalogue)
        other._rulebook = Rulebook(self.rules)
        return other

    def update(self, events: Events) -> int:
        """Let `events` count for everyone from now on, and return how many were new. `save` stores none.

        They may be late or in any order, and name new users and items. An exact repeat counts once.
        """
        self._require_fitted()
        log = requests.event_log(events, self.log)
        return 0 if log is None else self._live.add(log)

    def update_items(self, items: pd.DataFrame | list[dict[str, Any]]) -> None:
        """Add or change rows of the catalogue from now on. `save` stores none of it.

        items: each has `item`, and the columns to change, such as `available`.
        """
        self._require_fitted()
        self.change_items(as_changes(items, self.items, list(self.catalogue.columns)))

    def change_items(self, changes: Sequence[Change]) -> None:
        """The same for changes that were checked already."""
        if changes:
            table = as_catalogue(changes, self.catalogue)
            self._live.add_items(table)
            if self.catalogue.name_of("title") in table.columns:
                self.ranker.scorer.forget_names()
            with self._live.reading() as stage:  # So that no request waits for it.
                self._rulebook.standing(stage.state.items, stage.state.catalogue)

    def recommend(self, users: Ids = (), n: int = 10, **options: Unpack[ListOptions]) -> pd.DataFrame:
        """Each user's best items: user, item, rank, score, source and, if asked for, explanation.

        users: their ids.
        n: the most items in a list.
        events: fresh events, which inform only their own users' lists, and only in this call.
        basket: items that are being had at this moment, and so are not listed. Without `users` it is a
            guest's, whose `user` is empty.
        allow, deny: the only items that lists may hold, and those that they may not.
        where: a SQL condition on the catalogue's columns.
        max_per: such as {"category": 2}, the most items that may share a value in a column.
        variety: from 0 to 1, in place of the standing rules'. The other `rules` hold beside these.
        repeats: "none", "mixed" or "only" of what the user has had. By default, as `exclude_seen` says.
        explain: say what drove each score.
        at: the moment of the question. By default it is the newest event's.

        With `at`, fresh events or after `update`, a list is for the next item, and otherwise for later.
        """
        return tables.frame(self.recommend_columns(users, n, **options))

    def recommend_columns(self, users: Ids, n: int = 10, **options: Unpack[ListOptions]) -> dict[str, Array]:
        """As `recommend`, with an array for each column. A DataFrame takes a third of one list's time."""
        self._require(self.ranks, "does not rank items")
        requests.check(options, ListOptions)
        at, explain, repeats = options.get("at"), options.get("explain", False), options.get("repeats")
        fresh = requests.event_log(options.get("events"), self.log)
        moment = None if at is None else as_time(at)
        with self._live.reading() as stage:
            ids, n = (
                requests.distinct_ids(users, stage.state.users),
                requests.list_length(n, len(stage.state.items)),
            )
            basket = requests.basket_of(options.get("basket"))
            ids = ids or [GUEST] * bool(basket)
        if basket:
            denied = options.get("deny")
            options["deny"] = [*basket, *requests.distinct_ids(() if denied is None else denied)]
        own, rules = requests.OwnEvents(fresh), requests.RequestRules(self._rulebook, options)

        def answer(block: slice) -> tables.Answered:
            with self._live.reading() as stage:
                state, rows = stage.state, block.stop - block.start
                timelines = own.timelines(state, ids[block])
                now = np.full(rows, state.now if moment is None else moment)
                if basket:
                    timelines = requests.with_basket(timelines, state.items.lookup(basket), int(now[0]))
                is_next = timelines.changed | bool(moment is not None or state.later_events)
                ask = Ask(timelines, is_next, now, np.full(rows, FOREVER), n, rules.of(state), repeats)
                ((lists, known),) = rank(stage, [self.ranker], ask)
                reasons = explanations(stage, self.ranker, ask, lists, known) if explain else []
                return tables.Answered.of(lists, state.items.ids, known, reasons)

        answers = run_jobs(answer, blocks(len(ids), self._rows_per_block), self.threads)
        return tables.list_columns(("user", "item"), [""] if ids == [GUEST] else ids, answers, explain)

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
        self,
        items: Ids = (),
        n: int = 10,
        *,
        kind: Literal["alike", "together"] | None = None,
        basket: Ids | None = None,
        **options: Unpack[OwnRules],
    ) -> pd.DataFrame:
        """The items that go with each of `items`: item, similar, rank, score, source.

        kind: "alike" (the default) could take an item's place, and "together" goes into one basket with it.
        basket: in place of `items`, several that get one list of the kind "together".
        n, allow, deny, where, max_per: as in `recommend`.
        """
        self._require(self.ranks, "does not rank items")
        requests.check(options, OwnRules)
        if (baskets := requests.together_questions(items, kind, basket, self.items)) is not None:
            together, own = self._together(), requests.RequestRules(self._rulebook, options)
            with self._live.reading() as stage:
                n = requests.list_length(n, len(stage.state.items))
                rules, catalogue = own.of(stage.state), stage.state.catalogue
            return together_lists(together, baskets, n, rules, catalogue)
        ids, n = requests.distinct_ids(items, self.items), requests.list_length(n, len(self.items))
        own = requests.RequestRules(self._rulebook, options)

        def answer(block: slice) -> tables.Answered:
            with self._live.reading() as stage:
                state = stage.state
                lists, known = alike_lists(
                    stage, self.ranker, state.items.lookup(ids[block]), n, own.of(state)
                )
                return tables.Answered.of(lists, state.items.ids, known, [])

        size = max(16, _SCORES_PER_BLOCK // len(self.items))
        return tables.lists(
            ("item", "similar"), ids, run_jobs(answer, blocks(len(ids), size), self.threads), False
        )

    def audience(self, items: Ids, n: int = 100, *, repeats: Repeats | None = None) -> pd.DataFrame:
        """The users who are likeliest to have each of `items` soon: item, user, rank, score.

        n: the most users for an item. Guests are never among them.
        repeats: "none", "mixed" or "only" of those who have had it. By default, as `exclude_seen` says.

        A score estimates that chance, so it compares across users.
        """
        self._require(self.ranks, "does not rank items")
        requests.check({"repeats": repeats}, ListOptions)
        ids = requests.distinct_ids(items, self.items)
        return self._targeting.audience(ids, requests.list_length(n, FOREVER), repeats)

    def save(self, folder: Path | str) -> None:
        """Write the model to `folder`, where `load_model` can read it."""
        self._require_fitted()
        description = {
            "kind": self.kind,
            "settings": self.settings.flat(),
            "feedback": asdict(self.feedback),
            "rules": self.rules.model_dump(mode="json"),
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
            stage.count()
            arrays |= to_arrays(stage.networks, "networks") | to_arrays(stage.state.counted, "counted")
            arrays |= to_arrays(stage.fitted_words, "words")
        return arrays

    @property
    def _rows_per_block(self) -> int:
        return ROWS_PER_BLOCK if self.model.is_reranked else max(16, _SCORES_PER_BLOCK // len(self.log.items))

    def _require_fitted(self) -> None:
        if not hasattr(self, "log"):
            raise InputError(f"This {self.kind} model is not fitted. Call fit first.")

    def _require(self, ability: bool, lack: str) -> None:
        self._require_fitted()
        if not ability:
            raise InputError(f"{self.kind} {lack}. Choose another model.")
