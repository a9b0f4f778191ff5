"""Finds the snapshots and titles that earlier releases stored under other names than today's."""

import json
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq


class Files(Protocol):
    """The part of the store that is needed here."""

    def exists(self, key: str) -> bool: ...

    def read_text(self, key: str) -> str: ...

    def reading(self, key: str) -> AbstractContextManager[Path]: ...


def earlier_snapshot_id(store: Files, folder: str, values_digest: str, optional: list[str]) -> str | None:
    """Return the id under which a release up to 0.2.0 stored a log with these `optional` columns, if any.

    Those releases hashed the values without their columns' names, so two logs could share an id.
    """
    key = f"{folder}/{values_digest}.parquet"
    if not store.exists(key):
        return None
    with store.reading(key) as path:
        try:
            columns = set(pq.read_schema(path).names)
        except (OSError, pa.ArrowException):
            return values_digest  # A damaged file is written anew under the same id.
    return values_digest if columns == {"user", "item", "timestamp", *optional} else None


def accepted_shop(store: Files, name: str) -> dict[str, Any] | None:
    """Return as an edition the catalogue and the rules that a release up to 0.2.0 kept with its last log."""
    record = _accepted(store, name)
    if record.get("format", 1) != 1 or not record:
        return None
    read_at, source = record["read_at"], {"items": record["source"].get("items")}
    return {
        "stock": {"read_at": read_at, "source": source, "items": record.get("items")},
        "rules": {"read_at": read_at, "written": record.get("rules", {})},
    }


def accepted_titles_key(store: Files, name: str) -> str | None:
    """Return the key of the titles that release 0.1.0 kept in place of a catalogue, if they are in use."""
    titles = _accepted(store, name).get("titles")
    return f"snapshots/{name}/titles-{titles}.json" if titles else None


def accepted_titles(store: Files, name: str) -> dict[str, str]:
    """Return those titles by item."""
    key = accepted_titles_key(store, name)
    return dict(json.loads(store.read_text(key))) if key else {}


def _accepted(store: Files, name: str) -> dict[str, Any]:
    key = f"snapshots/{name}/accepted.json"
    return dict(json.loads(store.read_text(key))) if store.exists(key) else {}
