"""Keeps each name's posted user attributes and logins. Only the newest value of an attribute is kept."""

import json
import uuid
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from pipeline.data import clock
from pipeline.data.forgotten import Forgotten
from pipeline.data.ids import without_float
from pipeline.data.logins import Login, Logins
from pipeline.data.posted.connections import Connections, StoreError
from pipeline.data.posted.databases import Connection, in_parts, marks_for, run_in_parts
from pipeline.data.user_updates import UserUpdate

FORMAT_VERSION = 1
_LOGINS = "SELECT anonymous_id, user_id, time, latest FROM temporec_logins WHERE name = ?"


class Revision(NamedTuple):
    """How far a reader has come. Each write has the next number, and a deletion starts a new series."""

    series: str = ""
    number: int = 0


class UserNews(NamedTuple):
    """What has changed since a revision."""

    revision: Revision
    starts_over: bool = False  # whether this is all that the store holds, and replaces what the reader has
    attributes: Sequence[tuple[str, str, tuple[str, ...]]] = ()  # each with its user, name and values
    logins: Sequence[Login] = ()


class UserStore(Connections):
    """Safe for any number of threads and processes. Ids are spelled as `checked_id` returns them."""

    tables = """
    CREATE TABLE IF NOT EXISTS temporec_attributes (
        name TEXT NOT NULL, user_id TEXT NOT NULL, field TEXT NOT NULL, value TEXT NOT NULL,
        revision BIGINT NOT NULL, PRIMARY KEY (name, user_id, field)
    );
    CREATE INDEX IF NOT EXISTS temporec_attributes_revision ON temporec_attributes (name, revision);
    CREATE TABLE IF NOT EXISTS temporec_logins (
        name TEXT NOT NULL, anonymous_id TEXT NOT NULL, user_id TEXT NOT NULL, time BIGINT NOT NULL,
        latest BIGINT NOT NULL, revision BIGINT NOT NULL, PRIMARY KEY (name, anonymous_id, time)
    );
    CREATE INDEX IF NOT EXISTS temporec_logins_revision ON temporec_logins (name, revision);
    CREATE INDEX IF NOT EXISTS temporec_logins_user ON temporec_logins (name, user_id);
    CREATE TABLE IF NOT EXISTS temporec_user_revisions (
        name TEXT PRIMARY KEY, format INTEGER NOT NULL, series TEXT NOT NULL, number BIGINT NOT NULL
    )
    """

    def put(self, updates: Sequence[UserUpdate]) -> None:
        """Store all of the updates or none, and return once they are on disk. Forgotten users are dropped."""
        with self._transaction() as database:
            forgotten, now = self._list(database), clock.now()
            updates = [update for update in updates if not forgotten or update.user not in forgotten]
            cells = {
                (update.user, field): json.dumps(values, ensure_ascii=False)
                for update in updates
                for field, values in update.attributes.items()
            }
            joins = [update for update in updates if update.anonymous and update.anonymous not in forgotten]
            logins = self._logins_from(
                database, [id_ for each in joins for id_ in (each.anonymous, each.user)]
            )
            added = (logins.add(each.anonymous, each.user, each.time or now) for each in joins)
            changed = {(login.anonymous, login.time): login for login in added if login}
            if not (cells or changed):
                return
            last = self._revision(database)
            revision = Revision(last.series or uuid.uuid4().hex, last.number + 1)
            _upsert(
                database,
                "temporec_attributes",
                [(self.name, *key, value, revision.number) for key, value in cells.items()],
                "(name, user_id, field) DO UPDATE SET value = excluded.value, revision = excluded.revision"
                " WHERE temporec_attributes.value <> excluded.value",
            )
            _upsert(
                database,
                "temporec_logins",
                [(self.name, *login, revision.number) for login in changed.values()],
                "(name, anonymous_id, time)"
                " DO UPDATE SET latest = excluded.latest, revision = excluded.revision",
            )
            self._set_revision(database, revision)

    def read(self, after: Revision = Revision(), with_attributes: bool = True) -> UserNews:  # noqa: B008
        """Return what has changed since `after`. It starts over after an erasure or a restore."""
        if not self._exists():
            return UserNews(after)
        with self._reading() as database:
            # Rows of a write that commits meanwhile are read again next time, which does no harm.
            revision = self._revision(database)
            if revision == after:
                return UserNews(after)
            starts_over = revision.series != after.series or revision.number < after.number
            since = 0 if starts_over else after.number
            query = "SELECT user_id, field, value FROM temporec_attributes WHERE name = ? AND revision > ?"
            cells = database.run(query, self.name, since) if with_attributes else []
            logins = database.run(f"{_LOGINS} AND revision > ? ORDER BY revision", self.name, since)
        attributes = [(user, field, tuple(json.loads(value))) for user, field, value in cells]
        return UserNews(revision, starts_over, attributes, [Login(*row) for row in logins])

    def logins(self) -> Logins:
        """Return all logins. Their `member` tells whose an event is, whatever id it was recorded under."""
        return Logins(self.read(with_attributes=False).logins)

    def logins_around(self, users: Iterable[str]) -> Logins:
        """Return the logins that name these ids, and every id that those lead to in either direction."""
        if not self._exists():
            return Logins()
        with self._reading() as database:
            return self._logins_from(database, map(without_float, users), ("anonymous_id", "user_id"))

    def holdings(self, forgotten: Forgotten) -> tuple[list[str], list[Login]]:
        """Return those of these users who have attributes, and the logins that name any of them."""
        pages = self._paged("SELECT user_id FROM temporec_attributes WHERE name = ?", "user_id")
        users = dict.fromkeys(user for (user,) in pages if user in forgotten)
        return list(users), self.logins_naming(forgotten)

    def logins_naming(self, forgotten: Forgotten) -> list[Login]:
        rows = self._paged(_LOGINS, "anonymous_id")
        return [Login(*row) for row in rows if row[0] in forgotten or row[1] in forgotten]

    def forget(self, forgotten: Forgotten) -> None:
        """Delete these users' attributes and logins, between `EventStore.refuse` and `purge`."""
        users, logins = self.holdings(forgotten)
        if users or logins:
            with self._transaction() as database:
                deletion = "DELETE FROM {} WHERE name = ? AND {}"
                run_in_parts(database, deletion.format("temporec_attributes", "user_id"), users, self.name)
                anonymous = [login.anonymous for login in logins]
                run_in_parts(
                    database, deletion.format("temporec_logins", "anonymous_id"), anonymous, self.name
                )
                self._set_revision(database, Revision(uuid.uuid4().hex, self._revision(database).number))

    def _logins_from(
        self, database: Connection, users: Iterable[str], columns: Sequence[str] = ("anonymous_id",)
    ) -> Logins:
        """Return the logins that have these ids in one of `columns`, and those of the ids they lead to."""
        logins, waiting = Logins(), set(users)
        asked: set[str] = set()
        while waiting:
            asked |= waiting
            queries = (f"{_LOGINS} AND {column}" for column in columns)
            rows = [
                row for query in queries for row in run_in_parts(database, query, list(waiting), self.name)
            ]
            for row in rows:
                logins.take(Login(*row))
            waiting = {user for row in rows for user in row[:2]} - asked
        return logins

    def _revision(self, database: Connection) -> Revision:
        query = "SELECT format, series, number FROM temporec_user_revisions WHERE name = ?"
        found = database.run(query, self.name)
        if found and found[0][0] != FORMAT_VERSION:
            raise StoreError(
                f"The users in the event store {self.label} have format {found[0][0]}, and this temporec "
                f"reads format {FORMAT_VERSION}. Use the version that wrote it."
            )
        return Revision(*found[0][1:]) if found else Revision()

    def _set_revision(self, database: Connection, revision: Revision) -> None:
        change = "(name) DO UPDATE SET series = excluded.series, number = excluded.number"
        _upsert(database, "temporec_user_revisions", [(self.name, FORMAT_VERSION, *revision)], change)


def posted_logins(name: str) -> Logins:
    """Return all of a name's logins."""
    with closing(UserStore(name)) as store:
        return store.logins()


def _upsert(database: Connection, table: str, rows: Sequence[tuple[Any, ...]], on_conflict: str) -> None:
    for part in in_parts(rows):
        values = (value for row in part for value in row)
        database.run(f"INSERT INTO {table} VALUES {marks_for(part)} ON CONFLICT {on_conflict}", *values)
