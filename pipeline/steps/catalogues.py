"""Reads, checks and accepts a name's catalogue and rules, within a run or on their own."""

import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pipeline.config.project import Layer, anchored, read_project, resolve, with_secrets
from pipeline.config.rules import RuleSettings
from pipeline.config.scenarios import as_scenarios
from pipeline.config.settings import Settings
from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.described import require_chosen
from pipeline.data.lists import read_catalogue
from pipeline.data.log import UNKNOWN, EventLog
from pipeline.data.names import listed
from pipeline.data.posted.items import ItemStore, posted_cells
from pipeline.data.secrets import redact
from pipeline.data.vectors.models import with_embedding_model
from pipeline.errors import InputError, RunError
from pipeline.ranking.rules import CatalogueRules
from pipeline.ranking.statistics.vectors import embed_catalogue
from pipeline.recommender.scenarios import check_scenarios
from pipeline.shop import editions, news
from pipeline.shop.editions import Edition, Entry, Record, Stock
from pipeline.shop.following import unavailable, with_posted
from pipeline.shop.rules import rules_in
from pipeline.steps import rules, snapshots
from pipeline.steps.context import Trigger
from pipeline.steps.layers import chosen_name, refuse_project_only
from pipeline.steps.progress import say
from pipeline.steps.scenarios import settle_scenarios
from pipeline.tracking.lock import name_lock
from pipeline.words import counted

# A catalogue is full if it has the items of this share of the latest events.
_FULL_SHARE = 0.5


class Gathered(NamedTuple):
    log: EventLog  # with the whole catalogue
    given: Catalogue  # by `items`, now or earlier
    left: Catalogue  # the items that have left a full catalogue
    stock: Stock  # without the digests of those two
    notes: list[str]

    def published(self, name: str) -> Stock:
        """Store the catalogues, and return the stock that names them."""
        items, left = (editions.publish_catalogue(name, each) for each in (self.given, self.left))
        return self.stock.model_copy(update={"items": items, "left": left})


def gather(settings: Settings, log: EventLog) -> Gathered:
    """Give the log its whole catalogue: its own descriptions, then what `items` gives, then posted cells."""
    name, now, notes = settings.name, time.time(), []
    stock = last = editions.edition_or_empty(name).stock
    given, left = editions.given_catalogue(name, last), editions.open_catalogue(name, last.left)
    before, absent = given.filled_from(left), set(left.ids.ids)
    if settings.items:
        source = with_secrets(settings.items)
        stock = Stock(read_at=now, written_at=news.written_at(source, now), source=_source_of(settings))
        earlier = [*left.ids.ids, *(given.ids.ids if _is_full(given, log) else ())]
        given = read_catalogue(source, settings, log.items)
        require_chosen(settings.columns, log.catalogue, given)
        gone = [item for item, row in zip(earlier, given.ids.lookup(earlier), strict=True) if row == UNKNOWN]
        left = unavailable(gone) if gone else EMPTY
    elif settings.accept_data_change and given and not _still_applies(given, log):
        stock, given, left = Stock(read_at=now), EMPTY, EMPTY
        notes.append("The last run's catalogue is dropped, as the log may be another. Give --items.")
    else:
        given = given.declared(settings.catalogue.types)

    stocked, cells = given.filled_from(left), posted_cells(name)
    overruled = news.overruled(cells, before, stocked, last, stock, {*absent, *left.ids.ids})
    posted = news.standing(cells, overruled)
    whole = with_posted(stocked.filled_from(log.catalogue), posted)
    whole = with_embedding_model(whole, settings.catalogue.embedding_model)
    if set(whole.columns) - {whole.name_of("title")} or posted:
        kept = ", kept from the last run" * bool(given and not settings.items)
        changed = f"; {counted(len({change.item for change in posted}), 'item')} posted" * bool(posted)
        notes.append(
            f"Catalogue{kept}: {counted(len(whole), 'item')}, with {listed(list(whole.columns))}{changed}."
        )
    if left:
        notes.append(f"Lists leave out {counted(len(left), 'item')} that the catalogue no longer has.")
    return Gathered(replace(log, catalogue=whole or None), given, left, stock, notes)


def last_items(name: str) -> Catalogue:
    """Return the catalogue that `items` last gave."""
    return editions.given_catalogue(name, editions.edition_or_empty(name).stock)


def accept(name: str, offered: Edition, by: str) -> None:
    """Make a validated edition the current one, but for a part of which a newer one was accepted meanwhile.

    The posted cells that it overrules are cleared afterwards, so that no answer falls back to older stock.
    """
    with name_lock(name):
        record = editions.read_record(name) or Record()
        last = record.edition.stock
        stock = max(offered.stock, last, key=lambda part: part.read_at)
        kept = max(offered.rules, record.edition.rules, key=lambda part: part.read_at)
        scenarios = max(offered.scenarios, record.edition.scenarios, key=lambda part: part.read_at)
        old, new = (editions.stock_catalogue(name, each) for each in (last, stock))
        had_left, has_left = (editions.open_catalogue(name, each.left).ids.ids for each in (last, stock))
        left = len(has_left)
        described = "; ".join(RuleSettings.parse(rules_in(kept.written)).describe())
        entry = Entry(
            time=time.time(), by=by, catalogue=stock.items, items=len(new) - left, left=left, rules=described
        )
        if [(each.catalogue, each.rules) for each in record.history[-1:]] != [(entry.catalogue, entry.rules)]:
            record.history.append(entry)
        record.edition = Edition(stock=stock, rules=kept, scenarios=scenarios, described=offered.described)
        with closing(ItemStore(name)) as store:
            overruled = news.overruled(store.cells(), old, new, last, stock, {*had_left, *has_left})
            editions.write_record(name, record)
            store.clear(overruled)


def refresh(trigger: Trigger) -> None:
    """Run the DAG `catalogue`'s only step."""
    say(*refreshed(trigger.changes))


def refreshed(changes: Layer) -> list[str]:
    """Read the catalogue and the rules again, and accept them if they pass. Return what to tell the user."""
    refuse_project_only(changes)
    project, changes = read_project(), anchored(changes, Path.cwd())
    name = chosen_name(project, changes)
    last, snapshot = snapshots.accepted(name), snapshots.last_accepted(name)
    if last is None or snapshot is None:
        raise InputError(f"{name} has no log to check a catalogue against. Begin with `temporec run`.")
    edition = editions.edition_or_empty(name)
    settings = resolve(last.source | edition.stock.source | {"name": name} | project, changes)
    if not settings.items:
        raise InputError("No catalogue to read. Give --items a source, or set it in the project file.")

    described = editions.open_catalogue(name, edition.described)
    gathered = gather(settings, replace(snapshots.in_window(snapshot, settings), catalogue=described or None))
    _, standing, kept, notes = rules.settle(settings, project, changes, gathered.log)
    scenarios, scenario_notes = settle_scenarios(settings, project, standing, gathered.log)
    warnings = _check(gathered.log, settings, gathered.given)
    notes += embed_catalogue(gathered.log.catalogue)  # Now, so that a server on this machine need not.
    stock = gathered.published(name)
    accept(
        name, Edition(stock=stock, rules=kept, scenarios=scenarios, described=edition.described), "refresh"
    )
    done = f"Every version of {name} now answers under this catalogue."
    return [*gathered.notes, *notes, *scenario_notes, *warnings, done]


def refresh_without_run(trigger: Trigger, settings: Settings) -> None:
    """Read and accept the catalogue of a run that ends before it has a plan."""
    if trigger.dag_id != "study" and settings.items and (log := snapshots.last_window(settings)):
        try:
            stock = gather(settings, log).published(settings.name)
        except (InputError, RunError) as error:
            say(f"The catalogue stays as it was. {error}")
        else:
            accept_stock_alone(settings, stock, log)


def accept_stock_alone(settings: Settings, stock: Stock, log: EventLog) -> None:
    """Accept the stock of a run that trains nothing, because stock must not wait until a log is mended.

    It must pass against the last accepted `log`, the last catalogue and the kept rules. No change is waived,
    as the run may have been given another shop's files.
    """
    name, unwaived = settings.name, settings.changed({"accept_data_change": False})
    edition = editions.edition_or_empty(name).model_copy(update={"stock": stock})
    whole = editions.edition_catalogue(name, edition)
    log = replace(log, catalogue=with_posted(whole, [cell.change for cell in posted_cells(name)]))
    try:
        kept = RuleSettings.parse(rules_in(edition.rules.written))
        standing = CatalogueRules(kept, log.catalogue or EMPTY)
        standing.passing(log.items)
        check_scenarios(as_scenarios(edition.scenarios.tables), standing)
        _check(log, unwaived, editions.given_catalogue(name, stock))
    except InputError:
        say("The catalogue stays as it was.")
    else:
        accept(name, edition, "run without training")
        say("The catalogue has passed its checks, and every version now answers under it.")


def _check(log: EventLog, settings: Settings, given: Catalogue) -> list[str]:
    """Raise unless the log's whole catalogue passes validation, and return the warnings."""
    from pipeline.data.validation import validate_catalogue

    validation = validate_catalogue(log, settings, (given, last_items(settings.name)))
    if not validation.passed:
        raise InputError(f"{validation.message}\nThe catalogue stays as it was.")
    return validation.warnings


def _source_of(settings: Settings) -> Layer:
    """Return the settings that read the catalogue again. A source that holds a password is not kept."""
    source = {key: value for key, value in settings.flat().items() if key.startswith("catalogue.")}
    return source | {"items": settings.items if redact(settings.items or "") == settings.items else None}


def _is_full(catalogue: Catalogue, log: EventLog) -> bool:
    from pipeline.data.validation.catalogue import known_share

    return known_share(log, catalogue) >= _FULL_SHARE


def _still_applies(catalogue: Catalogue, log: EventLog) -> bool:
    """Tell whether an earlier run's catalogue should be used for this log.

    Ids can match by chance. That is worth the risk for stock and prices, and not for titles alone.
    """
    has_more = bool(set(catalogue.columns) - {catalogue.name_of("title")})
    return has_more and (catalogue.ids.lookup(log.items.ids) != UNKNOWN).mean() > 0.5
