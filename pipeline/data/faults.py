"""Finds the rows of a log that cannot be events, and why."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipeline.config.reading import DataSettings
from pipeline.data.cells import Cells
from pipeline.data.cleaning import Ids, is_blank
from pipeline.data.details import Details, has_text
from pipeline.data.log import Array, Coded, Column, EventLog
from pipeline.data.names import plain
from pipeline.data.roles import IdColumn, Ratings, number_range
from pipeline.data.spill import Spill
from pipeline.data.tallies import row_hashes
from pipeline.data.times import (
    UNREADABLE,
    are_recent,
    is_placeholder,
    last_usual_time,
    latest_plausible,
    matches,
)

NO_USER = "no user"
NO_ITEM = "the event is about no item"
MALFORMED = "the row does not fit the table's columns"
FAR_AHEAD = "the timestamp is over a year after the rest of the log"
OFF_SCALE = "the rating is off the scale"
FUTURE = "the timestamp is in the future"
PLACEHOLDER = "the timestamp is a placeholder"


class Judged(NamedTuple):
    """One chunk's rows as events, in the source's order. A guest still has the id that stands for no user."""

    log: EventLog
    is_guest: Array
    reason: Array  # each row's place among the `reasons`, or -1 if it is kept
    reasons: list[str]

    def who(self) -> Array:
        """Return a number for each row's user or guest, which is the same in every chunk."""
        if self.log.basket is None or not self.is_guest.any():
            return self.log.user.astype(np.int64)
        return np.where(self.is_guest, row_hashes(self.log.basket).view(np.int64), self.log.user)


class Judge:
    """Settles what only the whole source can tell, and then judges one chunk after another."""

    def __init__(
        self,
        cells: Cells,
        users: IdColumn,
        items: IdColumn,
        times: Spill[Array],
        ratings: Spill[Ratings] | None,
        details: Details,
        settings: DataSettings,
    ) -> None:
        self._cells, self._users, self._items, self._times = cells, users, items, times
        self._ratings, self._details, self._settings = ratings, details, settings
        self._is_rated = ratings is not None and not all(np.isnan(chunk.values).all() for chunk in ratings)
        self._has_guests = bool(users.blanks) and "basket" in details.fields
        self._usual_ratings = (np.nan, np.nan)
        if ratings is not None and self._has_guests:
            self._usual_ratings = number_range(
                r.values[~ids.blank] for r, ids in zip(ratings, users, strict=True)
            )
        self._types_with_items: set[str] = set()
        if items.blanks and "event" in details.fields:
            for types, ids in zip(details.texts("event"), items, strict=True):
                self._types_with_items.update(types.take(~ids.blank).vocabulary.ids)

        self._now, self._is_recent = latest_plausible(), are_recent(times)
        self._last = last_usual_time((t[(t != UNREADABLE) & (t <= self._now)] for t in times), len(cells))
        self._impossible_times = dict.fromkeys((FUTURE, PLACEHOLDER), 0)
        for time, ids in zip(times, users, strict=True):
            for why, rows in self._impossible(time).items():
                self._impossible_times[why] += int(np.count_nonzero(rows & ~ids.blank & (time != UNREADABLE)))

    def __iter__(self) -> Iterator[Judged]:
        return map(self._judged, range(len(self._times)), self._users, self._items, self._times)

    def _judged(self, at: int, users: Ids, items: Ids, times: Array) -> Judged:
        fields, faults_of_fields = self._details.chunk(at)
        # A row gets the first reason that applies. Guests are settled below.
        faults = {MALFORMED: self._cells.chunks.chunk(at).is_malformed, NO_USER: users.blank}
        faults |= {NO_ITEM: self._itemless(at, items, fields.get("event")), "no item": items.blank}
        for role, ids in (("user", users), ("item", items)):
            faults |= {f"the {role} id {why}": rows for why, rows in ids.faults.items()}
        if plain(self._cells.columns["item"]) in ("items", "itemids"):
            faults["the item is a list"] = matches(self._cells.chunks.cells("item", at), "[,;|]")
        if (timeless := times == UNREADABLE).any():
            faults["no timestamp"] = is_blank(self._cells.chunks.cells("timestamp", at))
            faults["the timestamp is not a time"] = timeless
        ratings, scale = None, self._settings.rating_scale if self._is_rated else None
        if self._ratings is not None:
            values, faults["the rating is not a number"] = self._ratings[at]
            ratings = values if self._is_rated else None
        faults |= faults_of_fields
        if ratings is not None and scale and self._settings.off_scale == "reject":
            faults[OFF_SCALE] = (ratings < scale[0]) | (ratings > scale[1])
        # A few impossible times are strays. Many stay in the log, where validation names them.
        allowed = self._settings.max_rejected_share * (len(self._cells) - self._users.blanks)
        for why, rows in self._impossible(times).items():
            faults[why] = rows if self._impossible_times[why] <= allowed else rows & users.blank
        faults[FAR_AHEAD] = (times > self._last) & (times <= self._now)

        is_guest = np.zeros(len(times), bool)
        if self._has_guests and isinstance(basket := fields["basket"], Coded):
            is_guest = users.blank & has_text(basket)
            is_guest &= ~np.logical_or.reduce([rows for why, rows in faults.items() if why != NO_USER])
            if ratings is not None:
                is_guest &= ~((ratings < self._usual_ratings[0]) | (ratings > self._usual_ratings[1]))
            faults[NO_USER] = users.blank & ~is_guest
        reason = np.full(len(times), -1, np.int8)
        for number, rows in reversed(list(enumerate(faults.values()))):
            reason[rows] = number
        user, item = Coded(users.vocabulary, users.codes), Coded(items.vocabulary, items.codes)
        log = EventLog.of(user, item, times, {"rating": ratings, **fields}, scale)
        return Judged(log, is_guest, reason, list(faults))

    def _impossible(self, times: Array) -> dict[str, Array]:
        return {FUTURE: times > self._now, PLACEHOLDER: is_placeholder(times) & self._is_recent}

    def _itemless(self, at: int, items: Ids, types: Column | None) -> Array:
        """Return the rows that say that they have no item, or whose type never has one, as with a search."""
        if not items.blank.any():
            return items.blank
        text = self._cells.chunks.cells("item", at)
        rows = ~is_blank(text) & ~matches(text, r"\\N")
        if isinstance(types, Coded):
            never_has = [bool(name) and name not in self._types_with_items for name in types.vocabulary.ids]
            rows |= np.array(never_has)[types.codes]
        return np.asarray(items.blank & rows)
