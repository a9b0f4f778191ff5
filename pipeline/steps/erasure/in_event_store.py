"""Erasure in the event store: posted events, served lists, attributes and logins."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from pipeline.data.forgotten import Forgotten
from pipeline.data.ids import without_float
from pipeline.data.posted.connections import patiently
from pipeline.data.posted.databases import Listed
from pipeline.data.posted.store import EventStore
from pipeline.data.posted.users import UserStore
from pipeline.errors import RunError
from pipeline.online.served import ServedLists
from pipeline.steps.erasure.visitors import ids_joined_to
from pipeline.steps.removal import Removal
from pipeline.words import counted


class EventStoreSearch:
    """One search for the users. The rows go first, and then their bytes, once for all tables."""

    def __init__(self, name: str, forgotten: Forgotten, listed: Listed) -> None:
        self._name, self._forgotten, self._listed = name, forgotten, listed
        self.posters: set[str] = set()  # the ids that were found with events or logins
        self._others: set[str] = set()

    def removals(self) -> list[Iterator[Removal]]:
        return [self._events(), self._lists(), self._attributes_and_logins(), self._bytes()]

    def _events(self) -> Iterator[Removal]:
        """Yield the removal of the users' events. Even with none, the store must take the list."""
        with closing(EventStore(self._name)) as events:
            counts = events.of_forgotten(self._forgotten)
            self.posters |= counts.keys()
            what = counted(counts.total(), "posted event") * bool(counts)
            yield _removal(what, partial(events.forget if counts else events.refuse, self._forgotten))

    def _lists(self) -> Iterator[Removal]:
        with closing(ServedLists(self._name)) as lists:
            if counts := lists.of_forgotten(self._forgotten):
                self._others |= counts.keys()
                what = counted(sum(counts.values()), "served list")
                yield _removal(what, partial(lists.forget, self._forgotten))

    def _attributes_and_logins(self) -> Iterator[Removal]:
        with closing(UserStore(self._name)) as store:
            if not self._forgotten.among(ids_joined_to(self._name, self._forgotten)).all():
                raise RunError("A login has joined another id to one of these users meanwhile.")
            users, logins = store.holdings(self._forgotten)
            self._others.update(users)
            ids = (user for login in logins for user in (login.anonymous, login.user))
            self.posters.update(user for user in ids if user in self._forgotten)
            parts = [f"the posted attributes of {counted(len(users), 'user')}"] * bool(users)
            parts += [counted(len(logins), "login")] * bool(logins)
            if parts:
                yield _removal(" and ".join(parts), partial(store.forget, self._forgotten))

    def _bytes(self) -> Iterator[Removal]:
        users = self._listed.users | self.posters | self._others
        listed = self._listed._replace(users=users.union(map(without_float, users)))
        with closing(EventStore(self._name)) as events:
            yield _removal("", partial(events.purge, listed))


def _removal(what: str, remove: Callable[[], object]) -> Removal:
    return Removal(what, partial(patiently, remove))
