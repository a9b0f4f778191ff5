"""Reads from the event store what attribution needs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow.compute as pc

from pipeline.data.events import FIELDS
from pipeline.data.posted.databases import in_parts, marks_for
from pipeline.data.posted.rows import SQL_COLUMNS, Row
from pipeline.data.posted.store import EventStore
from pipeline.data.units import SECOND
from pipeline.online.served import Search

# The events that can decide another's credit.
WITH_LIST_OR_VALUE = "(field_list <> '' OR field_value IS NOT NULL)"
_PAGE = 20_000
_AT = [FIELDS.index(name) for name in ("user", "item", "timestamp", "event", "quantity", "list", "value")]


class Event(NamedTuple):
    user: str
    item: str
    time: int
    type: str
    quantity: float | None
    list: str
    value: float | None
    moment: int  # the latest time at which it may have happened
    row: Row  # all its fields, which tell it from other events


class StoredEvents(EventStore):
    def since(self, time: int, only_with_list: bool = False) -> Iterator[Event]:
        """Yield the events from this time on. One that is pruned meanwhile may come twice."""
        condition, position = " AND field_list <> ''" * only_with_list, 0
        while page := self._query(
            f"SELECT position, received, {SQL_COLUMNS} FROM temporec_events"
            f" WHERE name = ? AND position > ? AND time >= ?{condition} ORDER BY position LIMIT ?",
            *(self.name, position, time, _PAGE),
        ):
            yield from (event_of(row[2:], row[1]) for row in page)
            position = page[-1][0]
        for table in self.pruned_tables():
            columns = table.filter(pc.field("timestamp") >= time).to_pydict().values()
            yield from map(event_of, zip(*columns, strict=True))

    def find(self, searches: Sequence[Search]) -> Iterator[Event]:
        """Yield the unpruned events with a list or a value that these searches find."""
        for part in in_parts(searches):
            # CROSS JOIN makes SQLite start from the searches.
            found = self._query(
                f"WITH wanted (who, what, start, stop) AS (VALUES {marks_for(part)})"
                f" SELECT received, {SQL_COLUMNS} FROM wanted CROSS JOIN temporec_events"
                f" WHERE name = ? AND user_id = who AND time BETWEEN start AND stop AND item_id = what"
                f" AND {WITH_LIST_OR_VALUE}",
                *(value for search in part for value in search),
                self.name,
            )
            yield from (event_of(row[1:], row[0]) for row in found)


def event_of(row: Row, received: int | None = None) -> Event:
    """Return a stored row as an event.

    A time in whole seconds may stand for any moment of that second. Without allowing for that, a quick click
    would seem to come before its list.
    """
    user, item, time, kind, quantity, list_id, value = (row[at] for at in _AT)
    latest = time if time % SECOND else time + SECOND - 1
    moment = max(time, min(latest, received or latest))
    return Event(user, item, time, kind, quantity, list_id, value, moment, row)
