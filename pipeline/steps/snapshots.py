"""Stores each name's snapshots and catalogues, and records which passed validation last."""

from typing import Any, Literal

from pydantic import BaseModel

from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.log import EventLog
from pipeline.data.snapshot import load_snapshot, save_snapshot
from pipeline.migrations.snapshots import accepted_titles, accepted_titles_key, earlier_snapshot_id
from pipeline.steps.forgotten import forgotten_users
from pipeline.store import Store


class Accepted(BaseModel):
    format: Literal[1] = 1
    snapshot: str
    items: str | None = None  # the digest of the catalogue that `items` gave
    rules: dict[str, Any] = {}  # as they were written
    read_at: float  # Unix seconds
    # How the log was read, for a run that names no source. Empty if that would take a password.
    source: dict[str, Any]


def snapshot_folder(name: str) -> str:
    return f"snapshots/{name}"


def snapshot_key(name: str, snapshot: str) -> str:
    return f"{snapshot_folder(name)}/{snapshot}.parquet"


def catalogue_folder(name: str) -> str:
    return f"catalogues/{name}"


def catalogue_key(name: str, digest: str) -> str:
    return f"{catalogue_folder(name)}/{digest}.parquet"


def accepted_key(name: str) -> str:
    return f"{snapshot_folder(name)}/accepted.json"


def snapshot_of(name: str, log: EventLog) -> str:
    """Return the id of the log's snapshot: the one that it is stored under already, or else its digest."""
    earlier = earlier_snapshot_id(Store(), snapshot_folder(name), log.values_digest, log.optional_columns)
    return earlier or log.digest()


def publish_snapshot(name: str, log: EventLog) -> str:
    snapshot = snapshot_of(name, log)
    with Store().writing(snapshot_key(name, snapshot)) as path:
        save_snapshot(log, path)
    return snapshot


def open_snapshot(name: str, snapshot: str) -> EventLog:
    with Store().reading(snapshot_key(name, snapshot)) as path:
        return load_snapshot(path)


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


def last_items(name: str) -> Catalogue:
    """Return the catalogue that `items` gave in the last accepted run."""
    if titles := accepted_titles(Store(), accepted_key(name)):
        return Catalogue.of_titles(titles)
    last = accepted(name)
    return open_catalogue(name, last.items if last else None)


def accepted_keys(name: str) -> set[str]:
    """Return the keys of the last accepted run's record, and of the files that it refers to."""
    keys = {accepted_key(name), accepted_titles_key(Store(), accepted_key(name))}
    if last := accepted(name):
        keys |= {snapshot_key(name, last.snapshot), last.items and catalogue_key(name, last.items)}
    return {key for key in keys if key}


def accepted(name: str) -> Accepted | None:
    store = Store()
    return store.read(accepted_key(name), Accepted) if store.exists(accepted_key(name)) else None


def last_accepted(name: str) -> EventLog | None:
    """Return the last accepted log, less forgotten users even if their erasure is not finished."""
    record = accepted(name)
    log = forgotten_users(name).left_out_of(open_snapshot(name, record.snapshot)) if record else None
    return log or None


def accepted_names() -> list[str]:
    store = Store()
    return [name for name in store.list("snapshots") if store.exists(accepted_key(name))]


def export_folder(name: str, model: str, version: int) -> str:
    return f"exports/{name}/{model}/version-{version}"
