"""TIFU-KNN: a user's decayed item frequencies, mixed with those of the nearest users (Hu et al. 2020)."""

from functools import cached_property

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from pipeline.config.section import ModelSettings
from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.sparse import entry_rows, row_lengths, with_values
from pipeline.models.base import Items, Model, Training
from pipeline.models.histories import Histories
from pipeline.models.learned import Nothing
from pipeline.studies.comparison.baskets import Baskets
from pipeline.studies.comparison.votes import last_resort, with_ties_broken

_MOST_HALVINGS = 30


class TIFUSettings(ModelSettings):
    neighbours: int = Field(300, ge=1, le=5000, description="The nearest users, by cosine.")
    own_share: float = Field(0.7, ge=0, le=1, description="The weight of the user's own frequencies.")
    groups: int = Field(7, ge=1, le=1000, description="The runs into which a user's baskets are cut.")
    basket_decay: float = Field(0.9, gt=0, le=1, description="A basket's weight over the next in its group.")
    group_decay: float = Field(0.7, gt=0, le=1, description="A group's weight over the next group's.")
    half_life: float | None = Field(
        None,
        gt=0,
        description="Not in the paper: the age that halves a basket, as a share of the log's span.",
    )

    search_space = {
        "neighbours": (30, 500),
        "own_share": (0.15, 0.9),
        "groups": (1, 7),
        "half_life": (0.1, 1.0),
    }


class TIFUKNN(Model[TIFUSettings, Nothing]):
    kind = "tifuknn"
    settings_type = TIFUSettings
    learned_type = Nothing
    most_repeats = None

    def fit(self, training: Training) -> Nothing:
        return Nothing()

    def frequencies(self, histories: Histories) -> csr_array:
        """Return each row's decayed mean over groups of each group's decayed mean basket, at length 1."""
        settings, baskets = self.settings, Baskets.of(histories, len(self.log.items))
        count = np.bincount(baskets.row)[baskets.row]
        groups = np.minimum(count, settings.groups)
        group = baskets.later * groups // count
        first, end = (-(-edge * count // groups) for edge in (group, group + 1))
        within = settings.basket_decay ** (baskets.later - first) / (end - first)
        weights = within * settings.group_decay**group / groups
        if settings.half_life:
            age = np.maximum(self.now - baskets.time, 0) / max(1, self.now - int(self.log.time[0]))
            weights *= np.exp2(-np.minimum(age / settings.half_life, _MOST_HALVINGS))
        vectors = baskets.summed(weights)
        # The paper leaves lengths as they are, and so the nearest users are those with the fewest items.
        return with_values(vectors, vectors.data / row_lengths(vectors)[entry_rows(vectors)])

    @cached_property
    def _everyone(self) -> tuple[csr_array, csr_array, Array]:
        vectors = self.frequencies(self.histories)
        return vectors, vectors.T.tocsr(), last_resort(self.log)

    def score(self, users: Histories, items: Items) -> Array:
        (vectors, columns, rest), own = self._everyone, self.frequencies(users)
        distances = 1 - (own @ columns).toarray()
        known = np.flatnonzero(users.user != UNKNOWN)
        distances[known, users.user[known]] = np.inf
        count = max(1, min(self.settings.neighbours, len(self.log.users) - 1))
        nearest = np.argpartition(distances, count - 1, axis=1)[:, :count].ravel()
        weights = np.full(len(nearest), (1 - self.settings.own_share) / count, np.float32)
        mean = csr_array((weights, nearest, np.arange(len(users) + 1) * count), distances.shape)
        return with_ties_broken(own * self.settings.own_share + mean @ vectors, rest)[:, items]

    def explain(self, history: Histories, items: Array, names: Array) -> list[str]:
        return ["frequent lately for this user, or for users with similar baskets"] * len(items)
