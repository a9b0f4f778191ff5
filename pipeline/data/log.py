"""The event log that everything else works on."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array = NDArray[Any]

# Times are microseconds since 1970, UTC.
SECOND = 1_000_000
DAY = 86_400 * SECOND
UNKNOWN = -1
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

    def lookup(self, ids: Iterable[str]) -> Array:
        """Each id's position, or UNKNOWN."""
        positions = self._positions
        return np.array([positions.get(text, UNKNOWN) for text in ids], dtype=np.int32)

    def compacted(self, codes: Array) -> tuple["Vocabulary", Array]:
        """Only the ids that `codes` use, and the codes renumbered to match."""
        used = np.bincount(codes, minlength=len(self)) > 0
        return Vocabulary(self.ids[used]), (np.cumsum(used, dtype=np.int32) - 1)[codes]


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
    rating: Array | None  # float64; None in a log of purchases or plays
    declared_scale: tuple[float, float] | None = None

    @classmethod
    def from_columns(
        cls, user: Any, item: Any, time: Any, rating: Any = None, scale: tuple[float, float] | None = None
    ) -> "EventLog":
        """From clean columns in any row order: text ids, microseconds and finite ratings."""
        users, user_codes = Vocabulary.encode(user)
        items, item_codes = Vocabulary.encode(item)
        ratings = None if rating is None else np.asarray(rating, dtype=np.float64)
        return cls(users, items, user_codes, item_codes, np.asarray(time, np.int64), ratings, scale).ordered()

    def ordered(self, rows: Array | None = None) -> "EventLog":
        """These rows, or all, sorted and with exact repeats collapsed.

        One sort by time does most of the work. Ties are then settled in stretches that fit the cache.
        """
        rows = np.argsort(self.time) if rows is None else rows[np.argsort(self.time[rows])]
        time = self.time[rows]
        edges = np.unique(np.searchsorted(time, time[::_STRETCH]))
        kept = [rows[:0]]
        for start, stop in pairwise([*edges, len(rows)]):
            part = rows[start:stop]
            keys = [time[start:stop], self.user[part].astype(np.int64) * len(self.items) + self.item[part]]
            keys += [] if self.rating is None else [self.rating[part]]
            order = np.lexsort(keys[::-1])
            repeat = np.logical_and.reduce([np.diff(key[order]) == 0 for key in keys])
            kept.append(part[order[np.append(True, ~repeat)]])
        return self.take(np.concatenate(kept))

    def __len__(self) -> int:
        return len(self.time)

    def take(self, rows: Array | slice) -> "EventLog":
        """These rows, with vocabularies that hold only their ids."""
        users, user = self.users.compacted(self.user[rows])
        items, item = self.items.compacted(self.item[rows])
        rating = None if self.rating is None else self.rating[rows]
        return EventLog(users, items, user, item, self.time[rows], rating, self.declared_scale)

    def until(self, time: int) -> "EventLog":
        """The events at or before `time`."""
        return self.take(slice(np.searchsorted(self.time, time, side="right")))

    def between(self, after: int, until: int) -> "EventLog":
        start, stop = np.searchsorted(self.time, [after, until], side="right")
        return self.take(slice(start, stop))

    def latest(self) -> "EventLog":
        """One row per user and item: the last. Ratings that tie for last are averaged."""
        pairs, pair = np.unique(self.user.astype(np.int64) * len(self.items) + self.item, return_inverse=True)
        if len(pairs) == len(self):
            return self
        last_row = np.zeros(len(pairs), dtype=np.int64)
        np.maximum.at(last_row, pair, np.arange(len(self)))
        rows = np.sort(last_row)
        rating = None
        if self.rating is not None:
            tied = self.time == self.time[last_row][pair]
            rating = (np.bincount(pair[tied], self.rating[tied]) / np.bincount(pair[tied]))[pair[rows]]
        user, item, time = self.user[rows], self.item[rows], self.time[rows]
        return EventLog(self.users, self.items, user, item, time, rating, self.declared_scale)

    @cached_property
    def scale(self) -> tuple[float, float] | None:
        """The declared rating scale, or else the one that the ratings span."""
        if self.rating is None or not len(self):
            return None
        return self.declared_scale or (float(self.rating.min()), float(self.rating.max()))

    def digest(self) -> str:
        """A hash of the content, whatever file it came from."""
        digest = hashlib.sha256(repr(self.declared_scale).encode())
        for vocabulary in (self.users, self.items):
            digest.update(repr(vocabulary.ids.tolist()).encode())
        for column in (self.user, self.item, self.time, self.rating):
            if column is not None:
                digest.update(np.ascontiguousarray(column).data)
        return digest.hexdigest()[:20]

    def to_frame(self) -> pd.DataFrame:
        """Columns user, item, rating (if the log has ratings) and timestamp."""
        columns: dict[str, Any] = {
            "user": pd.array(self.users.ids, dtype="str").take(self.user),
            "item": pd.array(self.items.ids, dtype="str").take(self.item),
        }
        if self.rating is not None:
            columns["rating"] = self.rating
        columns["timestamp"] = pd.DatetimeIndex(self.time.view("datetime64[us]"), tz="UTC")
        return pd.DataFrame(columns)


def iso_time(time: int) -> str:
    return f"{np.datetime64(int(time) // SECOND, 's')}Z"
