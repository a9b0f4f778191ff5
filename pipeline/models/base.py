"""What a model is: it fits and scores. `pipeline.ranking` turns its scores into answers."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
from scipy.sparse import csr_array

from pipeline.config.section import ModelSettings
from pipeline.data.log import Array, EventLog
from pipeline.errors import FitError, InputError
from pipeline.kernels.order import pair_order
from pipeline.kernels.threads import serial_blas, thread_count
from pipeline.models.biases import Biases
from pipeline.models.histories import Histories
from pipeline.models.learned import Arrays, from_arrays, to_arrays
from pipeline.models.popularity import present

Settings = TypeVar("Settings", bound=ModelSettings)
Learned = TypeVar("Learned")
Items = Array | slice  # positions in `log.items`: an index for any array with a row for each item
MOST_REPEATS = 3


class Training(NamedTuple):
    """What `Model.fit` is given."""

    log: (
        EventLog  # only events that show interest, each with its `weight`, and few repeats of a user and item
    )
    prepared: Arrays  # what `Model.prepare` returned
    seed: int
    threads: int  # the result must not depend on it
    exclude_seen: bool


class Model(Generic[Settings, Learned]):
    """The base class of models.

    A subclass gives `kind`, `settings_type`, `learned_type`, `fit`, and `score` or `predict`. The rest is
    optional.

    Users and items are positions in `log.users` and `log.items`. A row of `Histories` that is `changed`
    holds fresh events, and may be a user whom the model never saw. Answering must change nothing but a
    `cached_property`, as threads answer at once.
    """

    kind: ClassVar[str]
    settings_type: type[Settings]
    learned_type: ClassVar[type[Any]]  # a dataclass or NamedTuple: see `pipeline.models.learned`
    ranks: ClassVar[bool] = True
    rates: ClassVar[bool] = False
    needs_ratings: ClassVar[bool] = False
    # Whether its lists become the state's live recent popularity once events have come.
    follows_popularity: ClassVar[bool] = False
    # The most events of one user and item that it is given, so that one account cannot shape what it learns.
    most_repeats: ClassVar[int | None] = MOST_REPEATS
    # When a new setting affects answering, list here the value that keeps older stored models as they were.
    settings_when_absent: ClassVar[Mapping[str, Any]] = {}

    log: EventLog
    learned: Learned

    def __init__(self, settings: Settings | None = None, **changes: Any) -> None:
        """`changes` are settings by name, laid over `settings` or the defaults."""
        self.settings: Settings = (settings or self.settings_type()).changed(changes)
        self.curves: dict[str, list[float]] = {}
        self.facts: dict[str, float] = {}

    def prepare(self, log: EventLog, seed: int, threads: int) -> Arrays:
        """Run a stage before fitting, such as finding sessions, as its own task.

        It must not change the model.
        """
        return {}

    def fit(self, training: Training) -> Learned:
        """Learn from `training.log`, which is also `self.log`. May fill in `curves` and `facts`."""
        raise NotImplementedError

    def fold_in(self, histories: Histories) -> Any:
        """Return whatever `score` needs to know of these users, such as their vectors. No row is empty."""
        return histories

    def score(self, users: Any, items: Items) -> Array:
        """Return a new array of `users` × `items` with finite scores, higher being better.

        `users` is what `fold_in` returned. Under a reranker, the scale should be alike from fit to fit.
        """
        raise NotImplementedError

    def retrieve(self, users: Any, items: Items) -> Array:
        """Return the scores that choose the reranker's candidates.

        Unlike in `score`, popularity should count.
        """
        return self.score(users, items)

    def new_item_scoring(self, neighbours: csr_array) -> Callable[[Any], Array]:
        """Return a function that scores items which the log lacks, given what `fold_in` returned.

        `neighbours` is those items × the log's, and weighs each one's content neighbours: the items with the
        most similar words. A row sums to 1, or is empty. By default a score is the neighbours' mean.
        """
        items = np.unique(neighbours.indices)
        weights = neighbours[:, items]
        return lambda users: np.asarray(self.score(users, items) @ weights.T)

    def explain(self, history: Histories, items: Array, names: Array) -> list[str]:
        """Return a phrase on each item's score for one user.

        `names` holds what to call each item of the log.

        It must name no other user.
        """
        return [f"scored highly by {self.kind}"] * len(items)

    def newcomer_scores(self) -> Array | None:
        """Return each item's score for a user of whom nothing is known. By default, recent popularity."""
        return None

    def predict(self, histories: Histories, row: Array, item: Array, time: Array) -> Array:
        """Return the rating of each `row` of `histories` for its `item` at its `time`. No row is empty."""
        raise NotImplementedError

    def predict_unknown(self, histories: Histories, row: Array, item: Array, time: Array) -> Array:
        """Return the ratings of pairs whose row is empty or whose item is UNKNOWN."""
        return self.biases.predict(histories, row, item)

    def item_vectors(self) -> Array | None:
        """Return a vector for each item. Their cosines give similar items."""
        return None

    def item_directions(self) -> Array | None:
        """Return a short unit vector for each item, for the reranker's features of embedding similarity."""
        return self.unit_item_vectors

    def likeness(self, items: Array) -> Array | None:
        """Return the similarity of these items to all items. Override it if that is no cosine of vectors."""
        vectors = self.unit_item_vectors
        return None if vectors is None else vectors[items] @ vectors.T

    def restricted(self, log: EventLog) -> Learned | None:
        """Return what was learned, for only the users and items of `log`: `self.log` less some users.

        `self.log.users.lookup(log.users.ids)` gives the rows to keep. By default the model is fitted anew.
        """
        return None

    def top_items(self, n: int) -> Array | None:
        """Return the `n` items that best represent each topic, for a run's report."""
        return None

    def coherence(self) -> float | None:
        """Return how well each topic's top items go together, for a run's report."""
        return None

    @property
    def is_reranked(self) -> bool:
        """Whether lists come from the reranker, or straight from `score`."""
        return self.ranks and hasattr(self.settings, "ranker")

    # A subclass need not override anything below.

    @cached_property
    def histories(self) -> Histories:
        """The history of every user of the training log."""
        return Histories.of(self.log)

    @cached_property
    def now(self) -> int:
        """The end of the training log, stray timestamps aside."""
        return present(self.log)

    @cached_property
    def biases(self) -> Biases:
        return Biases.of(self.log)

    @cached_property
    def unit_item_vectors(self) -> Array | None:
        vectors = self.item_vectors()
        return None if vectors is None else unit_rows(vectors)

    def can_learn_from(self, log: EventLog) -> bool:
        """Tell whether `log` has the events that a fit needs. At an early cut it may have no ratings yet."""
        return len(log) > 0 and (log.rating is not None or not self.needs_ratings)

    def capped(self, log: EventLog) -> EventLog:
        """Return `log` with at most `most_repeats` events of any user and item."""
        if self.most_repeats is None or log.most_repeats <= self.most_repeats:
            return log
        weight = np.ones(len(log)) if log.weight is None else log.weight
        rows = without_many_repeats(log, np.arange(len(log)), weight, self.most_repeats)
        return log if len(rows) == len(log) else log.take(rows)

    def unfitted(self, **changes: Any) -> Self:
        """Return a copy with nothing learned, and with `changes` laid over its settings."""
        derived = {
            name for name in vars(self) if isinstance(getattr(type(self), name, None), cached_property)
        }
        copy = object.__new__(type(self))
        vars(copy).update({k: v for k, v in vars(self).items() if k not in {*derived, "log", "learned"}})
        copy.settings, copy.curves, copy.facts = self.settings.changed(changes), {}, {}
        return copy

    def fitted(
        self,
        log: EventLog,
        seed: int = 0,
        threads: int | None = None,
        exclude_seen: bool = True,
        prepared: Mapping[str, Array] | None = None,
    ) -> Self:
        """Return a copy that has learned from `log`. The other parameters are those of `Training`."""
        if self.needs_ratings and log.rating is None:
            raise InputError(f"{self.kind} needs ratings, and the log has none. Use dlda, which does not.")
        model, threads = self.unfitted(), thread_count(threads)
        model.log = log = self.capped(log)
        with serial_blas():
            stage = model.prepare(log, seed, threads) if prepared is None else dict(prepared)
            model.learned = model.fit(Training(log, stage, seed, threads, exclude_seen))
        for name, array in to_arrays(model.learned).items():
            if not np.isfinite(array).all():
                raise FitError(f"Fitting {self.kind} left values in {name!r} that are not finite.")
        return model

    def restored(self, log: EventLog, arrays: Arrays) -> Self:
        """Return a copy that holds what a fit on `log` learned, given as `to_arrays` gives it."""
        model = self.unfitted()
        model.log, model.learned = log, from_arrays(self.learned_type, arrays)
        return model


def without_many_repeats(log: EventLog, rows: Array, weight: Array, most: int) -> Array:
    """Keep up to `most` of `rows` for each user and item: the latest ratings, then the heaviest events."""
    if log.most_repeats <= most:
        return rows
    user, item = log.user[rows], log.item[rows]
    order = pair_order(user, item)
    pair = (user.astype(np.int64) * len(log.items) + item)[order]
    is_surplus = pair[most:] == pair[:-most]
    if not is_surplus.any():
        return rows
    # Only pairs with too many events are sorted by worth, which puts their surplus events first.
    crowded = np.flatnonzero(np.convolve(is_surplus, np.ones(most + 1, bool)))
    at = rows[order[crowded]]
    worth = weight[at] if log.rating is None else np.where(np.isnan(log.rating[at]), weight[at], np.inf)
    order[crowded] = order[crowded][np.lexsort((worth, pair[crowded]))]
    return np.delete(rows, order[:-most][is_surplus])


def unit_rows(vectors: Array) -> Array:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 1e-15, lengths, np.inf), dtype=np.float32)
