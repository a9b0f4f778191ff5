"""The log of served lists, which is a table in the event store's database."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any, NamedTuple

import pandas as pd
from pydantic_core import from_json, to_json

from pipeline.data.events import storable
from pipeline.data.forgotten import Forgotten
from pipeline.data.ids import MAX_ID_BYTES
from pipeline.data.posted.connections import Connections, StoreError
from pipeline.data.posted.databases import in_parts, marks_for, run_in_parts
from pipeline.errors import InputError

FORMAT_VERSION = 1
_PAGE = 10_000
# Of one user's lists. Otherwise a crawler would cost its number of events times its number of lists.
_MOST_SEARCHED = 500
_COLUMNS = "id, user_id, time, scenario, model, version, experiment, arm, items, per_item, format"


class Served(NamedTuple):
    """One list, as it was answered."""

    list: str  # its id
    user: str  # empty for a guest, and for a list of similar items
    time: int  # microseconds
    scenario: str
    model: str  # the kind, such as dlda
    version: str
    experiment: str
    arm: str  # empty outside an experiment, and where the items are from both arms
    items: Sequence[str]
    # Each item's own, only where they differ within the list.
    arms: Sequence[str] | None = None
    versions: Sequence[str] | None = None

    def origin_of(self, item: str) -> tuple[str, str]:
        """Return the version and the arm that put an item in the list."""
        return self.origin_at(self.items.index(item)) if item in self.items else (self.version, self.arm)

    def origin_at(self, at: int) -> tuple[str, str]:
        """Return the version and the arm of the item at this index."""
        return self.versions[at] if self.versions else self.version, self.arms[at] if self.arms else self.arm


class Search(NamedTuple):
    """A query for what a user had to do with an item between two times, both included."""

    user: str
    item: str
    start: int
    stop: int


class ServedLists(Connections):
    """Safe for any number of threads and processes."""

    tables = """
    CREATE TABLE IF NOT EXISTS temporec_lists (
        name TEXT NOT NULL, id TEXT NOT NULL, user_id TEXT NOT NULL, time BIGINT NOT NULL,
        scenario TEXT NOT NULL, model TEXT NOT NULL, version TEXT NOT NULL, experiment TEXT NOT NULL,
        arm TEXT NOT NULL, items TEXT NOT NULL, per_item TEXT NOT NULL, format INTEGER NOT NULL,
        PRIMARY KEY (name, id)
    );
    CREATE INDEX IF NOT EXISTS temporec_lists_time ON temporec_lists (name, time);
    CREATE INDEX IF NOT EXISTS temporec_lists_user ON temporec_lists (name, user_id, time)
    """

    def append(self, lists: Sequence[Served]) -> None:
        """Store all of these lists or none. Those that it has, and those of forgotten users, are dropped."""
        rows = [(self.name, *_row(served)) for served in lists]
        if not rows:
            return
        with self._transaction() as database:
            # Read under the lock, so that an erasure either finds these lists or is found by them.
            if forgotten := self._list(database):
                rows = [row for row in rows if row[2] not in forgotten]
            for part in in_parts(rows):
                database.run(
                    f"INSERT INTO temporec_lists (name, {_COLUMNS}) VALUES {marks_for(part)}"
                    " ON CONFLICT DO NOTHING",
                    *chain.from_iterable(part),
                )

    def read(self, since: int | None = None) -> pd.DataFrame:
        """Return a row for each list from this microsecond on, with the fields of `Served` as columns."""
        lists = [served for page in self.pages(since) for served in page]
        return pd.DataFrame(lists, columns=list(Served._fields)).astype({"time": "int64"})

    def pages(self, since: int | None = None) -> Iterator[list[Served]]:
        """Yield the lists from this microsecond on, the oldest first, a bounded number at a time."""
        time, last = since or 0, ""
        condition = "time >= ? AND (time > ? OR id > ?) ORDER BY time, id LIMIT ?"
        while page := self._select(condition, time, time, last, _PAGE):
            yield page
            time, last = page[-1].time, page[-1].list

    def counts(self, since: int) -> dict[tuple[str, str, str], int]:
        """Return the number of lists from this microsecond on, by scenario, model and version."""
        found = self._query(
            "SELECT scenario, model, version, COUNT(*) FROM temporec_lists WHERE name = ? AND time >= ?"
            " GROUP BY scenario, model, version",
            *(self.name, since),
        )
        return {(scenario, model, version): count for scenario, model, version, count in found}

    def find(self, ids: Iterable[str]) -> dict[str, Served]:
        """Return those of these lists that the log has, by their ids."""
        pages = (self._select(f"id IN {marks_for([part])}", *part) for part in in_parts(list(set(ids))))
        return {served.list: served for page in pages for served in page}

    def latest(self, searches: Sequence[Search]) -> list[Served | None]:
        """Return the last list that each search finds, or None."""
        if not self._exists():
            return [None] * len(searches)
        found: list[str] = []
        for part in in_parts(searches):
            # Each item starts a line of the JSON, so `replace` finds exactly that item in both dialects.
            rows = [
                (at, user, "\n" + to_json(item).decode(), start, stop)
                for at, (user, item, start, stop) in enumerate(part)
            ]
            ids = self._query(
                f"WITH wanted (number, who, line, start, stop) AS (VALUES {marks_for(rows)})"
                " SELECT number, (SELECT id FROM (SELECT id, time, items FROM temporec_lists"
                " WHERE name = ? AND user_id = who AND time BETWEEN start AND stop"
                f" ORDER BY time DESC, id DESC LIMIT {_MOST_SEARCHED}) AS recent"
                " WHERE replace(items, line, '') <> items ORDER BY time DESC, id DESC LIMIT 1) FROM wanted",
                *(value for row in rows for value in row),
                self.name,
            )
            found += (list_id or "" for _, list_id in sorted(ids))
        return list(map(self.find(filter(None, found)).get, found))

    def exposures(self, since: int) -> pd.DataFrame:
        """Return how many lists each user has had of each arm from this microsecond on, the earliest first.

        The columns are user, model, experiment, arm, lists, and the times `first` and `last`.
        """
        found = self._query(
            "SELECT user_id, model, experiment, arm, COUNT(*), MIN(time), MAX(time) FROM temporec_lists"
            " WHERE name = ? AND time >= ? AND user_id <> '' AND (arm <> '' OR experiment <> '')"
            " GROUP BY user_id, model, experiment, arm ORDER BY MIN(time)",
            *(self.name, since),
        )
        return pd.DataFrame(found, columns=["user", "model", "experiment", "arm", "lists", "first", "last"])

    def has_any(self, users: Sequence[str], start: int, stop: int) -> bool:
        """Return whether any of these users was served a list from one microsecond up to another."""
        query = "SELECT 1 FROM temporec_lists WHERE name = ? AND time >= ? AND time < ? AND user_id IN"
        return any(
            self._query(f"{query} {marks_for([part])} LIMIT 1", self.name, start, stop, *part)
            for part in in_parts(users)
        )

    def expire(self, before: int) -> None:
        """Delete the lists from before this microsecond, a page at a time so that posts hardly wait."""
        query = "SELECT id FROM temporec_lists WHERE name = ? AND time < ? ORDER BY time LIMIT ?"
        while old := self._query(query, self.name, before, _PAGE):
            self._delete("id", [list_id for (list_id,) in old])

    def of_forgotten(self, forgotten: Forgotten) -> dict[str, int]:
        """Return the number of lists of each forgotten user who has some."""
        rows = self._paged("SELECT user_id FROM temporec_lists WHERE name = ?", "user_id")
        return {user: len(list(own)) for (user,), own in groupby(rows) if user in forgotten}

    def forget(self, forgotten: Forgotten) -> None:
        """Delete these users' lists, between `EventStore.refuse` and `purge`."""
        for users in in_parts(list(self.of_forgotten(forgotten))):
            self._delete("user_id", users)

    def _delete(self, column: str, values: Sequence[str]) -> None:
        with self._transaction() as database:
            run_in_parts(
                database, f"DELETE FROM temporec_lists WHERE name = ? AND {column}", values, self.name
            )

    def _select(self, condition: str, *values: object) -> list[Served]:
        query = f"SELECT {_COLUMNS} FROM temporec_lists WHERE name = ? AND {condition}"
        rows = self._query(query, self.name, *values)
        if other := {row[-1] for row in rows} - {FORMAT_VERSION}:
            raise StoreError(
                f"The event store {self.label} has served lists of format {other.pop()}, and this temporec "
                f"reads format {FORMAT_VERSION}. Use the version that wrote them."
            )
        return list(map(_served, rows))


def _row(served: Served) -> tuple[Any, ...]:
    items = to_json(served.items, indent=0).decode()
    per_item = to_json([served.arms, served.versions]).decode() if served.arms or served.versions else ""
    return served.list, _storable_user(served.user), *served[2:8], items, per_item, FORMAT_VERSION


def _served(row: tuple[Any, ...]) -> Served:
    *about, items, per_item, _ = row
    return Served._make([*about, from_json(items), *(from_json(per_item) if per_item else (None, None))])


def _storable_user(user: str) -> str:
    """Return the id, or the empty text for one that no event could have and that would fail its batch."""
    try:
        return user if len(storable(user).encode()) <= MAX_ID_BYTES else ""
    except InputError:
        return ""
