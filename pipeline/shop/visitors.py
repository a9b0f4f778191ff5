"""Stores a name's table of user attributes, and keeps a process up to date with it and with posted users."""

import threading
import uuid
from contextlib import closing
from functools import cached_property

from pipeline.data.attribute_table import NO_ATTRIBUTES, AttributeTable
from pipeline.data.logins import Logins
from pipeline.data.posted.connections import Connections
from pipeline.data.posted.users import Revision, UserStore
from pipeline.data.visitors import Visitors
from pipeline.store import Store


class FollowedVisitors(Visitors):
    """All models of a process share one. The posts and the table are in two stores, and either may fail."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name, self._revision, self._stamp = name, Revision(), ""
        self._lock, self._listing = threading.Lock(), threading.Lock()

    def follow(self) -> None:
        """Take all that is new from both stores."""
        with closing(self._store) as store:
            self.follow_forgotten(store)
            self.follow_posts(store)
        self.follow_table()

    def follow_forgotten(self, store: Connections) -> bool:
        """Take the list of forgotten users, and return whether it has grown."""
        forgotten = store.forgotten()
        with self._listing:
            # A store that was restored from a backup may have an older list.
            if has_grown := len(forgotten) > len(self.forgotten):
                self.forgotten = forgotten
        return has_grown

    def follow_posts(self, store: UserStore) -> None:
        """Take the attributes and logins that were posted or erased since the last call."""
        with self._lock:
            news = store.read(self._revision)
            if news.starts_over:
                fresh = Visitors()
                fresh.set_attributes(news.attributes)
                changes = len(self._posted) + fresh.changes
                self._posted, self.logins = fresh._posted, Logins(news.logins)
                self.changes += changes
            else:
                self.set_attributes(news.attributes)
                for login in news.logins:
                    self.logins.take(login)
            self._revision = news.revision

    def follow_table(self) -> None:
        """Take the table, if a run or an erasure has replaced it."""
        store, key = Store(), _stamp_key(self._name)
        if (stamp := store.read_text(key) if store.exists(key) else "") != self._stamp:
            self.table, self._stamp = stored_table(self._name), stamp

    @cached_property
    def _store(self) -> UserStore:
        """It is kept between calls, so that it fetches the list of forgotten users only after a change."""
        return UserStore(self._name)


def stored_table(name: str) -> AttributeTable:
    store = Store()
    if not store.exists(table_key(name)):
        return NO_ATTRIBUTES
    with store.reading(table_key(name)) as path:
        return AttributeTable.load(path)


def publish_table(name: str, table: AttributeTable) -> None:
    """Replace the name's table. The caller must hold the name's lock, so that no erasure is undone."""
    store = Store()
    with store.writing(table_key(name)) as path:
        table.save(path)
    store.write_text(_stamp_key(name), uuid.uuid4().hex)


def table_key(name: str) -> str:
    return f"users/{name}/attributes.parquet"


def _stamp_key(name: str) -> str:
    """Return the key of a small file that changes with the table, and is cheap to look at."""
    return f"users/{name}/stamp"
