"""A model, the state and a reranker, composed into something that answers in the caller's own ids."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from pipeline.config.edits import Edit
from pipeline.config.feedback import FeedbackSettings
from pipeline.config.plugins import ranking_plugins
from pipeline.config.rules import RuleSettings
from pipeline.config.scenarios import Scenario, as_scenarios, as_tables, named
from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.changes import Change, as_catalogue, as_changes
from pipeline.data.log import UNKNOWN, Array, EventLog, Vocabulary
from pipeline.data.user_updates import as_user_updates
from pipeline.data.visitors import Visitors
from pipeline.errors import InputError
from pipeline.kernels.threads import serial_blas, thread_count
from pipeline.models.base import Model
from pipeline.models.learned import Arrays, to_arrays
from pipeline.ranking.components import require_known_names
from pipeline.ranking.context import Context
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.fingerprints import fingerprints
from pipeline.ranking.known_items import ITEM_STATISTICS
from pipeline.ranking.live import LiveContext
from pipeline.ranking.newcomers import Newcomers
from pipeline.ranking.ranker import Ranker
from pipeline.ranking.related.audience import audiences_for
from pipeline.ranking.related.together import Together
from pipeline.ranking.reranker.trained import Ranking
from pipeline.ranking.reranker.training import fit_ranking
from pipeline.ranking.rules import CatalogueRules
from pipeline.recommender import tables
from pipeline.recommender.given_lists import given_lists
from pipeline.recommender.inputs import distinct_ids, event_log, standing_rules
from pipeline.recommender.inspection import Inspector
from pipeline.recommender.lists import CheckedRequest, user_lists
from pipeline.recommender.pages import page_lists
from pipeline.recommender.ratings import predicted_ratings
from pipeline.recommender.removal import parts_for
from pipeline.recommender.replacement import replacement
from pipeline.recommender.requests import AudienceRequest, ListRequest, PageRequest, SimilarRequest
from pipeline.recommender.scenarios import check_scenarios, lists_within, similar_within
from pipeline.recommender.similar import alike_items, together_items
from pipeline.recommender.storage import Stored, write_model
from pipeline.recommender.targeting import Targeting
from pipeline.recommender.visiting import Visiting

Ids = Iterable[Any]
Events = EventLog | pd.DataFrame | list[dict[str, Any]] | None


class Recommender:
    """A fitted model that answers requests. Threads may send it requests and events at once."""

    model_type: ClassVar[type[Model[Any, Any]]]

    log: EventLog  # the training log
    ranker: Ranker

    def __init__(self, settings: Any = None, **changes: Any) -> None:
        """`changes` are the model's settings by name, laid over `settings` or the defaults."""
        self.model = self.model_type(settings, **changes)
        self.threads: int | None = None  # for answering; `fit` sets it
        # Requests use these rules until those for a changed catalogue have been evaluated and replace them.
        self._rules = CatalogueRules(RuleSettings(), EMPTY)
        self._scenarios: dict[str, Scenario] = {}
        self.visitors = Visitors()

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
    def live(self) -> LiveContext:
        """What takes the events after the fit, and holds them."""
        return self._live

    @property
    def feedback(self) -> Feedback:
        return self._live.context.state.feedback

    @property
    def exclude_seen(self) -> bool:
        return self.feedback.exclude_seen

    @exclude_seen.setter
    def exclude_seen(self, value: bool) -> None:
        self._live.context.state.feedback = replace(self.feedback, exclude_seen=value)

    @property
    def catalogue(self) -> Catalogue:
        """The log's, with all that `update_items` has changed."""
        return self._live.context.state.catalogue

    @property
    def items(self) -> Vocabulary:
        """Those of the log, of the catalogue and of later events."""
        return self._live.context.state.items

    @property
    def rules(self) -> RuleSettings:
        """The standing rules, which every list follows and `save` stores. Setting them needs no new fit.

        Assign a dictionary with any of deny, where, max_per, variety and new_items.
        """
        return self._rules.settings

    @rules.setter
    def rules(self, rules: RuleSettings | Mapping[str, Any]) -> None:
        if not hasattr(self, "log"):
            self._rules = CatalogueRules(standing_rules(rules, None), EMPTY)
            return
        with self._changing_rules:
            changed = CatalogueRules(standing_rules(rules, self.items), self.catalogue, self.edits)
            changed.evaluate()
            self._rules = changed

    @property
    def edits(self) -> Sequence[Edit]:
        """The editors' blocks, pins and boosts that hold now, the oldest first. `save` stores none."""
        return self._rules.edits

    @edits.setter
    def edits(self, edits: Sequence[Edit]) -> None:
        with self._changing_rules:
            changed = CatalogueRules(self.rules, self.catalogue, edits)
            try:
                changed.evaluate()  # So that no request has to.
            finally:
                self._rules = changed

    @property
    def scenarios(self) -> Mapping[str, Scenario]:
        """The named widgets that requests may ask for, which `save` stores. Setting them needs no new fit.

        Assign a dictionary of dictionaries, each with the keys of a `[scenarios.NAME]` table.
        """
        return self._scenarios

    @scenarios.setter
    def scenarios(self, scenarios: Mapping[str, Any]) -> None:
        parsed = as_scenarios(scenarios)
        # Those that come parsed have been accepted before, and cells that came since must not refuse them.
        if hasattr(self, "log") and not all(isinstance(each, Scenario) for each in scenarios.values()):
            rules = CatalogueRules(self.rules, self.catalogue)
            check_scenarios(parsed, rules)
            if rules.passed_over:
                raise InputError(" ".join(rules.passed_over.values()))
        self._scenarios = parsed

    @property
    def passed_over(self) -> list[str]:
        """Why lists lack a boost or a pin, where cells have come that it does not fit."""
        return list(self._rules.passed_over.copy().values())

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
        if self.model.is_reranked:
            require_known_names(self.settings.ranker)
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
        return self.assemble(Context.of(log, feedback, threads), model, ranking)

    def assemble(self, context: Context, model: Model[Any, Any], ranking: Ranking) -> Self:
        """Answer from a `context`, a `model` and a `ranking` that were all made from one log."""
        self.log, self.model, self._live = context.state.log, model, LiveContext(context)
        self.ranker, self._targeting = Ranker(model, ranking, context), Targeting(self._live)
        self.newcomers = Newcomers(self.ranker.scorer)
        for kind in set(self.ranker.components.kinds) & set(ranking_plugins()):
            context.get(kind)  # Now, or its `fit` might see items that were posted later.
        self._together = cache(partial(Together, self.log, self.feedback))
        self._rules, self._changing_rules = CatalogueRules(self.rules, self.catalogue), threading.Lock()
        return self

    def restarted_context(self) -> Context:
        """A context of its own for a replay, which shares what was counted at the fit."""
        return self._live.context.restarted()

    def without_users(self, users: Ids) -> Self:
        """A copy without these users' events, or what was learned of each.

        It has nothing from `update` or `update_users`. What they taught it of items stays,
        until it is fitted again.
        """
        self._require_fitted()
        log, ids = self.log, distinct_ids(users)
        if log.earlier and len(log.earlier.of_users(ids)):
            log = replace(log, earlier=log.earlier.without(ids))
        gone = np.isin(log.user, log.users.lookup(ids))
        other, ranking = copy(self), self.ranker.ranking
        if gone.any() or log is not self.log:
            other.assemble(*parts_for(log.take(~gone), self._live.context, self.model, ranking, self.threads))
        else:
            other.assemble(self.restarted_context(), self.model, ranking)
        other.visitors = Visitors()
        other._live.add_items(self.catalogue, self.catalogue)
        other._rules = CatalogueRules(self.rules, other.catalogue, self.edits)
        return other

    def update(self, events: Events) -> int:
        """Let `events` count for everyone from now on, and return how many were new. `save` stores none.

        They may be late or in any order, and name new users and items. An exact repeat counts once.
        """
        self._require_fitted()
        log = event_log(events, self.log)
        return 0 if log is None else self._live.add(log)

    def update_items(self, items: pd.DataFrame | list[dict[str, Any]]) -> None:
        """Add or change rows of the catalogue from now on. `save` stores none of it.

        items: each has `item`, and the columns to change, such as `available`.
        """
        self._require_fitted()
        self.change_items(as_changes(items, self.items, self.catalogue))

    def update_users(self, users: pd.DataFrame | list[dict[str, Any]]) -> None:
        """Give users attributes, and join anonymous ids to them, from now on. `save` stores none of it.

        users: each has `user`, and perhaps `anonymous` and any attributes.
        """
        self.visitors.update(as_user_updates(users))

    def change_items(self, changes: Sequence[Change]) -> None:
        """Do what `update_items` does, for changes that were checked already."""
        if not changes:
            return
        with self._changing_rules:
            table = as_catalogue(changes, self.catalogue)
            self._live.add_items(table)
            if self.catalogue.name_of("title") in table.columns:
                self.ranker.scorer.forget_names()
            changed = CatalogueRules(self.rules, self.catalogue, self.edits)
            try:
                changed.evaluate()
                with self._live.reading() as context:  # So that no request has to.
                    changed.standing(context.state.items)
            finally:
                # Even if a rule fails, lists must not go on with the old stock.
                self._rules = changed

    def replace_catalogue(
        self,
        catalogue: Catalogue,
        rules: RuleSettings | None = None,
        scenarios: dict[str, Scenario] | None = None,
    ) -> None:
        """Answer under another catalogue from now on. If new rules do not fit it, nothing changes."""
        with self._changing_rules:
            whole, changes = replacement(self.catalogue, catalogue)
            changed = CatalogueRules(self.rules if rules is None else rules, whole, self.edits)
            if rules is not None:
                changed.evaluate()
            check_scenarios(scenarios or {}, changed)
            if whole is not self.catalogue:
                self._live.add_items(changes, whole)
                self.ranker.scorer.forget_names()
            self._rules = changed
            self._scenarios = self._scenarios if scenarios is None else scenarios

    def without_events(self, items: Array) -> Array:
        """Return those of these known items that have no event in the log and no interaction since."""
        with self._live.reading() as context:
            state = context.state
            codes = state.items.lookup(items)
            is_unused = codes >= len(self.log.items)
            if state.live_events:
                is_unused &= state.interactions.last[codes] == UNKNOWN
        return np.asarray(items[is_unused])

    def barred(self, items: Ids) -> list[str]:
        """Return those of these items that the standing rules keep out of a guest's lists now."""
        rules, ids = self._rules, distinct_ids(items, self.items)
        passes = rules.encoded(rules.evaluate(), Vocabulary(ids), is_states=False).passes
        return [] if passes is None else [item for item, ok in zip(ids, passes, strict=True) if not ok]

    def recommend(self, users: Ids = (), n: int | None = None, **options: Any) -> pd.DataFrame:
        """Return each user's best items: user, item, rank, score, source and, if asked for, explanation."""
        return tables.frame(self.answer_lists(ListRequest.of(users=users, n=n, **options)))

    def answer_lists(self, request: ListRequest) -> dict[str, Array]:
        """Return what `recommend` does as arrays, since a DataFrame takes a third of one list's time."""
        self._require(self.ranks, "does not rank items")
        request, rules = lists_within(request, self._scenarios, self._rules)
        visiting = self._visiting()

        def answer(own: ListRequest) -> dict[str, Array]:
            if own.items is None:
                return user_lists(own, self._live, self.ranker, rules, self.threads, self._together, visiting)
            checked = CheckedRequest(own, rules, self.log, visiting)
            return given_lists(checked, self._live, self.ranker, self.threads)

        return visiting.lists(rules, request, answer)

    def page(self, user: Any, scenarios: Iterable[str], **options: Any) -> pd.DataFrame:
        """Return one visitor's lists, with no item twice: scenario, and the columns of `recommend`."""
        lists = self.answer_page(PageRequest.of(user=user, scenarios=scenarios, **options))
        return tables.stacked(lists, "scenario")

    def answer_page(self, request: PageRequest) -> dict[str, dict[str, Array]]:
        """Return the columns of each scenario's list."""
        self._require(self.ranks, "does not rank items")
        scenarios, rules, visiting = self._scenarios, self._rules, self._visiting()
        checked = [
            CheckedRequest(*lists_within(request.list_request(name), scenarios, rules), self.log, visiting)
            for name in request.scenarios
        ]
        return dict(
            zip(request.scenarios, page_lists(checked, self._live, self.ranker, self._together), strict=True)
        )

    def similar_items(self, items: Ids = (), n: int | None = None, **options: Any) -> pd.DataFrame:
        """Return the items that go with each of `items`: item, similar, rank, score, source."""
        return self.answer_similar(SimilarRequest.of(items=items, n=n, **options))

    def answer_similar(self, request: SimilarRequest) -> pd.DataFrame:
        self._require(self.ranks, "does not rank items")
        if request.scenario is not None:
            return similar_within(request, named(self._scenarios, request.scenario), self.answer_lists)
        rules = self._visiting().rules(self._rules, request)
        if request.basket or request.kind == "together":
            return together_items(request, self._live, self._together(), rules)
        return alike_items(request, self._live, self.ranker, rules, self.threads)

    def audience(self, items: Ids, n: int = 100, **options: Any) -> pd.DataFrame:
        """Return the users who are likeliest to interact with each of `items` soon: item, user, rank, score.

        A score estimates that chance, so it compares across users.
        """
        return self.answer_audience(AudienceRequest.of(items=items, n=n, **options))

    def answer_audience(self, request: AudienceRequest) -> pd.DataFrame:
        self._require(self.ranks, "does not rank items")
        items = distinct_ids(request.items, self.items)
        return self._targeting.audience(items, request.n, request.repeats, self.visitors)

    ListRequest.document(recommend)
    PageRequest.document(page)
    SimilarRequest.document(similar_items)
    AudienceRequest.document(audience)

    def predict(self, pairs: pd.DataFrame, *, events: Events = None) -> pd.DataFrame:
        """Return each pair's rating, in the order given: user, item, prediction, source.

        pairs: the columns user and item, and perhaps timestamp, which is otherwise the end of the log.
        events: as in `recommend`.
        """
        self._require(self.rates, "does not predict ratings")
        return predicted_ratings(pairs, events, self._live, self.ranker.scorer, self.threads, self.visitors)

    def save(self, folder: Path | str) -> None:
        """Write the model to `folder`, where `load_model` can read it."""
        self._require_fitted()
        description = {
            "kind": self.kind,
            "settings": self.settings.flat(),
            "feedback": asdict(self.feedback),
            "rules": self.rules.model_dump(mode="json"),
            "scenarios": as_tables(self.scenarios),
            "curves": {name: [float(value) for value in curve] for name, curve in self.curves.items()},
            "facts": {name: float(value) for name, value in self.facts.items()},
        }
        write_model(
            Path(folder), Stored(description, self.log, to_arrays(self.model.learned), self.ranking_arrays())
        )

    def ranking_arrays(self) -> Arrays:
        """Return what was learned besides the model."""
        arrays, kinds = to_arrays(self.ranker.ranking), self.ranker.components.kinds
        if self.model.is_reranked:
            arrays["list_shares"] = self.ranker.list_shares(self._live.context)
            arrays |= self._live.context.to_arrays([*kinds, *(ITEM_STATISTICS if self.log.catalogue else ())])
        if self.ranks:
            arrays |= to_arrays(self.ranker.index.graphs(self._live.context, self.threads), "graphs")
            arrays |= self._live.context.learned_arrays([audiences_for(self.feedback)])
        return arrays | fingerprints(self._live.context, self.ranker)

    def inspector(self) -> Inspector:
        """Return a view of users' histories, items' counts, and the causes behind a list."""
        self._require_fitted()
        return Inspector(
            self._live, self.ranker, self._rules, self._scenarios, self._together, self._visiting()
        )

    def _visiting(self) -> Visiting:
        return Visiting(self.visitors, self.newcomers, self._live.context.state.users)

    def _require_fitted(self) -> None:
        if not hasattr(self, "log"):
            raise InputError(f"This {self.kind} model is not fitted. Call fit first.")

    def _require(self, ability: bool, lack: str) -> None:
        self._require_fitted()
        if not ability:
            raise InputError(f"{self.kind} {lack}. Choose another model.")
