"""Erasure of users' attributes and logins."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

from pipeline.data.forgotten import Forgotten
from pipeline.data.posted.users import UserStore
from pipeline.shop.visitors import publish_table, stored_table, table_key
from pipeline.steps.removal import Removal
from pipeline.store import Store
from pipeline.words import counted


def has_any(name: str) -> bool:
    """Tell whether attributes or logins were ever stored under this name."""
    with closing(UserStore(name)) as store:
        return bool(store.read(with_attributes=False).revision.number) or Store().exists(table_key(name))


def ids_joined_to(name: str, forgotten: Forgotten) -> list[str]:
    """Return the users on the list whom a login names, and all ids that logins have joined to them."""
    with closing(UserStore(name)) as store:
        named = (user for login in store.logins_naming(forgotten) for user in (login.anonymous, login.user))
        users = [user for user in named if user in forgotten]
        return store.logins_around(users).same_people(users)


def in_table(name: str, forgotten: Forgotten) -> Iterator[Removal]:
    store = Store()
    for key in store.walk(table_key(name).rpartition("/")[0]):
        if "/." in key:  # What a writer that was killed has left.
            yield Removal(key, partial(store.remove, key))
    table = stored_table(name)
    if (left := table.without(forgotten)) is not table:
        what = f"{counted(len(table) - len(left), 'row')} of {table_key(name)}"
        yield Removal(what, partial(publish_table, name, left))
