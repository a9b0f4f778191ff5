"""TemporalMF."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pipeline.config.temporalmf import TemporalMFSettings
from pipeline.data.log import DAY, Array, EventLog
from pipeline.kernels.products import inner_products
from pipeline.models.base import Items, Training
from pipeline.models.histories import Histories
from pipeline.models.learned import Arrays, to_arrays
from pipeline.models.temporalmf.als import EventFactors, alternate
from pipeline.models.temporalmf.factorization import Factorization
from pipeline.models.temporalmf.gibbs import Sampler
from pipeline.models.temporalmf.networks import QUICK, THOROUGH, Effort, Networks, influence, no_network
from pipeline.models.temporalmf.ratings import Ratings
from pipeline.models.temporalmf.restriction import restricted
from pipeline.models.temporalmf.solution import Solution

_MANY_NODES = 50_000
_MOST_REASONS = 3
_INFLUENCERS = "liked by those who tend to have this user's items first"


class Factors(NamedTuple):
    ratings: Solution | None  # of the rated events, if there are any
    events: EventFactors | None  # None where lists come from the ratings


class TemporalMFModel(Factorization[TemporalMFSettings, Factors]):
    """Vectors that are pulled toward those of the users and items that came first."""

    kind = "temporalmf"
    settings_type = TemporalMFSettings
    learned_type = Factors

    def prepare(self, log: EventLog, seed: int, threads: int) -> Arrays:
        settings, log = self.settings, log.latest()
        user, item = log.user, log.item
        if settings.shuffle_times:
            order = np.random.default_rng(seed).permutation(len(log))
            user, item = user[order], item[order]
        window = round(settings.window_days * DAY)

        def effort(count: int) -> Effort:
            """Return how hard to search for influencers.

            With many nodes, a close search is slow and adds little.
            """
            return QUICK if log.rating is None and count > _MANY_NODES else THOROUGH

        networks = [
            influence(node, via, log.time, count, window, settings.neighbours, seed, threads, effort(count))
            if settings.neighbours and settings.networks in ("both", side)
            else no_network(count)
            for side, node, via, count in (
                ("users", user, item, len(log.users)),
                ("items", item, user, len(log.items)),
            )
        ]
        return to_arrays(Networks(*networks))

    def fit(self, training: Training) -> Factors:
        log, settings, events = training.log, self.settings, None
        ratings = None if log.rating is None else self._fit_ratings(training)
        if ratings is None or self._rated_part or settings.loss == "implicit":
            networks, weight = self._prepared_networks(training), settings.network_weight
            events, curve = alternate(log, networks, settings.als, weight, training.seed, training.threads)
            self.curves["event_error"] = curve
        return Factors(ratings, events)

    def restricted(self, log: EventLog) -> Factors | None:
        ratings, events = self.learned.ratings, self.learned.events
        if ratings and log.rating is None:
            return None
        users, items = self.log.users.lookup(log.users.ids), self.log.items.lookup(log.items.ids)
        return self.learned._replace(
            ratings=ratings and restricted(ratings, self.log.rated(), log.rated()),
            events=events and events._replace(items=events.items[items], pulls=events.pulls[users]),
        )

    def _solve(
        self, ratings: Ratings, networks: Networks, seed: int, threads: int
    ) -> tuple[Solution, dict[str, list[float]]]:
        if self.settings.solver == "map":
            return super()._solve(ratings, networks, seed, threads)
        sampler = Sampler(ratings, networks, self.settings, seed, threads)
        return sampler.run(), sampler.curves

    @property
    def _solution(self) -> Solution:
        assert self.learned.ratings is not None
        return self.learned.ratings

    @cached_property
    def _traits(self) -> Array:
        if self.learned.events:
            return self.learned.events.items
        return np.ascontiguousarray(self._solution.item.vectors[:-1, 2:])

    def fold_in(self, histories: Histories) -> Array:
        if self.learned.events:
            return self.learned.events.user_vectors(histories, self.settings.als)
        return self._predictor.user_vectors(histories)[:, 2:]

    def score(self, users: Array, items: Items) -> Array:
        return inner_products(users, self._traits, items)

    def new_item_scoring(self, neighbours: csr_array) -> Callable[[Array], Array]:
        """Score a new item by its prior: the mean vector of its content neighbours, taken as influencers."""
        traits = neighbours @ self._traits
        return lambda users: np.asarray(users @ traits.T)

    def item_vectors(self) -> Array:
        likeness = None if self.learned.events else self._solution.item.likeness
        return self._traits if likeness is None else likeness

    def explain(self, history: Histories, items: Array, names: Array) -> list[str]:
        """Name what adds most to each score: the user's own items, or their influencers taken together."""
        if self.learned.events:
            by_event = self.learned.events.contributions(history, self.settings.als, items)
            own, place = np.unique(history.item, return_inverse=True)
            contributions = np.zeros((len(own) + 1, len(items)))
            np.add.at(contributions, np.append(place, len(own)), by_event)
            causes = [f"chose {name}" for name in names[own]]
        else:
            rated, contributions = self._predictor.contributions(history, items)
            causes = [
                f"rated {name} ({r:g})" for name, r in zip(names[rated.item], rated.rating, strict=True)
            ]
        causes.append(_INFLUENCERS)
        return [
            ", ".join(causes[at] for at in np.argsort(-column)[:_MOST_REASONS] if column[at] > 0)
            or "none of this user's events speaks for it"
            for column in contributions.T
        ]
