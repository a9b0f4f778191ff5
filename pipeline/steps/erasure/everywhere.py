"""Searches every place for the users on the list, removes them, and searches again."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from mlflow.exceptions import MlflowException

from pipeline.data.log import UNKNOWN, Vocabulary
from pipeline.data.posted.databases import Listed
from pipeline.data.secrets import scrub
from pipeline.errors import InputError, RunError
from pipeline.home import local_lock
from pipeline.steps.erasure import in_home, in_mlflow, in_store, listing, visitors
from pipeline.steps.erasure.in_event_store import EventStoreSearch
from pipeline.steps.erasure.outcome import Erasure
from pipeline.steps.forgotten import forgotten_users
from pipeline.steps.removal import Removal
from pipeline.steps.snapshots import accepted, open_snapshot
from pipeline.tracking import location, runs
from pipeline.tracking.holdings import Holdings


def erase(name: str, ids: list[str], listed: Listed, yes: bool, delete_unloadable: bool) -> Erasure:
    """Erase all users on the list, or say what would go. The caller holds the lock under which runs begin.

    ids: those that were asked for.
    listed: what this erasure added to the list, or would add.
    """
    erasure, not_in_log = Erasure(waits_for_run=runs.is_busy(name)), _not_in_last_log(name, ids)
    forgotten = forgotten_users(name).adding(list(listed.users))
    with suppress(RunError):  # The search of the event store reports it.
        joined = visitors.ids_joined_to(name, forgotten)
        if len(longer := forgotten.adding(joined)) > len(forgotten):
            listed = listing.add_to_list(name, joined) if yes else listed
            forgotten = forgotten_users(name) if yes else longer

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

    def stored(search: EventStoreSearch, held: Holdings, may_delete: bool) -> list[Iterator[Removal]]:
        """Return a search for the users in each place that may be on another machine."""
        return [
            *search.removals(),
            visitors.in_table(name, forgotten),
            in_mlflow.models(name, held, forgotten, erasure.waits_for_run, may_delete),
            in_mlflow.records(held, forgotten),
            in_store.removals(name, forgotten, erasure.waits_for_run),
        ]

    # Names share the home's scratch folder, which each erasure both uses and empties.
    with local_lock("erasure"):
        held, search = Holdings.of(name), EventStoreSearch(name, forgotten, listed)
        local = in_home.checkpoints(name), in_home.removals(held, forgotten)
        for removals in (*stored(search, held, delete_unloadable), *local):
            attempt(partial(carry_out, removals))
        if yes and not erasure.failed:
            # A store may refuse without an error, as S3 does when several objects are deleted at once.
            for removals in stored(search, Holdings.of(name), may_delete=False):
                attempt(partial(verify, removals))
    if yes and not erasure.failed and not erasure.waits_for_run:
        listing.mark_erased(name, forgotten)
    erasure.unknown = _not_among(search.posters, not_in_log)
    return erasure


def _not_in_last_log(name: str, users: list[str]) -> list[str]:
    """Return the users who have no events there, so that a misspelt id does not pass for an erased one."""
    with suppress(InputError, RunError):  # The search of the store reports these.
        if users and (last := accepted(name)):
            for part in reversed(open_snapshot(name, last.snapshot).parts):
                users = users and _not_among(part.load().users.ids, users)
    return users


def _not_among(known: Iterable[str], users: list[str]) -> list[str]:
    codes = Vocabulary(known).lookup(users)
    return [user for user, code in zip(users, codes, strict=True) if code == UNKNOWN]
