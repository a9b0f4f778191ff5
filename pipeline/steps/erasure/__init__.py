"""Removes users from all that temporec keeps for a name.

The list comes first, and all else follows from it alone. So any later call or run can finish an erasure.
"""

from contextlib import closing
from typing import Any

from pipeline.config.models import trained_models
from pipeline.config.settings import Settings
from pipeline.data.posted.databases import Listed
from pipeline.data.posted.store import EventStore
from pipeline.errors import InputError
from pipeline.home import STORE_VARIABLE
from pipeline.recommender.inputs import distinct_ids
from pipeline.steps.erasure import listing, visitors
from pipeline.steps.erasure.outcome import Erasure
from pipeline.steps.forgotten import is_erasure_pending
from pipeline.steps.snapshots import snapshot_folder
from pipeline.store import Store
from pipeline.tracking import location
from pipeline.tracking.lock import name_lock
from pipeline.tracking.registry import Registered, registered_names


def forget(
    users: Any, name: str | None = None, *, yes: bool = False, delete_unloadable: bool = False
) -> Erasure:
    """Remove users from the home, MLflow and the event store, and leave them out from now on.

    users: their ids.
    name: which log's. It may be left out where there is only one.
    yes: without it nothing changes, and the answer says what would.
    delete_unloadable: delete the files of models that have these users and no longer load, except champions.
    """
    ids = [user for user in distinct_ids(users) if user]
    if not ids:
        raise InputError("There is no id among the users to forget.")
    name = _checked(name)
    joined = listing.with_joined_ids(name, ids)
    listed = listing.add_to_list(name, joined) if yes else Listed(frozenset(joined), 0, 0)
    return _erase(name, ids, listed, yes, delete_unloadable)


def finish_erasure(name: str) -> Erasure:
    """Finish an erasure that a run held up, or that was cut short."""
    if not is_erasure_pending(name):
        return Erasure()
    return _erase(name, [], listing.add_to_list(name, []), yes=True)


def _erase(name: str, ids: list[str], listed: Listed, yes: bool, delete_unloadable: bool = False) -> Erasure:
    # MLflow and the models take seconds to import, and servers should not wait for that.
    from pipeline.steps.erasure.everywhere import erase

    with name_lock(name):
        return erase(name, ids, listed, yes, delete_unloadable)


def _checked(name: str | None) -> str:
    """Return the name to erase from. Refuse a wrong one, where erasing nothing would look like success."""
    # MLflow is asked only where it must be, as the users are not on the list yet.
    names = [] if name else registered_names()
    if name is None and len(names) > 1:
        raise InputError(f"There are models for several logs. Give the name of one: {', '.join(names)}.")
    name = Settings.parse({"name": name or names[0]} if name or names else {}).name
    store = Store()
    if any(map(store.exists, (snapshot_folder(name), f"reports/{name}", f"forgotten/{name}"))):
        return name
    has_models = any(Registered(name, model).entry() for model in trained_models())
    if has_models and not location.is_in_home():
        raise InputError(f"{store.url} has no snapshot of {name}. Set {STORE_VARIABLE} as it is for runs.")
    with closing(EventStore(name)) as events:
        if not (has_models or events.head().position or visitors.has_any(name)):
            raise InputError(f"Nothing is kept under the name {name!r} in {store.url}. Check the name.")
    return name
