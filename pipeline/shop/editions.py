"""Stores a name's catalogue and standing rules, with the history of their changes."""

from typing import Any, Literal

from pydantic import BaseModel

from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.migrations.snapshots import accepted_shop, accepted_titles
from pipeline.store import Store

_CHANGES_KEPT = 200


class Stock(BaseModel):
    """What the setting `items` gave when it was last read."""

    read_at: float = 0  # Unix seconds
    written_at: float | None = None  # when the source was written, if it tells
    source: dict[str, Any] = {}  # the settings that read it again
    items: str | None = None  # the catalogue's digest
    left: str | None = None  # the digest of a catalogue that marks the items that have left as unavailable


class KeptRules(BaseModel):
    """The standing rules, which last until they are set again."""

    read_at: float = 0
    written: dict[str, Any] = {}  # by their settings' keys
    denied: list[str] | None = None  # the ids of `rules.deny`, which may name a file
    files: dict[str, str] = {}  # for each rule that came from a project file, that file's path


class KeptScenarios(BaseModel):
    """A project file's scenarios as a run or a refresh last read them, for machines that lack the file."""

    read_at: float = 0
    tables: dict[str, Any] = {}
    file: str | None = None


class Edition(BaseModel):
    """The catalogue, the rules and the scenarios at one time, without the posted cells."""

    stock: Stock = Stock()
    rules: KeptRules = KeptRules()
    scenarios: KeptScenarios = KeptScenarios()
    described: str | None = None  # the digest of the titles and categories in the last accepted log


class Entry(BaseModel):
    """One change in the history."""

    time: float
    by: str  # what made it, such as a run
    catalogue: str | None
    items: int
    left: int
    rules: str


class Record(BaseModel):
    format: Literal[1] = 1
    edition: Edition = Edition()
    history: list[Entry] = []  # the oldest first


def catalogue_folder(name: str) -> str:
    return f"catalogues/{name}"


def catalogue_key(name: str, digest: str) -> str:
    return f"{catalogue_folder(name)}/{digest}.parquet"


def publish_catalogue(name: str, catalogue: Catalogue | None) -> str | None:
    if not catalogue:
        return None
    digest = catalogue.digest()
    with Store().writing(catalogue_key(name, digest)) as path:
        catalogue.save(path)
    return digest


def open_catalogue(name: str, digest: str | None) -> Catalogue:
    if digest is None:
        return EMPTY
    with Store().reading(catalogue_key(name, digest)) as path:
        return Catalogue.load(path)


def read_record(name: str) -> Record | None:
    """Return the name's record, or None if the store knows nothing of the name."""
    store = Store()
    if store.exists(_record_key(name)):
        return store.read(_record_key(name), Record)
    earlier = accepted_shop(store, name)
    return Record(edition=Edition.model_validate(earlier)) if earlier else None


def write_record(name: str, record: Record) -> None:
    Store().write(_record_key(name), record.model_copy(update={"history": record.history[-_CHANGES_KEPT:]}))


def current_edition(name: str) -> Edition | None:
    record = read_record(name)
    return record.edition if record else None


def edition_or_empty(name: str) -> Edition:
    """Return the current edition, or one with no catalogue and no rules if the name has none yet."""
    return current_edition(name) or Edition()


def given_catalogue(name: str, stock: Stock) -> Catalogue:
    """Return the catalogue as its source gave it."""
    if stock.items is None and (titles := accepted_titles(Store(), name)):
        return Catalogue.of_titles(titles)
    return open_catalogue(name, stock.items)


def stock_catalogue(name: str, stock: Stock) -> Catalogue:
    """Return the given catalogue, and after it the items that have left."""
    return given_catalogue(name, stock).filled_from(open_catalogue(name, stock.left))


def edition_catalogue(name: str, edition: Edition) -> Catalogue:
    """Return the whole catalogue but for posted cells."""
    return stock_catalogue(name, edition.stock).filled_from(open_catalogue(name, edition.described))


def needed_keys(name: str) -> set[str]:
    """Return the keys of the record and of the files that its edition needs."""
    edition = edition_or_empty(name)
    digests = edition.stock.items, edition.stock.left, edition.described
    return {_record_key(name), *(catalogue_key(name, digest) for digest in digests if digest)}


def _record_key(name: str) -> str:
    return f"{catalogue_folder(name)}/current.json"
