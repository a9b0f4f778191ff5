"""D-LDA: sessions by dynamic clustering, topics over the sessions, and a profile that decays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pipeline.config.dlda import DLDASettings
from pipeline.data.log import Array, EventLog
from pipeline.kernels.logarithm import log_in_place
from pipeline.kernels.products import inner_products
from pipeline.kernels.sparse import with_values
from pipeline.kernels.threads import run_jobs
from pipeline.migrations.recipes import DLDA_SETTINGS_WHEN_ABSENT
from pipeline.models.base import Items, Model, Training, unit_rows
from pipeline.models.directions import whitened
from pipeline.models.dlda.coherence import coherence
from pipeline.models.dlda.corpus import Corpus, word_counts
from pipeline.models.dlda.neighbours import Neighbours
from pipeline.models.dlda.profiles import Blender
from pipeline.models.dlda.sessions import segment
from pipeline.models.dlda.topics import ENGINES, item_given_topic
from pipeline.models.dlda.walk import Walk
from pipeline.models.dlda.widths import chain_widths
from pipeline.models.histories import Histories
from pipeline.models.learned import Arrays

_DIRECTIONS = 64
_EVENTS_FOR_COHERENCE = 500_000  # gensim counts in Python, so a larger log gives it a sample of users


@dataclass(frozen=True, eq=False)
class Topics:
    counts: Array  # items × topics: the words that each topic holds
    profiles: Array  # users × topics
    widths: Array  # each chain's δ in days


class Users(NamedTuple):
    histories: Histories
    profiles: Array


class DLDAModel(Model[DLDASettings, Topics]):
    """The chains' topics stand side by side, so the arrays have chains × K columns."""

    kind = "dlda"
    settings_type = DLDASettings
    learned_type: ClassVar[type[Topics]] = Topics
    rates = True
    settings_when_absent: ClassVar[Mapping[str, Any]] = DLDA_SETTINGS_WHEN_ABSENT

    def coherence(self) -> float:
        """Return gensim's UMass coherence of the first chain's topics over its sessions.

        Nearer 0 is better.
        """
        some = Histories.of(self.log, self.log.user % -(-len(self.log) // _EVENTS_FOR_COHERENCE) == 0)
        session = segment(some, self._chains[0][0], self.settings.sessions)
        corpus = Corpus.of(some, session, len(self.log.items), self._words(some))
        return coherence(corpus, self.top_items(10))

    def top_items(self, n: int) -> Array:
        return np.argsort(-self.learned.counts[:, : self.settings.topics].T, axis=1, kind="stable")[:, :n]

    def prepare(self, log: EventLog, seed: int, threads: int) -> Arrays:
        """Return each chain's δ and each event's session in it, in the order of `Histories.of(log)`."""
        histories, method = Histories.of(log), self.settings.sessions
        widths = chain_widths(self.settings, histories)
        sessions = run_jobs(lambda width: segment(histories, width, method), widths.tolist(), threads)
        return {"widths": widths, "sessions": np.stack(sessions)}

    def fit(self, training: Training) -> Topics:
        log, prepared, seed, threads = training.log, training.prepared, training.seed, training.threads
        histories = Histories.of(log)  # Not kept, as lists need none of it.
        settings, words, counts, profiles, curves = self.settings, self._words(histories), [], [], []
        for chain, session in enumerate(prepared["sessions"]):
            corpus = Corpus.of(histories, session, len(log.items), words)
            topics = ENGINES[settings.engine](corpus, settings, np.random.default_rng([seed, chain]), threads)
            profiles.append(self._blender(topics.counts).profiles(histories, session, words, threads))
            counts.append(topics.counts)
            curves.append(topics.curve)
        self.curves["log_likelihood"] = np.mean(curves, axis=0).tolist()
        session, widths = prepared["sessions"][0], prepared["widths"]
        of_users = np.count_nonzero(np.bincount(session[~log.is_guest[histories.row]]))
        self.facts["sessions"] = float(session[-1] + 1)
        self.facts["sessions_per_user"] = of_users / max(int((~log.is_guest).sum()), 1)
        self.facts["delta_days"] = float(widths[0])
        return Topics(np.hstack(counts), np.hstack(profiles) / settings.chains, widths)

    def restricted(self, log: EventLog) -> Topics:
        users, items = self.log.users.lookup(log.users.ids), self.log.items.lookup(log.items.ids)
        return replace(self.learned, counts=self.learned.counts[items], profiles=self.learned.profiles[users])

    def _words(self, histories: Histories) -> Array:
        scale = self.log.scale if self.settings.counts == "rating" else None
        return word_counts(histories, scale, self._usual_weight)

    @cached_property
    def _usual_weight(self) -> float:
        return 1.0 if self.log.weight is None else float(np.median(self.log.weight))

    def _blender(self, counts: Array) -> Blender:
        settings = self.settings
        return Blender(item_given_topic(counts, settings.beta), settings.session_prior, settings.decay)

    @cached_property
    def _chains(self) -> list[tuple[float, Blender]]:
        """Return each chain's δ and topics."""
        widths = self.learned.widths
        blenders = map(self._blender, np.hsplit(self.learned.counts, len(widths)))
        return list(zip(widths.tolist(), blenders, strict=True))

    def _profiles(self, histories: Histories) -> Array:
        """Return each row's profile: weights of the topics that sum to 1."""
        changed = histories.changed.nonzero()[0]
        if len(changed) == len(histories):
            return self._inferred(histories)
        profiles: Array = self.learned.profiles[histories.user]
        if len(changed):
            profiles[changed] = self._inferred(histories.take(changed))
        return profiles

    def _inferred(self, histories: Histories) -> Array:
        words, method = self._words(histories), self.settings.sessions
        parts = [
            blender.profiles(histories, segment(histories, width, method), words)
            for width, blender in self._chains
        ]
        return np.asarray(np.concatenate(parts, axis=1) / len(parts))

    @cached_property
    def _totals(self) -> tuple[Array, Array]:
        """Return each topic's number of words and each item's share of all words, the prior's included."""
        counts, beta = self.learned.counts, self.settings.beta
        topics, items = (counts.sum(axis, np.float64) + counts.shape[axis] * beta for axis in (0, 1))
        return topics.astype(np.float32), (items / items.sum()).astype(np.float32)

    def _likelihood(self, profiles: Array, items: Items) -> Array:
        """Return P(item | profile), from the counts. A table of P(item | topic) would double the memory."""
        weights = profiles / self._totals[0]
        products = inner_products(weights, self.learned.counts, items)
        products += np.float32(self.settings.beta) * weights.sum(axis=1, keepdims=True)
        return products

    @property
    def is_reranked(self) -> bool:
        return self.settings.ranking == "trend"

    def fold_in(self, histories: Histories) -> Users:
        return Users(histories, self._profiles(histories))

    def score(self, users: Users, items: Items) -> Array:
        """Score items as the setting `ranking` says. For the reranker that is log(likelihood / P(item))."""
        if self.settings.ranking == "walk":
            return self._walk.scores(*users)[:, items]
        if self.settings.ranking == "cosine":
            assert self.unit_item_vectors is not None
            return inner_products(unit_rows(users.profiles), self.unit_item_vectors, items)
        scores = self._likelihood(users.profiles, items)
        if self.settings.ranking != "likelihood":
            scores /= self._totals[1][items]
        return log_in_place(scores) if self.is_reranked else scores

    def new_item_scoring(self, neighbours: csr_array) -> Callable[[Users], Array]:
        """Score a new item by the mix of topics in which its content neighbours occur."""
        if not self.is_reranked:
            return super().new_item_scoring(neighbours)
        topics, share = self._totals
        mix = with_values(neighbours, neighbours.data / share[neighbours.indices])
        lift = (mix @ self.learned.counts + self.settings.beta * mix.sum(axis=1)[:, None]) / topics
        return lambda users: np.log(users.profiles @ lift.T + 0.05)

    def retrieve(self, users: Users, items: Items) -> Array:
        if self.is_reranked:
            return self._likelihood(users.profiles, items)
        return self.score(users, items)

    def explain(self, history: Histories, items: Array, names: Array) -> list[str]:
        """Name the topic that adds most to each item's score, and the user's items that best belong to it."""
        if self.settings.ranking == "walk":
            return self._walk.explain(history, self._profiles(history), items)
        own, phrases = np.unique(history.item), []
        weights = self._profiles(history) / (1 if self.settings.ranking == "cosine" else self._totals[0])
        memberships = self._item_topics(own)
        for column in np.argmax(weights * self._item_topics(items), axis=1):
            chain, topic = divmod(column, self.settings.topics)
            nearest = own[np.argsort(-memberships[:, column], kind="stable")[:2]]
            name = f"topic {topic}" + (f" of chain {chain + 1}" if chain else "")
            phrases.append(f"in {name}, like {' and '.join(names[nearest])}")
        return phrases

    @cached_property
    def _walk(self) -> Walk:
        return Walk(self.log, self.histories, self.learned.profiles, self.item_vectors())

    def item_vectors(self) -> Array:
        return self._item_topics(slice(None))

    def _item_topics(self, items: Items) -> Array:
        """Return P(topic | item) for these items, averaged over the chains."""
        counts = self.learned.counts[items] + np.float32(self.settings.beta)
        counts /= counts.sum(axis=1, keepdims=True)
        return np.asarray(counts)

    def item_directions(self) -> Array:
        """Return the items' topics on their principal axes, where a topic that chains share counts once."""
        return unit_rows(whitened(np.sqrt(self.learned.counts), _DIRECTIONS))

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(
            self.settings, self.biases, self.histories, self.learned.profiles, self.item_vectors()
        )

    def predict(self, histories: Histories, row: Array, item: Array, time: Array) -> Array:
        return self._neighbours.predict(histories, self._profiles(histories), row, item)
