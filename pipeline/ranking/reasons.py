"""Reasons that a reader may see. Each is a fact that is checked against the events or the catalogue.

A reason names only the reader's own items and the page's. It reads no attribute and no context, and rests on
so many other users that it tells of none.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.arrays import grown, writable
from pipeline.lazy import lazy
from pipeline.ranking.context import Context
from pipeline.ranking.feedback.event_types import Meaning
from pipeline.ranking.queries import Queries
from pipeline.ranking.shared_users import shared_users
from pipeline.ranking.state.counts import USERS
from pipeline.ranking.statistics.words import Words, pair_cosines
from pipeline.ranking.subjects import best_on_same_subject

FEWEST_OTHERS = 5  # users who chose both items
LEAST_LIFT = 2  # times as many as chance would give
POPULAR_SHARE, FEWEST_FOR_POPULAR = 0.1, 10
_LEAST_COSINE = 0.2
_MOST_SOURCES = 30  # of the user's items, by their history weights
# The first of these that the user did with an item is the one that a reason names.
_ACTIONS = {
    Meaning.PURCHASE: "bought {}",
    Meaning.CHECKOUT: "put {} in your basket",
    Meaning.CART: "put {} in your basket",
    Meaning.VIEW: "viewed {}",
}


class Reason(NamedTuple):
    """Its fields are columns of an answer. All are blank where there is nothing true to say."""

    reason: str = ""
    reason_item: str = ""
    reason_title: str = ""
    reason_text: str = ""


class Reasons:
    """Finds the reasons for the lists of a block of queries."""

    def __init__(self, context: Context, queries: Queries, trending: Array) -> None:
        """`trending` holds the items that may be called so."""
        self._context, self._state, self._queries = context, context.state, queries
        self._trending = set(trending.tolist())

    def of_row(
        self, row: int, items: Array, subjects: Array | None, users_first: bool = False
    ) -> list[Reason]:
        """Return a reason for each of one query's items.

        subjects: what the list goes with. By default those are the user's own items.
        users_first: whether shared users are a better reason than shared words.
        """
        own = partial(self._own_events, row)
        sources, weights = self._sources(row) if subjects is None else (subjects, np.ones(len(subjects)))
        links = {"similar_to": self._by_words, "chosen_with": self._by_users}
        found: dict[int, Reason] = {}
        if subjects is None:
            found = {item: self._own_item(events) for item in items.tolist() if (events := own(item))}
        for kind in sorted(links, reverse=not users_first):
            left = np.array([item for item in items.tolist() if item not in found], np.int32)
            if len(left) and len(sources):
                for item, place in zip(left.tolist(), links[kind](left, sources, weights), strict=True):
                    if place != UNKNOWN and not self._share_title(item, sources[place]):
                        found[item] = self._linked(kind, sources[place], own(sources[place]))
        return [found.get(item) or self.general(item) for item in items.tolist()]

    def general(self, item: int) -> Reason:
        """Return a reason that is the same for every user."""
        if item in self._trending:
            return Reason("trending", reason_text="Trending")
        if self._state.counts.table[USERS, item] >= self._popular_from:
            return Reason("popular", reason_text="Popular")
        return Reason()

    @lazy
    def _popular_from(self) -> float:
        users = self._state.counts.table[USERS]
        return max(
            FEWEST_FOR_POPULAR, float(np.quantile(users[users > 0], 1 - POPULAR_SHARE, method="higher"))
        )

    @lazy
    def _event_shares(self) -> Array:
        users = len(self._state.users)
        events = grown(self._state.store.arrays.length, users)[:users]
        return np.asarray(events / events.sum())

    def _own_events(self, row: int, item: int) -> list[int]:
        """Return the user's events on an item, or none if they ever spoke against it."""
        timelines, events = self._queries.timelines, self._queries.timelines.events(row)
        own: list[int] = (events.start + (timelines.item[events] == item).nonzero()[0]).tolist()
        return [] if own and timelines.weight[own].min() < 0 else own

    def _sources(self, row: int) -> tuple[Array, Array]:
        """Return the user's items that weigh most, less those that they rated below their mean."""
        timelines, history = self._queries.timelines, self._queries.history.weights
        events = timelines.events(row)
        items, ratings = timelines.item[events], timelines.rating[events]
        weights = history.recent[events] + history.lasting[events]
        weights[np.isin(items, items[timelines.weight[events] < 0])] = 0
        if not np.isnan(ratings).all():
            weights[ratings < np.nanmean(ratings) - 1e-9] = 0
        best = np.argsort(-weights, kind="stable")[: min(_MOST_SOURCES, np.count_nonzero(weights))]
        return items[best], weights[best]

    def _by_words(self, items: Array, sources: Array, weights: Array) -> Array:
        if not self._state.catalogue:
            return np.full(len(items), UNKNOWN)
        cosines = pair_cosines(self._context.get(Words).vectors, items, sources)
        scores = np.where(cosines >= _LEAST_COSINE, cosines * np.sqrt(weights), 0)
        return best_on_same_subject(self._state, items, sources, scores)

    def _by_users(self, items: Array, sources: Array, weights: Array) -> Array:
        both, listed, given, shares = shared_users(
            self._state.interactions, items, writable(sources, np.int32), self._event_shares
        )
        product = np.outer(listed, given).clip(min=1)
        # Busy users choose any two items together, so chance is reckoned from each user's share of events.
        by_chance = np.outer(listed, np.maximum(shares, given / len(self._state.users)))
        holds = (both > FEWEST_OTHERS) & (both >= LEAST_LIFT * by_chance)  # One of them may be the reader.
        scores = holds * both / np.sqrt(product) * np.sqrt(weights)
        return np.where(holds.any(axis=1), scores.argmax(axis=1), UNKNOWN)

    def _share_title(self, item: int, other: int) -> bool:
        """Tell whether a reason that names the other item would seem to name the item itself."""
        title, others = (self._state.catalogue.title(self._state.items.ids[each]) for each in (item, other))
        return bool(title) and title == others

    def _own_item(self, events: list[int]) -> Reason:
        return Reason("your_item", reason_text=f"You {self._action(events).format('this')} before")

    def _linked(self, kind: str, source: int, events: list[int]) -> Reason:
        """Return the reason that names the `source`. It is one of the user's own if it has `events`."""
        item = str(self._state.items.ids[source])
        title = self._state.catalogue.title(item)
        if events:
            name = f"“{title}”" if title else "a related item"
            did = self._action(events).format(name)
            # Items that share users may share no subject, and then a bare "because" reads as a mistake.
            text = f"Because you {did}" if kind == "similar_to" else f"You {did}, and others chose both"
            return Reason(f"{kind}_yours", item, title, text)
        words = "Similar to" if kind == "similar_to" else "Often chosen with"
        return Reason(kind, item, title, f"{words} {f'“{title}”' if title else 'your choice'}")

    def _action(self, events: list[int]) -> str:
        timelines = self._queries.timelines
        if not np.isnan(timelines.rating[events]).all():
            return "rated {}"
        done = set(timelines.meaning[events].tolist())
        return next(
            (words for meaning, words in _ACTIONS.items() if meaning in done), "showed interest in {}"
        )
