"""D-LDA: sessions by dynamic clustering, topics over the sessions, and a profile that decays."""

from functools import cached_property
from typing import Any

import numpy as np

from pipeline.config.dlda import DLDASettings
from pipeline.data.log import Array, EventLog
from pipeline.models.base import Arrays, Recommender, unit_rows
from pipeline.models.dlda.coherence import coherence
from pipeline.models.dlda.corpus import Corpus
from pipeline.models.dlda.neighbours import Neighbours
from pipeline.models.dlda.sessions import segment
from pipeline.models.dlda.topics import ENGINES, blend_mixes, item_given_topic, session_weights
from pipeline.models.dlda.walk import Walk
from pipeline.models.histories import Histories
from pipeline.models.logarithm import log_in_place
from pipeline.models.questions import list_length
from pipeline.models.ranker.model import RankedRecommender


class DLDA(RankedRecommender[DLDASettings]):
    """The chains' topics stand side by side, so the arrays have chains × K columns."""

    kind = "dlda"
    settings_type = DLDASettings
    rates = True

    def top_items(self, n: int = 10) -> list[list[str]]:
        """The likeliest items of each topic of the first chain."""
        self._require_fitted()
        top: list[list[str]] = self.log.items.ids[self._top_items(list_length(n, self.log))].tolist()
        return top

    def coherence(self) -> float:
        """gensim's UMass coherence of the first chain's topics over its sessions. Nearer 0 is better."""
        self._require_fitted()
        corpus = self._corpus(self.histories, self._sessions(self.histories, 0))
        return coherence(corpus, self._top_items(10))

    def _top_items(self, n: int) -> Array:
        return np.argsort(-self.arrays["counts"][:, : self.settings.topics].T, axis=1, kind="stable")[:, :n]

    def _sessions(self, histories: Histories, chain: int) -> Array:
        settings = self.settings
        return segment(histories, settings.delta_days * settings.delta_growth**chain, settings.sessions)

    def _corpus(self, histories: Histories, session: Array) -> Corpus:
        scale = self.log.scale if self.settings.counts == "rating" else None
        return Corpus.of(histories, session, len(self.log.items), scale)

    def _prepare(self, log: EventLog, seed: int, threads: int) -> Arrays:
        """Chains × events: each event's session, with events in the order of `Histories.of(log)`."""
        histories = Histories.of(log)
        return {"sessions": np.stack([self._sessions(histories, c) for c in range(self.settings.chains)])}

    def _fit(self, log: EventLog, prepared: Arrays, seed: int, threads: int) -> Arrays:
        settings, counts, profiles, curves = self.settings, [], [], []
        for chain, session in enumerate(prepared["sessions"]):
            corpus = self._corpus(self.histories, session)
            topics = ENGINES[settings.engine](corpus, settings, np.random.default_rng([seed, chain]), threads)
            emission = item_given_topic(topics.counts, settings.beta)
            profiles.append(self._chain_profiles(self.histories, session, emission, threads))
            counts.append(topics.counts)
            curves.append(topics.curve)
        self.curves["log_likelihood"] = np.mean(curves, axis=0).tolist()
        sessions = float(prepared["sessions"][0, -1] + 1)
        self.facts |= {"sessions": sessions, "sessions_per_user": sessions / len(log.users)}
        return {"counts": np.hstack(counts), "profiles": np.hstack(profiles)}

    def _chain_profiles(
        self, histories: Histories, session: Array, emission: Array, threads: int = 1
    ) -> Array:
        first = np.append(np.minimum.reduceat(session, histories.start[:-1]), session.max() + 1)
        weight = session_weights(first, self.settings.decay) / self.settings.chains
        corpus = self._corpus(histories, session)
        return blend_mixes(corpus, first, weight, emission, self.settings.session_prior, threads)

    def _profiles(self, histories: Histories) -> Array:
        """Rows × topics. Each row sums to 1."""
        profiles: Array = self.arrays["profiles"][histories.user]
        if histories.changed.any():
            changed = histories.take(np.flatnonzero(histories.changed))
            profiles[histories.changed] = np.hstack(
                [
                    self._chain_profiles(changed, self._sessions(changed, chain), emission)
                    for chain, emission in enumerate(self._chain_emissions)
                ]
            )
        return profiles

    @cached_property
    def _emission(self) -> Array:
        """Items × topics: P(item | topic)."""
        return item_given_topic(self.arrays["counts"], self.settings.beta)

    @cached_property
    def _chain_emissions(self) -> list[Array]:
        return [np.ascontiguousarray(part) for part in np.hsplit(self._emission, self.settings.chains)]

    @cached_property
    def _item_topics(self) -> Array:
        """Items × topics: P(topic | item), averaged over the chains."""
        counts = self.arrays["counts"] + np.float32(self.settings.beta)
        return np.asarray(counts / counts.sum(axis=1, keepdims=True))

    @cached_property
    def _item_side(self) -> Array:
        """Items × topics: what a profile is multiplied with under the chosen ranking."""
        if self.settings.ranking == "likelihood":
            return self._emission
        if self.settings.ranking == "cosine":
            return unit_rows(self._item_topics)
        # P(item | topic) / P(item)
        return np.asarray(self._item_topics / self._topic_shares)

    @cached_property
    def _topic_shares(self) -> Array:
        totals = (self.arrays["counts"] + self.settings.beta).sum(axis=0, dtype=np.float64)
        return np.asarray(totals / totals.sum(), dtype=np.float32)

    def _taste(self, histories: Histories) -> Array:
        """log(likelihood / P(item))"""
        return log_in_place(self._profiles(histories) @ self._item_side.T)

    def _kinship_factors(self) -> tuple[Array, Array]:
        return self._item_topics, self._item_side

    def _explain_taste(self, history: Histories, items: Array) -> list[str]:
        """The topic that adds most to each item's score, with the user's items that belong to it most."""
        own, phrases = np.unique(history.item), []
        for column in np.argmax(self._profiles(history) * self._item_side[items], axis=1):
            chain, topic = divmod(column, self.settings.topics)
            nearest = own[np.argsort(-self._item_topics[own, column], kind="stable")[:2]]
            name = f"topic {topic}" + (f" of chain {chain + 1}" if chain else "")
            phrases.append(f"in {name}, like {' and '.join(self._item_names[nearest])}")
        return phrases

    def _explain(self, history: Histories, items: Array) -> list[str]:
        if self.settings.ranking == "trend":
            return super()._explain(history, items)
        if self.settings.ranking == "walk":
            return self._walk.explain(history, self._profiles(history), items)
        return self._explain_taste(history, items)

    def _rehearsal_changes(self) -> dict[str, Any]:
        return {"sweeps": -(-self.settings.sweeps // 3)}

    def _fit_ranking(self, log: EventLog, seed: int, threads: int) -> Arrays:
        owner = RankedRecommender if self.settings.ranking == "trend" else Recommender
        return owner._fit_ranking(self, log, seed, threads)

    def _scores(self, histories: Histories) -> Array:
        if self.settings.ranking == "trend":
            return super()._scores(histories)
        profiles = self._profiles(histories)
        if self.settings.ranking == "walk":
            return self._walk.scores(histories, profiles)
        if self.settings.ranking == "cosine":
            profiles = unit_rows(profiles)
        return np.asarray(profiles @ self._item_side.T)

    @cached_property
    def _walk(self) -> Walk:
        return Walk(self.log, self.histories, self.arrays["profiles"], self._item_topics)

    def _item_vectors(self) -> Array:
        return self._item_topics

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(
            self.settings, self.arrays, self.histories, self.arrays["profiles"], self._item_topics
        )

    def _predict(self, histories: Histories, row: Array, item: Array, time: Array) -> Array:
        return self._neighbours.predict(histories, self._profiles(histories), row, item)
