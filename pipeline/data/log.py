"""The event log, which is the form of events that reading, fitting and serving all work on."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np
import pandas as pd

from pipeline.config.event_fields import OPTIONAL_FIELDS
from pipeline.data import duplicates
from pipeline.data.catalogue import Catalogue
from pipeline.data.units import DAY as DAY
from pipeline.data.units import SECOND as SECOND
from pipeline.data.vocabulary import GUEST as GUEST
from pipeline.data.vocabulary import UNKNOWN as UNKNOWN
from pipeline.data.vocabulary import Coded as Coded
from pipeline.data.vocabulary import Column as Column
from pipeline.data.vocabulary import Vocabulary as Vocabulary
from pipeline.errors import InputError
from pipeline.kernels import Array as Array


def is_all_blank(column: Column) -> bool:
    """Tell whether a column holds no value."""
    return not any(column.vocabulary.ids) if isinstance(column, Coded) else bool(np.isnan(column).all())


class Earlier(Protocol):
    """Users' events from before a log's first. `EarlierEvents` says what each method does."""

    def users(self) -> Iterator[list[str]]: ...
    def of_users(self, users: Sequence[str], items: Vocabulary | None = None) -> "EventLog": ...
    def of_item(self, item: str) -> "EventLog": ...
    def newest(self, count: int) -> Iterator["EventLog"]: ...
    def without(self, users: Iterable[str]) -> "Earlier": ...
    def save(self, path: Path) -> None: ...


@dataclass(frozen=True, eq=False, init=False)
class EventLog:
    """Users' events with items, in order of time and without duplicates.

    Rows with one timestamp are stored in order of id so that a log has a single form.
    That order means nothing, and no model may read meaning into it.
    """

    users: Vocabulary
    items: Vocabulary
    user: Array  # int32 positions in `users`
    item: Array  # int32 positions in `items`
    time: Array  # int64
    fields: Mapping[str, Column]  # the optional fields that it has, in the order of OPTIONAL_FIELDS
    declared_scale: tuple[float, float] | None
    weight: Array | None  # how much interest each event shows. Only a model's log has it.
    catalogue: Catalogue | None  # It may lack items of the log, and hold others.
    earlier: Earlier | None  # what users did before, if the log is a window of a longer one

    def __init__(
        self,
        users: Vocabulary,
        items: Vocabulary,
        user: Array,
        item: Array,
        time: Array,
        fields: Mapping[str, Column | None] | None = None,
        declared_scale: tuple[float, float] | None = None,
        weight: Array | None = None,
        catalogue: Catalogue | None = None,
        earlier: Earlier | None = None,
        **changed: Column | None,
    ) -> None:
        """A field given by keyword overrules `fields`, so that `replace(log, rating=None)` drops ratings."""
        given = {**(fields or {}), **changed}
        if unknown := given.keys() - OPTIONAL_FIELDS.keys():
            raise InputError(
                f"This temporec knows no event field {min(unknown)!r}. "
                "If a later release stored these events, use that one."
            )
        kept = {name: given[name] for name in OPTIONAL_FIELDS if given.get(name) is not None}
        vars(self).update(users=users, items=items, user=user, item=item, time=time, fields=kept)
        vars(self).update(declared_scale=declared_scale, weight=weight, catalogue=catalogue, earlier=earlier)

    @classmethod
    def from_columns(
        cls,
        user: Any,
        item: Any,
        time: Any,
        rating: Any = None,
        scale: tuple[float, float] | None = None,
        **others: Any,
    ) -> "EventLog":
        """Make a log from clean columns in any row order. Other optional fields are given by their names.

        Ids are text, times are microseconds, and numbers are finite or NaN.
        """
        fields: dict[str, Column | None] = {
            name: Coded.of(values) if OPTIONAL_FIELDS[name].is_text else np.asarray(values, np.float64)
            for name, values in {"rating": rating, **others}.items()
            if values is not None
        }
        return cls.of(Coded.of(user), Coded.of(item), np.asarray(time, np.int64), fields, scale).ordered()

    @classmethod
    def from_lists(
        cls,
        user: Sequence[str],
        item: Sequence[str],
        time: Sequence[int],
        fields: Mapping[str, Sequence[Any]],
    ) -> "EventLog":
        """Make a log of a few events, in the order given. A blank text is empty, and a blank number None."""
        columns: dict[str, Column | None] = {}
        for name, values in fields.items():
            if OPTIONAL_FIELDS[name].is_text:
                columns[name] = Coded.of_few(values) if any(values) else None
            elif values.count(None) < len(values):
                columns[name] = np.array(values, np.float64)
        return cls.of(Coded.of_few(user), Coded.of_few(item), np.array(time, np.int64), columns)

    @classmethod
    def of(
        cls,
        user: Coded,
        item: Coded,
        time: Array,
        fields: Mapping[str, Column | None],
        scale: tuple[float, float] | None = None,
    ) -> "EventLog":
        """Make a log of these columns as they are, without sorting them."""
        return cls(user.vocabulary, item.vocabulary, user.codes, item.codes, time, fields, scale)

    def numbers(self, name: str) -> Array | None:
        """Return the column of a field that holds numbers, or None if the log lacks it."""
        return cast("Array | None", self.fields.get(name))

    def texts(self, name: str) -> Coded | None:
        """Return the column of a field that holds text, or None if the log lacks it."""
        return cast("Coded | None", self.fields.get(name))

    @property
    def rating(self) -> Array | None:
        """Each event's rating, or NaN. It is None if no event has one."""
        return self.numbers("rating")

    @property
    def event(self) -> Coded | None:
        """Each event's type, such as view, purchase or refund."""
        return self.texts("event")

    @property
    def quantity(self) -> Array | None:
        return self.numbers("quantity")

    @property
    def basket(self) -> Coded | None:
        """Each event's order or session."""
        return self.texts("basket")

    def ordered(self, rows: Array | None = None) -> "EventLog":
        """Return these rows, or all, in order of time and without duplicates."""
        return self.take(duplicates.distinct_rows(self.user, self.item, self.time, self.fields, rows))

    @cached_property
    def details_hash(self) -> Array:
        """A hash of each event's optional fields. With the user, item and time, it tells duplicates."""
        return duplicates.details_hash(self.fields, len(self))

    def __len__(self) -> int:
        return len(self.time)

    @cached_property
    def is_guest(self) -> Array:
        """Whether each user is a basket with no user. Guests teach about items and get no lists."""
        return np.array([user.startswith(GUEST) for user in self.users.ids], dtype=bool)

    def all_users(self) -> Array:
        """Return the ids of the users, and then of those who have only earlier events. Guests are none."""
        earlier = (np.array(users, object) for users in (self.earlier.users() if self.earlier else ()))
        only_earlier = (users[self.users.lookup(users) == UNKNOWN] for users in earlier)
        return np.concatenate([self.users.ids[~self.is_guest], *only_earlier])

    def take(self, rows: Array | slice) -> "EventLog":
        """Return these rows, with vocabularies that hold only their ids."""
        users, user = self.users.compacted(self.user[rows])
        items, item = self.items.compacted(self.item[rows])
        fields = {name: c.take(rows) if isinstance(c, Coded) else c[rows] for name, c in self.fields.items()}
        if "rating" in fields and len(user) and is_all_blank(fields["rating"]):
            del fields["rating"]
        time, weight = self.time[rows], None if self.weight is None else self.weight[rows]
        others = self.declared_scale, weight, self.catalogue, self.earlier
        return EventLog(users, items, user, item, time, fields, *others)

    def some_users(self, most: int, guests: bool = False) -> Array:
        """Return the rows of up to `most` users. A hash of the id picks them, so logs mostly agree."""
        users = np.flatnonzero(~self.is_guest | guests)
        if len(users) > most:
            users = users[np.argsort(pd.util.hash_array(self.users.ids[users]))[:most]]
        return np.flatnonzero(np.isin(self.user, users))

    def without_guests(self) -> "EventLog":
        return self.take(~self.is_guest[self.user]) if self.is_guest.any() else self

    def rated(self) -> "EventLog":
        """Return the events that have a rating."""
        unrated = np.ones(len(self), dtype=bool) if self.rating is None else np.isnan(self.rating)
        return self.take(~unrated) if unrated.any() else self

    def until(self, time: int) -> "EventLog":
        """Return the events at or before `time`."""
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
        """Return the last event of each user and item, with the last rating given. Ties are averaged."""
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
        last_events, rating = self.take(rows), (total / np.where(count, count, np.nan))[pair[rows]]
        return replace(last_events, fields={**last_events.fields, "rating": rating})

    @cached_property
    def scale(self) -> tuple[float, float] | None:
        """The declared rating scale, or else the one that the ratings span."""
        if self.rating is None or not len(self):
            return None
        return self.declared_scale or (float(np.nanmin(self.rating)), float(np.nanmax(self.rating)))

    @property
    def optional_columns(self) -> list[str]:
        """The names of the optional fields in which some event has a value."""
        return [name for name, column in self.fields.items() if not is_all_blank(column)]

    def digest(self) -> str:
        """Return a hash of the events and of their columns' names, whatever file they came from."""
        return hashlib.sha256(repr([self.values_digest, *self.optional_columns]).encode()).hexdigest()[:20]

    @cached_property
    def values_digest(self) -> str:
        """A hash of the events' values, without their columns' names."""
        digest = hashlib.sha256(repr(self.declared_scale).encode())
        columns: list[Column] = [Coded(self.users, self.user), Coded(self.items, self.item), self.time]
        columns += [self.fields[name] for name in self.optional_columns]
        for column in columns:
            if isinstance(column, Coded):
                digest.update(repr(column.vocabulary.ids.tolist()).encode())
        for column in columns:
            digest.update(np.ascontiguousarray(column.codes if isinstance(column, Coded) else column).data)
        return digest.hexdigest()[:20]

    def to_frame(self) -> pd.DataFrame:
        """Return a table with the columns user, item and timestamp, and one for each optional field."""
        columns: dict[str, Any] = {
            "user": Coded(Vocabulary(np.where(self.is_guest, "", self.users.ids)), self.user).texts(),
            "item": Coded(self.items, self.item).texts(),
            "rating": self.rating,
            "timestamp": pd.DatetimeIndex(self.time.view("datetime64[us]"), tz="UTC"),
        }
        columns |= {name: c.texts() if isinstance(c, Coded) else c for name, c in self.fields.items()}
        return pd.DataFrame({name: column for name, column in columns.items() if column is not None})


def iso_time(time: int) -> str:
    return f"{np.datetime64(int(time) // SECOND, 's')}Z"
