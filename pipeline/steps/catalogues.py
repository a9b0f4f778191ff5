"""A run's catalogue: the log's own descriptions, then what `items` gives, then the posted changes."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from pipeline.config.project import with_secrets
from pipeline.config.settings import Settings
from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.changes import Change, as_catalogue
from pipeline.data.lists import read_catalogue
from pipeline.data.log import SECOND, UNKNOWN, EventLog
from pipeline.data.names import listed
from pipeline.data.posted.items import ItemStore, posted_changes
from pipeline.steps import snapshots
from pipeline.words import counted


class Gathered(NamedTuple):
    log: EventLog  # with the whole catalogue
    given: Catalogue  # by `items`, in this run or an earlier one
    notes: list[str]


def gather(settings: Settings, log: EventLog) -> Gathered:
    last, notes = snapshots.last_items(settings.name), []
    if settings.items:
        given = read_catalogue(with_secrets(settings.items), settings, log.items)
    elif settings.accept_data_change and last and not _still_applies(last, log):
        given, notes = (
            EMPTY,
            ["The last run's catalogue is dropped, as the log may be another. Give --items."],
        )
    else:
        given = last
    whole, posted = given.filled_from(log.catalogue), posted_changes(settings.name)
    if posted:
        whole = whole.changed(as_catalogue([*posted, *_overruled(posted, last, given)], whole))
    if set(whole.columns) - {whole.name_of("title")} or posted:
        kept = ", kept from the last run" * bool(given and not settings.items)
        changed = f"; {counted(len({change.item for change in posted}), 'item')} posted" * bool(posted)
        notes.append(
            f"Catalogue{kept}: {counted(len(whole), 'item')}, with {listed(list(whole.columns))}{changed}."
        )
    return Gathered(replace(log, catalogue=whole or None), given, notes)


def overrule_posted(name: str, items: str | None, read_at: float) -> None:
    """Replace the posted values that the source has changed, so that every version sees the new ones.

    Call it for a catalogue that is about to be accepted.
    """
    last, given = snapshots.last_items(name), snapshots.open_catalogue(name, items)
    with closing(ItemStore(name)) as store:
        store.overrule(_overruled(store.read().changes, last, given), int(read_at * SECOND))


def _overruled(posted: Sequence[Change], last: Catalogue, given: Catalogue) -> list[Change]:
    """Return the source's new values for posted cells. A posted value stands until the source changes it."""
    overruled = []
    for column in {change.column for change in posted} if last else ():
        items = [change.item for change in posted if change.column == column]
        before, now = (each.column(column, each.ids.lookup(items)) for each in (last, given))
        overruled += [
            Change(item, column, new)
            for item, old, new in zip(items, before, now, strict=True)
            if new not in ("", old)
        ]
    return overruled


def _still_applies(catalogue: Catalogue, log: EventLog) -> bool:
    """Tell whether an earlier run's catalogue should be used for this log.

    Ids can match by chance. That is worth the risk for stock and prices, and not for titles alone.
    """
    has_more = bool(set(catalogue.columns) - {catalogue.name_of("title")})
    return has_more and (catalogue.ids.lookup(log.items.ids) != UNKNOWN).mean() > 0.5
