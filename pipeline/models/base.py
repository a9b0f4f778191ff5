"""What every model shares. A subclass only fits and scores: see the hooks at the end of `Recommender`."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import pandas as pd

from pipeline.config.section import Section
from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.errors import FitError, InputError
from pipeline.models import fallback, questions
from pipeline.models.histories import Histories
from pipeline.models.storage import write_model
from pipeline.models.tables import Tables
from pipeline.models.threads import blocks, run_jobs, serial_blas, thread_count
from pipeline.models.top_n import Lists, top_n
from pipeline.models.windows import present

Settings = TypeVar("Settings", bound=Section)
Arrays = dict[str, Array]
Ids = Iterable[Any]
Events = EventLog | pd.DataFrame | None

_SCORES_PER_BLOCK = 1 << 19
_RATED_USERS_PER_BLOCK = 256


class Recommender(Generic[Settings]):
    """Fitting, filtering, fallback, top-N, clipping and storage.

    All that a model learns lives in `arrays`, which `save` stores. Whatever is derived from them belongs
    in a `cached_property`, which a new `fit` clears. Answering changes nothing else, so threads may
    answer at once.
    """

    kind: ClassVar[str]
    settings_type: type[Settings]
    ranks: ClassVar[bool] = True
    rates: ClassVar[bool] = False
    needs_ratings: ClassVar[bool] = False
    # When a new setting affects answering, list here the value that keeps older stored models as they were.
    settings_when_absent: ClassVar[Mapping[str, Any]] = {}

    log: EventLog
    arrays: Arrays

    def __init__(self, settings: Settings | None = None, **changes: Any) -> None:
        self.settings: Settings = (settings or self.settings_type()).changed(changes)
        self.exclude_seen = True
        self.threads: int | None = None  # for answering; `fit` sets it
        self.titles: Mapping[str, str] = {}  # for explanations; set it before asking for one
        self.curves: dict[str, list[float]] = {}
        self.facts: dict[str, float] = {}

    def prepare(self, log: EventLog, seed: int = 0, threads: int | None = None) -> Arrays:
        """The stage before fitting, such as sessions or networks. `fit` takes its result as `prepared`."""
        self._require_fit_for(log, seed)
        with serial_blas():
            return self._prepare(log, seed, thread_count(threads))

    def fit(
        self,
        log: EventLog,
        seed: int = 0,
        threads: int | None = None,
        *,
        exclude_seen: bool = True,
        prepared: Mapping[str, Array] | None = None,
    ) -> Self:
        """Learn from `log` alone. The same seed gives the same model at any thread count."""
        self._require_fit_for(log, seed)
        self._begin(log, exclude_seen, threads)
        with serial_blas():
            if self.rates and log.rating is not None:
                self.arrays |= fallback.fit_biases(log)
            stage = self.prepare(log, seed, threads) if prepared is None else dict(prepared)
            self.arrays |= self._fit(log, stage, seed, thread_count(threads))
            if self.ranks:
                self.arrays |= self._fit_ranking(log, seed, thread_count(threads))
        for name, array in self.arrays.items():
            if not np.isfinite(array).all():
                del self.arrays
                raise FitError(f"Fitting {self.kind} left values in {name!r} that are not finite.")
        return self

    def recommend(
        self,
        users: Ids,
        n: int = 10,
        *,
        events: Events = None,
        allow: Ids | None = None,
        deny: Ids | None = None,
        explain: bool = False,
    ) -> pd.DataFrame:
        """Each user's best `n` items: user, item, rank, score, source and, if asked for, explanation.

        `events` are folded in for this call only. `allow` and `deny` apply before the best are taken.
        """
        self._require(self.ranks, "does not rank items")
        ids, n = questions.distinct_ids(users), questions.list_length(n, self.log)
        fresh, barred = questions.fresh_events(events, self.log), questions.barred(allow, deny, self.log)
        positions = self.log.users.lookup(ids)

        def answer(block: slice) -> tuple[Lists, Array, list[str]]:
            histories = self.histories.take(positions[block])
            if fresh:
                histories = fresh.added_to(histories, ids[block])
            return self._answer(histories, n, barred, explain)

        answers = run_jobs(answer, blocks(len(ids), self._rows_per_block), self.threads)
        return self._tables.lists(("user", "item"), ids, answers, explain)

    def predict(self, pairs: pd.DataFrame, *, events: Events = None) -> pd.DataFrame:
        """Each pair's rating, in the order given: user, item, prediction, source."""
        self._require(self.rates, "does not predict ratings")
        if self.log.scale is None:
            raise InputError("This model was fitted on a log without ratings. Ask it to recommend instead.")
        users, items, time = questions.pair_columns(pairs, self.now)
        fresh, item = questions.fresh_events(events, self.log), self.log.items.lookup(items)
        asker, distinct = pd.factorize(np.array(users, dtype=object))
        order = np.argsort(asker, kind="stable")
        sorted_askers = asker[order]
        prediction, known = np.empty(len(users)), np.zeros(len(users), dtype=bool)

        def answer(block: slice) -> None:
            ids = distinct[block].tolist()
            histories = self.histories.take(self.log.users.lookup(ids))
            if fresh:
                histories = fresh.added_to(histories, ids)
            at = order[slice(*np.searchsorted(sorted_askers, [block.start, block.stop]))]
            row = asker[at] - block.start
            known[at] = (histories.lengths[row] > 0) & (item[at] != UNKNOWN)
            for hook, part in ((self._predict, known[at]), (self._predict_unknown, ~known[at])):
                if part.any():
                    rows, renumbered = np.unique(row[part], return_inverse=True)
                    prediction[at[part]] = hook(
                        histories.take(rows), renumbered, item[at[part]], time[at[part]]
                    )

        run_jobs(answer, blocks(len(distinct), _RATED_USERS_PER_BLOCK), self.threads)
        return self._tables.predictions(users, items, prediction.clip(*self.log.scale), known)

    def similar_items(
        self, items: Ids, n: int = 10, *, allow: Ids | None = None, deny: Ids | None = None
    ) -> pd.DataFrame:
        """The `n` items most like each one: item, similar, rank, score, source."""
        self._require(self.ranks, "does not rank items")
        ids, n = questions.distinct_ids(items), questions.list_length(n, self.log)
        positions, barred = self.log.items.lookup(ids), questions.barred(allow, deny, self.log)

        def answer(block: slice) -> tuple[Lists, Array, list[str]]:
            item = positions[block]
            known = item != UNKNOWN
            scores = np.tile(self.arrays["fallback.scores"], (len(item), 1))
            likeness = self._likeness(item[known])
            if likeness is not None:
                scores[known] = likeness
            scores[known, item[known]] = -np.inf
            return top_n(scores, n, barred=barred), known & (likeness is not None), []

        answers = run_jobs(answer, blocks(len(ids), self._rows_per_block), self.threads)
        return self._tables.lists(("item", "similar"), ids, answers, explain=False)

    def save(self, folder: Path | str) -> None:
        """Write the model where `catalogue.load_model` can read it."""
        self._require_fitted()
        description = {
            "kind": self.kind,
            "settings": self.settings.flat(),
            "exclude_seen": self.exclude_seen,
            "curves": {name: [float(value) for value in curve] for name, curve in self.curves.items()},
            "facts": {name: float(value) for name, value in self.facts.items()},
        }
        write_model(Path(folder), description, self.log, self.arrays)

    @classmethod
    def restored(cls, description: Mapping[str, Any], log: EventLog, arrays: Arrays) -> Self:
        model = cls(cls.settings_type.parse({**cls.settings_when_absent, **description["settings"]}))
        model.log, model.arrays, model.exclude_seen = log, arrays, description["exclude_seen"]
        model.curves, model.facts = description["curves"], description["facts"]
        return model

    @cached_property
    def histories(self) -> Histories:
        """Every user of the training log."""
        return Histories.of(self.log)

    @cached_property
    def now(self) -> int:
        """The end of the training log, stray timestamps aside."""
        return present(self.log)

    @cached_property
    def _item_names(self) -> Array:
        """What explanations call each item."""
        titles = self.titles
        return np.array(
            [f'{i} "{titles[i]}"' if i in titles else i for i in self.log.items.ids], dtype=object
        )

    @cached_property
    def _tables(self) -> Tables:
        return Tables(self.log.items)

    @property
    def _rows_per_block(self) -> int:
        return max(16, _SCORES_PER_BLOCK // len(self.log.items))

    def _answer(
        self, histories: Histories, n: int, barred: Array | None, explain: bool
    ) -> tuple[Lists, Array, list[str]]:
        known = histories.lengths > 0
        if known.all():
            lists = self._lists(histories, n, barred)
        else:
            common = top_n(self.arrays["fallback.scores"][None].copy(), n, barred=barred)
            lists = Lists(*(np.repeat(column, len(known), axis=0) for column in common))
            if known.any():
                lists.item[known], lists.score[known] = self._lists(
                    histories.take(known.nonzero()[0]), n, barred
                )
        reasons: list[str] = []
        for row in range(len(known) if explain else 0):
            items = lists.item[row][lists.item[row] != UNKNOWN]
            if known[row] and len(items):
                reasons += self._explain(histories.take(np.array([row])), items)
            else:
                reasons += ["popular, and nothing is known of this user"] * len(items)
        return lists, known, reasons

    def _begin(self, log: EventLog, exclude_seen: bool, threads: int | None) -> None:
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(self, name)
        self.log, self.exclude_seen, self.threads = log, exclude_seen, threads
        self.arrays, self.curves, self.facts = {}, {}, {}

    def _require_fit_for(self, log: EventLog, seed: int) -> None:
        if not isinstance(log, EventLog):
            raise InputError(f"A model is fitted on a log, not a {type(log).__name__}. Use read_log first.")
        if not len(log):
            raise InputError("The log holds no events, so there is nothing to fit.")
        if self.needs_ratings and log.rating is None:
            raise InputError(f"{self.kind} needs ratings, and the log has none. Use dlda, which does not.")
        if seed < 0:
            raise InputError(f"seed must be 0 or more, not {seed}.")

    def _require_fitted(self) -> None:
        if not hasattr(self, "arrays"):
            raise InputError(f"This {self.kind} model is not fitted. Call fit first.")

    def _require(self, ability: bool, lack: str) -> None:
        self._require_fitted()
        if not ability:
            raise InputError(f"{self.kind} {lack}. Choose another model.")

    # The hooks. Items are positions in `log.items`. A row of `histories` that is `changed` holds fresh
    # events and may be a user whom the model never saw; any other row is a user of the training log.

    def _prepare(self, log: EventLog, seed: int, threads: int) -> Arrays:
        """The first stage, if there is one. It must not change the model."""
        return {}

    def _fit(self, log: EventLog, prepared: Arrays, seed: int, threads: int) -> Arrays:
        """Learn, fill in `curves` and `facts`, and return the finite numeric arrays to keep."""
        return {}

    def _fit_ranking(self, log: EventLog, seed: int, threads: int) -> Arrays:
        """After `_fit`: "fallback.scores", the score of each item for someone unknown."""
        half_life = fallback.choose_half_life(log, self.exclude_seen, newcomers=True)
        return {"fallback.scores": fallback.recent_popularity(log, half_life).astype(np.float32)}

    def _scores(self, histories: Histories) -> Array:
        """A new rows × items array of finite scores, higher being better. No row is empty."""
        raise NotImplementedError

    def _lists(self, histories: Histories, n: int, barred: Array | None) -> Lists:
        """The best of `_scores`. Only a model that does not score every item replaces this."""
        return top_n(self._scores(histories), n, histories if self.exclude_seen else None, barred)

    def _explain(self, history: Histories, items: Array) -> list[str]:
        """For one user, what drove each item's score."""
        return [f"scored highly by {self.kind}"] * len(items)

    def _predict(self, histories: Histories, row: Array, item: Array, time: Array) -> Array:
        """Each pair's rating, unclipped. No row is empty and no item unknown. `time` defaults to `now`."""
        raise NotImplementedError

    def _predict_unknown(self, histories: Histories, row: Array, item: Array, time: Array) -> Array:
        """The same for pairs whose row is empty or whose item is UNKNOWN."""
        return fallback.predict_by_biases(self.arrays, histories, row, item)

    def _item_vectors(self) -> Array | None:
        """Items × anything. Similar items are the nearest by cosine; without vectors, the fallback's."""
        return None

    def _likeness(self, items: Array) -> Array | None:
        """These items × all items. Replace it where likeness is no cosine of vectors."""
        vectors = self._unit_item_vectors
        return None if vectors is None else vectors[items] @ vectors.T

    @cached_property
    def _unit_item_vectors(self) -> Array | None:
        vectors = self._item_vectors()
        return None if vectors is None else unit_rows(vectors)


def unit_rows(vectors: Array) -> Array:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-30), dtype=np.float32)
