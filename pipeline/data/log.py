"""The event log that everything else works on."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from pipeline.data.ids import without_float
from pipeline.kernels import Array as Array

if TYPE_CHECKING:
    from pipeline.data.catalogue import Catalogue

# Times are microseconds since 1970, UTC.
SECOND = 1_000_000
DAY = 86_400 * SECOND
UNKNOWN = -1
# A basket with no user is a user of its own: this space, then its id. Real ids are trimmed of it.
GUEST = "\u3000"
OPTIONAL_COLUMNS = ("rating", "event", "quantity", "basket")
_STRETCH = 32_768


class Vocabulary:
    """A two-way map between text ids and the positions 0..n-1."""

    def __init__(self, ids: Iterable[str]) -> None:
        self.ids: Array = np.asarray(ids if isinstance(ids, np.ndarray) else list(ids), dtype=object)

    @classmethod
    def encode(cls, ids: Any) -> tuple["Vocabulary", Array]:
        """The sorted vocabulary of a column of text ids, and each row's position in it."""
        codes, distinct = pd.factorize(pd.Series(ids).astype("str"), sort=True)
        return cls(np.asarray(distinct, dtype=object)), codes.astype(np.int32)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {text: position for position, text in enumerate(self.ids)}

    @cached_property
    def _floats(self) -> dict[str, str]:
        """The ids that are written as floats, under the whole numbers that they stand for."""
        return {whole: text for text in self.ids if (whole := without_float(text)) != text}

    def __contains__(self, text: str) -> bool:
        return text in self._positions

    def spelling(self, text: str) -> str:
        """The id as it is held here: 12 for 12.0, unless there is a 12.0."""
        if text in self._positions or (text := without_float(text)) in self._positions:
            return text
        return self._floats.get(text, text)

    def lookup(self, ids: Iterable[str]) -> Array:
        """Each id's position under any of its spellings, or UNKNOWN."""
        positions = self._positions
        found = [positions[t] if t in positions else positions.get(self.spelling(t), UNKNOWN) for t in ids]
        return np.array(found, dtype=np.int32)

    def compacted(self, codes: Array) -> tuple["Vocabulary", Array]:
        """Only the ids that `codes` use, and the codes renumbered to match."""
        used = np.bincount(codes, minlength=len(self)) > 0
        if used.all():
            return self, codes.astype(np.int32, copy=False)
        return Vocabulary(self.ids[used]), (np.cumsum(used, dtype=np.int32) - 1)[codes]


class Coded(NamedTuple):
    """A column of text. A row that has none holds the empty text."""

    vocabulary: Vocabulary
    codes: Array

    @classmethod
    def of(cls, texts: Any) -> "Coded":
        return cls(*Vocabulary.encode(texts))

    def take(self, rows: Array | slice) -> "Coded":
        return Coded(*self.vocabulary.compacted(self.codes[rows]))

    def with_guests(self, rows: Array, basket: "Coded") -> "Coded":
        """These users, with the guest of its basket in each of `rows`."""
        guests, codes = basket.take(rows), self.codes.copy()
        codes[rows] = len(self.vocabulary) + guests.codes
        ids, merged = Vocabulary.encode(np.concatenate([self.vocabulary.ids, GUEST + guests.vocabulary.ids]))
        return Coded(*ids.compacted(merged[codes]))

    def texts(self) -> Any:
        return pd.array(self.vocabulary.ids, dtype="str").take(self.codes)


@dataclass(frozen=True, eq=False)
class EventLog:
    """Who had what and when, in order of time and without exact repeats.

    Rows with one timestamp are stored in order of id so that a log has a single form.
    That order means nothing, and no model may read meaning into it.
    """

    users: Vocabulary
    items: Vocabulary
    user: Array  # int32 positions in `users`
    item: Array  # int32 positions in `items`
    time: Array  # int64
    rating: Array | None  # float64; NaN where an event has none, and None where none has
    declared_scale: tuple[float, float] | None = None
    event: Coded | None = None  # the type: view, purchase, refund
    quantity: Array | None = None  # float64; NaN where an event has none
    basket: Coded | None = None  # an order or session
    weight: Array | None = None  # how much interest each event shows. Only a model's log has it.
    catalogue: "Catalogue | None" = None  # It may lack items of the log, and hold others.

    @classmethod
    def from_columns(
        cls,
        user: Any,
        item: Any,
        time: Any,
        rating: Any = None,
        scale: tuple[float, float] | None = None,
        *,
        event: Any = None,
        quantity: Any = None,
        basket: Any = None,
    ) -> "EventLog":
        """From clean columns in any row order: text ids, microseconds, and numbers that are finite or NaN."""
        users, user_codes = Vocabulary.encode(user)
        items, item_codes = Vocabulary.encode(item)
        rating, quantity = (None if v is None else np.asarray(v, np.float64) for v in (rating, quantity))
        event, basket = (None if texts is None else Coded.of(texts) for texts in (event, basket))
        time = np.asarray(time, np.int64)
        return cls(
            users, items, user_codes, item_codes, time, rating, scale, event, quantity, basket
        ).ordered()

    def ordered(self, rows: Array | None = None) -> "EventLog":
        """These rows, or all, sorted and with exact repeats collapsed.

        One sort by time does most of the work. Ties are then settled in stretches that fit the cache.
        """
        if rows is None and (self.time[1:] > self.time[:-1]).all():  # As a request's few events mostly are.
            return self.take(np.arange(len(self)))
        rows = np.argsort(self.time) if rows is None else rows[np.argsort(self.time[rows])]
        time = self.time[rows]
        edges = np.unique(np.searchsorted(time, time[::_STRETCH]))
        kept = [rows[:0]]
        for start, stop in pairwise([*edges, len(rows)]):
            part = rows[start:stop]
            keys = [time[start:stop], self.user[part].astype(np.int64) * len(self.items) + self.item[part]]
            keys += [np.nan_to_num(column[part], nan=np.inf, posinf=np.inf) for column in self._details]
            order = np.lexsort(keys[::-1])
            repeat = np.logical_and.reduce([key[order[1:]] == key[order[:-1]] for key in keys])
            kept.append(part[order[np.append(True, ~repeat)]])
        return self.take(np.concatenate(kept))

    @property
    def _details(self) -> list[Array]:
        """The optional columns that the log has, as numbers."""
        columns = (getattr(self, name) for name in self.optional_columns)
        return [column.codes if isinstance(column, Coded) else column for column in columns]

    def __len__(self) -> int:
        return len(self.time)

    @cached_property
    def is_guest(self) -> Array:
        """Per user: whether it is a basket with no user. Guests teach the item side and get no lists."""
        return np.array([user.startswith(GUEST) for user in self.users.ids], dtype=bool)

    def take(self, rows: Array | slice) -> "EventLog":
        """These rows, with vocabularies that hold only their ids."""
        users, user = self.users.compacted(self.user[rows])
        items, item = self.items.compacted(self.item[rows])
        rating, quantity, weight = (
            None if c is None else c[rows] for c in (self.rating, self.quantity, self.weight)
        )
        if rating is not None and len(rating) and np.isnan(rating).all():
            rating = None
        event, basket = (None if c is None else c.take(rows) for c in (self.event, self.basket))
        time, optional = self.time[rows], (event, quantity, basket, weight, self.catalogue)
        return EventLog(users, items, user, item, time, rating, self.declared_scale, *optional)

    def some_users(self, most: int, guests: bool = False) -> Array:
        """The rows of up to `most` users. By a hash of the id, so any log has much the same."""
        users = np.flatnonzero(~self.is_guest | guests)
        if len(users) > most:
            users = users[np.argsort(pd.util.hash_array(self.users.ids[users]))[:most]]
        return np.flatnonzero(np.isin(self.user, users))

    def without_guests(self) -> "EventLog":
        return self.take(~self.is_guest[self.user]) if self.is_guest.any() else self

    def rated(self) -> "EventLog":
        """The events that have a rating."""
        unrated = np.ones(len(self), dtype=bool) if self.rating is None else np.isnan(self.rating)
        return self.take(~unrated) if unrated.any() else self

    def until(self, time: int) -> "EventLog":
        """The events at or before `time`."""
        return self.take(slice(np.searchsorted(self.time, time, side="right")))

    def between(self, after: int, until: int) -> "EventLog":
        start, stop = np.searchsorted(self.time, [after, until], side="right")
        return self.take(slice(start, stop))

    @cached_property
    def most_repeats(self) -> int:
        """The most events that one user has of one item."""
        from pipeline.kernels.order import most_equal  # Numba is slow to import, and reading needs none.

        return most_equal(self.user, self.item)

    def latest(self) -> "EventLog":
        """One row per user and item: the last. Its rating is the last given; those that tie are averaged."""
        from pipeline.kernels.order import pair_order

        if self.most_repeats <= 1:
            return self
        pair = self.user.astype(np.int64) * len(self.items) + self.item
        order = pair_order(self.user, self.item)
        is_last = np.diff(pair[order], append=-1) != 0
        rows = np.flatnonzero(np.bincount(order[is_last]))
        if self.rating is None:
            return self.take(rows)
        pair[order] = np.cumsum(is_last) - is_last
        rated, last = np.flatnonzero(~np.isnan(self.rating)), np.zeros(len(rows), dtype=np.int64)
        np.maximum.at(last, pair[rated], rated)
        tied = rated[self.time[rated] == self.time[last][pair[rated]]]
        total, count = (np.bincount(pair[tied], values, len(rows)) for values in (self.rating[tied], None))
        return replace(self.take(rows), rating=(total / np.where(count, count, np.nan))[pair[rows]])

    @cached_property
    def scale(self) -> tuple[float, float] | None:
        """The declared rating scale, or else the one that the ratings span."""
        if self.rating is None or not len(self):
            return None
        return self.declared_scale or (float(np.nanmin(self.rating)), float(np.nanmax(self.rating)))

    @property
    def optional_columns(self) -> list[str]:
        """The names of the optional columns that the log has."""
        return [name for name in OPTIONAL_COLUMNS if getattr(self, name) is not None]

    def digest(self) -> str:
        """Return a hash of the events and of their columns' names, whatever file they came from."""
        return hashlib.sha256(repr([self.values_digest, *self.optional_columns]).encode()).hexdigest()[:20]

    @cached_property
    def values_digest(self) -> str:
        """A hash of the events' values alone. Releases up to 0.2.0 named snapshots by it."""
        digest = hashlib.sha256(repr(self.declared_scale).encode())
        for vocabulary in (self.users, self.items, *(c.vocabulary for c in (self.event, self.basket) if c)):
            digest.update(repr(vocabulary.ids.tolist()).encode())
        for column in (self.user, self.item, self.time, *self._details):
            digest.update(np.ascontiguousarray(column).data)
        return digest.hexdigest()[:20]

    def to_frame(self) -> pd.DataFrame:
        """Columns user, item and timestamp, and those of rating, event, quantity and basket that it has."""
        columns: dict[str, Any] = {
            "user": Coded(Vocabulary(np.where(self.is_guest, "", self.users.ids)), self.user).texts(),
            "item": Coded(self.items, self.item).texts(),
            "rating": self.rating,
            "timestamp": pd.DatetimeIndex(self.time.view("datetime64[us]"), tz="UTC"),
            "event": self.event and self.event.texts(),
            "quantity": self.quantity,
            "basket": self.basket and self.basket.texts(),
        }
        return pd.DataFrame({name: column for name, column in columns.items() if column is not None})


def iso_time(time: int) -> str:
    return f"{np.datetime64(int(time) // SECOND, 's')}Z"
