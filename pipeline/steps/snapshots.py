"""Stores each name's snapshots, and records which passed validation last."""

from typing import Any

import pyarrow.parquet as pq
from pydantic import BaseModel

from pipeline.data.log import EventLog
from pipeline.data.snapshot import load_snapshot, save_snapshot
from pipeline.migrations.records import AcceptedFormat
from pipeline.migrations.snapshots import accepted_titles_key, earlier_snapshot_id
from pipeline.steps.forgotten import forgotten_users
from pipeline.store import Store


class Accepted(BaseModel):
    format: AcceptedFormat = 2
    snapshot: str
    read_at: float  # Unix seconds
    # How the log was read, for a run that names no source. Empty if that would take a password.
    source: dict[str, Any]


def snapshot_folder(name: str) -> str:
    return f"snapshots/{name}"


def snapshot_key(name: str, snapshot: str) -> str:
    return f"{snapshot_folder(name)}/{snapshot}.parquet"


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


def accepted_keys(name: str) -> set[str]:
    """Return the keys of the last accepted run's record, and of the files that it refers to."""
    keys = {accepted_key(name), accepted_titles_key(Store(), name)}
    if last := accepted(name):
        keys.add(snapshot_key(name, last.snapshot))
    return {key for key in keys if key}


def accepted(name: str) -> Accepted | None:
    store = Store()
    return store.read(accepted_key(name), Accepted) if store.exists(accepted_key(name)) else None


def last_accepted(name: str) -> EventLog | None:
    """Return the last accepted log, less forgotten users even if their erasure is not finished."""
    record = accepted(name)
    log = forgotten_users(name).left_out_of(open_snapshot(name, record.snapshot)) if record else None
    return log or None


def last_with_lists(name: str) -> EventLog | None:
    """Return the last accepted log if its events name lists. Otherwise it is not read."""
    if (record := accepted(name)) is None:
        return None
    with Store().reading(snapshot_key(name, record.snapshot)) as path:
        has_lists = "list" in pq.read_schema(path).names
    return last_accepted(name) if has_lists else None


def accepted_names() -> list[str]:
    store = Store()
    return [name for name in store.list("snapshots") if store.exists(accepted_key(name))]


def export_folder(name: str, model: str, version: int) -> str:
    return f"exports/{name}/{model}/version-{version}"
