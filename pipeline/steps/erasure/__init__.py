"""Removes users from all that temporec keeps for a name.

The list comes first, and all else follows from it alone. So any later call or run can finish an erasure.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from mlflow.exceptions import MlflowException

from pipeline.config.models import trained_models
from pipeline.config.settings import Settings
from pipeline.data.forgotten import Forgotten
from pipeline.data.log import UNKNOWN, Vocabulary
from pipeline.data.posted.store import EventStore
from pipeline.data.posted.users import posted_logins
from pipeline.data.secrets import scrub
from pipeline.errors import InputError, RunError
from pipeline.home import STORE_VARIABLE, local_lock
from pipeline.online.served import ServedLists
from pipeline.recommender.inputs import distinct_ids
from pipeline.steps.erasure import in_home, in_mlflow, in_store, visitors
from pipeline.steps.forgotten import forgotten_users, is_erasure_pending, save_forgotten
from pipeline.steps.removal import Removal
from pipeline.steps.snapshots import last_accepted, snapshot_folder
from pipeline.store import Store
from pipeline.tracking import location, runs
from pipeline.tracking.holdings import Holdings
from pipeline.tracking.lock import name_lock
from pipeline.tracking.registry import Registered, registered_names
from pipeline.words import counted


@dataclass
class Erasure:
    """What an erasure removed, or would remove."""

    removed: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    waits_for_run: bool = False  # A run is under way, and erases the rest when it ends.
    unknown: list[str] = field(default_factory=list)  # no event of theirs is in the last log, or was posted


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
    with name_lock(name):
        unknown = _without_events(name, ids)
        return replace(
            _erase(name, forgotten_users(name).adding(ids), yes, delete_unloadable), unknown=unknown
        )


def finish_erasure(name: str) -> Erasure:
    """Finish an erasure that a run held up, or that was cut short."""
    if not is_erasure_pending(name):
        return Erasure()
    with name_lock(name):
        return _erase(name, forgotten_users(name), yes=True)


def _checked(name: str | None) -> str:
    """Return the name to erase from. Refuse a wrong one, where erasing nothing would look like success."""
    names = registered_names()
    if name is None and len(names) > 1:
        raise InputError(f"There are models for several logs. Give the name of one: {', '.join(names)}.")
    name = Settings.parse({"name": name or names[0]} if name or names else {}).name
    store = Store()
    has_files = any(map(store.exists, (snapshot_folder(name), f"reports/{name}", f"forgotten/{name}")))
    has_models = any(Registered(name, model).entry() for model in trained_models())
    if has_models and not has_files and not location.is_in_home():
        raise InputError(f"{store.url} has no snapshot of {name}. Set {STORE_VARIABLE} as it is for runs.")
    with closing(EventStore(name)) as events:
        if not (has_files or has_models or events.head().position or visitors.has_any(name)):
            raise InputError(f"Nothing is kept under the name {name!r} in {store.url}. Check the name.")
    return name


def _without_events(name: str, users: list[str]) -> list[str]:
    """Return the users who have no events, so that a misspelt id does not pass for an erased one."""
    known = []
    with suppress(InputError, RunError), closing(EventStore(name)) as events:  # The erasure reports these.
        known += events.everything()["user"].unique().to_pylist()
        known += log.users.ids.tolist() if (log := last_accepted(name)) else []
        known += (user for login in posted_logins(name) for user in (login.anonymous, login.user))
    return [
        user for user, code in zip(users, Vocabulary(known).lookup(users), strict=True) if code == UNKNOWN
    ]


def _erase(name: str, forgotten: Forgotten, yes: bool, delete_unloadable: bool = False) -> Erasure:
    """Erase the users, or list what would go. The caller holds the lock under which runs begin."""
    erasure = Erasure(waits_for_run=runs.is_busy(name))
    with suppress(RunError):  # `visitors.in_posts` reports it.
        forgotten = visitors.with_other_ids(forgotten, posted_logins(name))
    if yes:
        save_forgotten(name, forgotten, is_erased=False)

    def attempt(step: Callable[[], object]) -> bool:
        """Record a step's failure and go on, so that one place cannot keep the user in the others."""
        try:
            step()
        except (InputError, RunError, OSError, MlflowException) as error:
            erasure.failed.append(scrub(str(error), location.tracking_uri()))
            return False
        return True

    def carry_out(removals: Iterator[Removal]) -> None:
        for removal in removals:
            if not yes or attempt(removal.remove):
                erasure.removed += [removal.what] * bool(removal.what)

    def verify(removals: Iterator[Removal]) -> None:
        for what in (removal.what for removal in removals if removal.what):
            erasure.removed = [done for done in erasure.removed if done != what]
            erasure.failed.append(f"Still there: {what}. Check the permission to write and delete there.")

    # Names share the home's scratch folder, which each erasure both uses and empties.
    with local_lock("erasure"):
        held, is_busy = Holdings.of(name), erasure.waits_for_run
        stored = _stored(name, held, forgotten, is_busy, delete_unloadable)
        for removals in (*stored, in_home.removals(held, forgotten)):
            attempt(partial(carry_out, removals))
        if yes and not erasure.failed:
            # A store may refuse without an error, as S3 does when several objects are deleted at once.
            for removals in _stored(name, Holdings.of(name), forgotten, is_busy):
                attempt(partial(verify, removals))
    if yes and not erasure.failed and not erasure.waits_for_run:
        save_forgotten(name, forgotten, is_erased=True)
    return erasure


def _stored(
    name: str, held: Holdings, forgotten: Forgotten, is_busy: bool, delete_unloadable: bool = False
) -> list[Iterator[Removal]]:
    """Return a search for the users in each place that may be on another machine."""
    return [
        _posted_events(name, forgotten),
        _served_lists(name, forgotten),
        visitors.in_posts(name, forgotten),
        visitors.in_table(name, forgotten),
        in_mlflow.models(name, held, forgotten, is_busy, delete_unloadable),
        in_mlflow.records(held, forgotten),
        in_store.removals(name, forgotten, is_busy),
    ]


def _served_lists(name: str, forgotten: Forgotten) -> Iterator[Removal]:
    with closing(ServedLists(name)) as lists:
        if found := sum(lists.of_forgotten(forgotten).values()):
            yield Removal(counted(found, "served list"), lambda: lists.forget(forgotten))


def _posted_events(name: str, forgotten: Forgotten) -> Iterator[Removal]:
    """Yield the removal of the users' posted events.

    Even with none, the store takes the list, so that it refuses their events and servers drop them.
    """
    with closing(EventStore(name)) as events:
        counts = events.everything()["user"].to_pandas().value_counts()
        found = int(counts[forgotten.among(counts.index.tolist())].sum())
        yield Removal(counted(found, "posted event") * bool(found), lambda: events.forget(forgotten))
