"""Reads the events that attribution needs, from the event store and from a run's log."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.events import FIELDS
from pipeline.data.id_set import IdSet, id_hashes
from pipeline.data.log import Array, EventLog
from pipeline.data.parts import PartedLog
from pipeline.data.posted.databases import in_parts, marks_for
from pipeline.data.posted.rows import SCHEMA, SQL_COLUMNS, Row, rows_of, table_of
from pipeline.data.posted.store import EventStore
from pipeline.data.times import EARLIEST, LATEST
from pipeline.data.units import SECOND
from pipeline.online.exported import is_made_here
from pipeline.online.served import Search

# Only these events can decide another's credit.
_WITH_LIST_OR_VALUE = "(field_list <> '' OR field_value IS NOT NULL)"
_PAGE = 20_000
_LAST_POSITION = 2**62
_ODD = 1_000_003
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
    tables = f"""
    CREATE TABLE IF NOT EXISTS temporec_tallies (name TEXT PRIMARY KEY, position BIGINT NOT NULL);
    CREATE INDEX IF NOT EXISTS temporec_events_user ON temporec_events (name, user_id, time)
        WHERE {_WITH_LIST_OR_VALUE}
    """

    def unpruned(self, since: int, after: int = 0, until: int = _LAST_POSITION) -> Iterator[list[Event]]:
        """Yield pages of the events between two positions that happened from `since` on.

        One that names a list also counts if it only arrived since then, as its sender's clock may be wrong.
        Those of the type `impression` are passed over, as they may be most of the store.
        """
        while page := self._query(
            f"SELECT position, received, {SQL_COLUMNS} FROM temporec_events"
            " WHERE name = ? AND position > ? AND position <= ? AND event <> 'impression'"
            " AND (time >= ? OR received >= ? AND field_list <> '') ORDER BY position LIMIT ?",
            *(self.name, after, until, since, since, _PAGE),
        ):
            yield [_event(row[2:], row[1]) for row in page]
            after = page[-1][0]

    def find(self, searches: Sequence[Search]) -> Iterator[Event]:
        """Yield the unpruned events with a list or a value that these searches find."""
        for part in in_parts(searches):
            # CROSS JOIN makes SQLite start from the searches.
            found = self._query(
                f"WITH wanted (who, what, start, stop) AS (VALUES {marks_for(part)})"
                f" SELECT DISTINCT received, {SQL_COLUMNS} FROM wanted CROSS JOIN temporec_events"
                " WHERE name = ? AND user_id = who AND time BETWEEN start AND stop AND item_id = what"
                f" AND {_WITH_LIST_OR_VALUE}",
                *(value for search in part for value in search),
                self.name,
            )
            yield from (_event(row[1:], row[0]) for row in found)

    def of_basket(self, users: Sequence[str], basket: str) -> Iterator[Event]:
        """Yield these users' unpruned events that have this basket and a value."""
        for user in users if self._exists() else ():
            # Without a range of times, SQLite would pass over the index and read every event.
            found = self._query(
                f"SELECT received, {SQL_COLUMNS} FROM temporec_events WHERE name = ? AND user_id = ?"
                " AND time BETWEEN ? AND ? AND basket = ? AND field_value IS NOT NULL",
                *(self.name, user, EARLIEST, LATEST, basket),
            )
            yield from (_event(row[1:], row[0]) for row in found)

    def claim(self, received_from: int, received_by: int) -> tuple[int, int]:
        """Return the positions after and up to which the caller alone should tally events.

        Only a name's first call heeds `received_from`. Later ones go on where the last one ended.
        """
        query = "SELECT position FROM temporec_tallies WHERE name = ?"
        if not self._exists() or self._query(query, self.name) == [(self.head().position,)]:
            return 0, 0
        with self._transaction() as database:
            end = self._head(database).position
            found = database.run(query, self.name) or database.run(
                "SELECT position FROM temporec_events WHERE name = ? AND received < ?"
                " ORDER BY position DESC LIMIT 1",
                *(self.name, received_from),
            )
            after = min(found[0][0], end) if found else 0
            too_new = database.run(
                "SELECT position - 1 FROM temporec_events WHERE name = ? AND position > ? AND position <= ?"
                " AND received > ? ORDER BY position LIMIT 1",
                *(self.name, after, after + _PAGE, received_by),
            )
            until = too_new[0][0] if too_new else min(end, after + _PAGE)
            database.run(
                "INSERT INTO temporec_tallies VALUES (?, ?)"
                " ON CONFLICT (name) DO UPDATE SET position = excluded.position",
                *(self.name, until),
            )
        return after, until


class EventTable:
    """Keeps the events from a time on, and all those with a value. They stay in Arrow until asked for."""

    def __init__(self, tables: Iterable[pa.Table], since: int) -> None:
        wanted = (pc.field("timestamp") >= since) | pc.field("value").is_valid()
        self._table = pa.concat_tables([SCHEMA.empty_table(), *(table.filter(wanted) for table in tables)])

    def __len__(self) -> int:
        return len(self._table)

    def pages(self, since: int) -> Iterator[list[Event]]:
        table = self._table.filter((pc.field("timestamp") >= since) & (pc.field("event") != "impression"))
        return (_events(table.slice(start, _PAGE)) for start in range(0, len(table), _PAGE))

    def find(self, searches: Sequence[Search]) -> list[Event]:
        """Return the events with a list or a value that these searches' users had with their items."""
        if not len(self._table) or not searches:
            return []
        users, items = zip(*{(search.user, search.item) for search in searches}, strict=True)
        pairs = pa.table([users, items], schema=pa.schema([SCHEMA.field("user"), SCHEMA.field("item")]))
        theirs = self._table.join(pairs, ["user", "item"], join_type="left semi", use_threads=False)
        return _events(theirs.filter((pc.field("list") != "") | pc.field("value").is_valid()))


def listed_in(log: PartedLog | None) -> Iterator[pa.Table]:
    """Yield a log's events with the items that their users met in a served or exported list, and acted on."""
    if log is None:
        return
    acted, wanted = IdSet(), IdSet()
    for part in log.logs():
        is_action = (
            (part.event.vocabulary.ids != "impression")[part.event.codes] if part.event else slice(None)
        )
        acted.add(_pairs(part)[is_action])
    for part in log.logs():
        if lists := part.texts("list"):
            is_listed = np.array([is_made_here(list_id) for list_id in lists.vocabulary.ids], bool)
            pairs = _pairs(part)[is_listed[lists.codes]]
            wanted.add(pairs[acted.has(pairs)])
    for part in log.logs() if wanted else ():
        rows = np.flatnonzero(wanted.has(_pairs(part)))
        for start in range(0, len(rows), _PAGE):
            yield table_of(rows_of(part.take(rows[start : start + _PAGE])))


def _pairs(log: EventLog) -> Array:
    """Return a hash of each event's user and item."""
    return np.asarray(id_hashes(log.users.ids)[log.user] * _ODD + id_hashes(log.items.ids)[log.item])


def _events(table: pa.Table) -> list[Event]:
    return list(map(_event, zip(*table.to_pydict().values(), strict=True)))


def _event(row: Row, received: int | None = None) -> Event:
    """Return a stored row as an event.

    A time in whole seconds may stand for any moment of that second. Without allowing for that, a quick click
    would seem to come before its list.
    """
    user, item, time, kind, quantity, list_id, value = (row[at] for at in _AT)
    latest = time if time % SECOND else time + SECOND - 1
    moment = max(time, min(latest, received or latest))
    return Event(user, item, time, kind, quantity, list_id, value, moment, row)
