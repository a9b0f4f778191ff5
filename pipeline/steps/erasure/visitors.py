"""Erasure of users' attributes and logins."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

from pipeline.data.forgotten import Forgotten
from pipeline.data.logins import Logins
from pipeline.data.posted.users import UserStore
from pipeline.errors import RunError
from pipeline.shop.visitors import publish_table, stored_table, table_key
from pipeline.steps.removal import Removal
from pipeline.store import Store
from pipeline.words import counted


def has_any(name: str) -> bool:
    """Tell whether attributes or logins were ever stored under this name."""
    with closing(UserStore(name)) as store:
        return bool(store.read(with_attributes=False).revision.number) or Store().exists(table_key(name))


def with_other_ids(forgotten: Forgotten, logins: Logins) -> Forgotten:
    """Return the list with all ids that logins have joined to its users."""
    named = (user for login in logins for user in (login.anonymous, login.user))
    return forgotten.adding(logins.same_people(user for user in named if user in forgotten))


def in_posts(name: str, forgotten: Forgotten) -> Iterator[Removal]:
    with closing(UserStore(name)) as store:
        if len(with_other_ids(forgotten, store.logins())) > len(forgotten):
            raise RunError("A login has joined another id to one of these users meanwhile.")
        users, logins = store.holdings(forgotten)
        parts = [f"the posted attributes of {counted(len(users), 'user')}"] * bool(users)
        parts += [counted(len(logins), "login")] * bool(logins)
        if parts:
            yield Removal(" and ".join(parts), partial(store.forget, forgotten))


def in_table(name: str, forgotten: Forgotten) -> Iterator[Removal]:
    store = Store()
    for key in store.walk(table_key(name).rpartition("/")[0]):
        if "/." in key:  # What a writer that was killed has left.
            yield Removal(key, partial(store.remove, key))
    table = stored_table(name)
    if (left := table.without(forgotten)) is not table:
        what = f"{counted(len(table) - len(left), 'row')} of {table_key(name)}"
        yield Removal(what, partial(publish_table, name, left))
