"""The simple models that every other one must beat."""

from typing import NamedTuple

import numpy as np

from pipeline.config.baselines import NoSettings, RecentPopularitySettings
from pipeline.data.log import Array
from pipeline.models.base import Items, Model, Settings, Training
from pipeline.models.histories import Histories
from pipeline.models.learned import Nothing
from pipeline.models.popularity import choose_half_lives, recent_popularity

# In events and not in days, so that it suits a log of any pace.
_HALF_LIFE_EVENTS = 15


class Counts(NamedTuple):
    scores: Array
    newcomer_scores: Array


class _Counting(Model[Settings, Counts]):
    learned_type = Counts
    reason: str

    def score(self, users: Histories, items: Items) -> Array:
        return np.tile(self.learned.scores[items], (len(users), 1))

    def newcomer_scores(self) -> Array:
        return self.learned.newcomer_scores

    def explain(self, history: Histories, items: Array, names: Array) -> list[str]:
        return [self.reason] * len(items)


class Popularity(_Counting[NoSettings]):
    """How many users have had the item."""

    kind = "popularity"
    settings_type = NoSettings
    reason = "popular"

    def fit(self, training: Training) -> Counts:
        counts = np.bincount(training.log.latest().item).astype(np.float32)
        return Counts(counts, counts)


class RecentPopularity(_Counting[RecentPopularitySettings]):
    """Users with a history and newcomers each get the half-life that served their like best."""

    kind = "recent_popularity"
    settings_type = RecentPopularitySettings
    reason = "popular lately"
    follows_popularity = True

    def fit(self, training: Training) -> Counts:
        log, given = training.log, self.settings.half_life_days
        days = (given, given) if given else choose_half_lives(log, training.exclude_seen)
        self.facts["half_life_days"], self.facts["newcomer_half_life_days"] = days
        return Counts(*(recent_popularity(log, each).astype(np.float32) for each in days))


class _OwnItems(RecentPopularity):
    """Lists the items that the user has shown interest in, and then those that are popular lately."""

    follows_popularity = False
    most_repeats = None

    def _popularity(self, rows: int) -> Array:
        """Return rows × items of scores below 1, which fill a list and break its ties."""
        popularity = self.learned.scores
        return np.tile(0.5 * popularity / popularity.max(), (rows, 1))


class OwnFrequent(_OwnItems):
    """The items that the user has had most often come first."""

    kind = "own_frequent"
    reason = "often chosen by this user, or popular lately"

    def score(self, users: Histories, items: Items) -> Array:
        scores = self._popularity(len(users))
        np.add.at(scores, (users.row, users.item), 1)
        return scores[:, items]


class OwnRecent(_OwnItems):
    """Ranks items by a count of the user's views, carts and other events, in which older ones weigh less."""

    kind = "own_recent"
    reason = "among this user's latest items, or popular lately"

    def score(self, users: Histories, items: Items) -> Array:
        popularity = self._popularity(len(users))
        _, tied_until = users.tied_runs
        later_events = users.start[users.row + 1] - tied_until
        counts = np.zeros_like(popularity)
        np.add.at(counts, (users.row, users.item), 0.5 ** (later_events / _HALF_LIFE_EVENTS))
        return np.where(counts > 0, 1 + counts + popularity / 1000, popularity)[:, items]


class UserItemBiases(Model[NoSettings, Nothing]):
    """The mean rating, plus a bias for the user and one for the item."""

    kind = "biases"
    settings_type = NoSettings
    learned_type = Nothing
    ranks = False
    rates = True
    needs_ratings = True

    def fit(self, training: Training) -> Nothing:
        return Nothing()

    def predict(self, histories: Histories, row: Array, item: Array, time: Array) -> Array:
        return self.biases.predict(histories, row, item)
