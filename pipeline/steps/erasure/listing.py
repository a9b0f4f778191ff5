"""Puts users on the list of the forgotten, which is all that servers need to stop using them.

The list has a lock of its own, so that nobody waits for a run or for another erasure to get on it.
"""

from contextlib import AbstractContextManager, closing, suppress

from pipeline.data.forgotten import Forgotten
from pipeline.data.posted.connections import StoreError, patiently
from pipeline.data.posted.databases import Listed
from pipeline.data.posted.store import EventStore
from pipeline.data.posted.users import UserStore
from pipeline.steps.forgotten import forgotten_users, save_forgotten
from pipeline.tracking.lock import name_lock


def with_joined_ids(name: str, users: list[str]) -> list[str]:
    """Return these ids, and all that logins have joined to them."""
    with suppress(StoreError), closing(UserStore(name)) as store:  # The erasure reports a store that fails.
        return store.logins_around(users).same_people(users)
    return users


def add_to_list(name: str, users: list[str]) -> Listed:
    """Add the users to the name's list, and to its copy in the event store."""
    with _lock(name):
        earlier = forgotten_users(name)
        save_forgotten(name, forgotten := earlier.adding(users), is_erased=False)
    with suppress(StoreError), closing(EventStore(name)) as events:
        patiently(lambda: events.refuse(forgotten))
    return Listed(frozenset(users), len(earlier), len(forgotten))


def mark_erased(name: str, forgotten: Forgotten) -> None:
    """Record that nothing is left of these users, unless the list has grown meanwhile."""
    with _lock(name):
        if len(forgotten_users(name)) == len(forgotten):
            save_forgotten(name, forgotten, is_erased=True)


def _lock(name: str) -> AbstractContextManager[object]:
    return name_lock(f"{name}.forgotten")
