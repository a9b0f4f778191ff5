"""Stores each name's snapshots, and records which passed validation last.

A log of one part is one Parquet file. A larger one is a manifest that lists a file for each part. Those files
are named by their content, so a name's snapshots share them.
"""

import hashlib
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any, Literal

import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError

from pipeline.config.settings import Settings
from pipeline.data.log import SECOND, EventLog
from pipeline.data.parts import Part, PartedLog
from pipeline.data.snapshot import load_snapshot, save_snapshot
from pipeline.data.spill import spilled
from pipeline.data.window import window_of
from pipeline.errors import InputError
from pipeline.migrations.records import AcceptedFormat
from pipeline.migrations.snapshots import accepted_titles_key, earlier_snapshot_id
from pipeline.steps.forgotten import unerased_users
from pipeline.store import Store

MANIFEST = ".manifest.json"
PARTS = "parts"


class StoredPart(BaseModel):
    file: str  # relative to the manifest
    events: int
    first: int  # microseconds
    last: int
    fields: list[str]  # the optional ones in which some event has a value

    @classmethod
    def of(cls, log: EventLog) -> "StoredPart":
        file, first, last = f"{PARTS}/{log.digest()}.parquet", int(log.time[0]), int(log.time[-1])
        return cls(file=file, events=len(log), first=first, last=last, fields=log.optional_columns)

    @property
    def digest(self) -> str:
        return PurePosixPath(self.file).stem


class Manifest(BaseModel):
    format: Literal[1] = 1
    parts: list[StoredPart]  # in order of time


class Accepted(BaseModel):
    format: AcceptedFormat = 2
    snapshot: str
    read_at: float  # Unix seconds
    # How the log was read, for a run that names no source. Empty if that would take a password.
    source: dict[str, Any]


def snapshot_folder(name: str) -> str:
    return f"snapshots/{name}"


def snapshot_key(name: str, snapshot: str) -> str:
    """Return the key of the snapshot's manifest if it has one, and otherwise of its one file."""
    manifest = _manifest_key(name, snapshot)
    return manifest if Store().exists(manifest) else _file_key(name, snapshot)


def snapshot_keys(name: str, snapshot: str) -> set[str]:
    """Return the keys of all the snapshot's files."""
    manifest = _manifest(name, snapshot)
    return {
        snapshot_key(name, snapshot),
        *(part_key(name, part) for part in (manifest.parts if manifest else ())),
    }


def part_key(name: str, part: StoredPart) -> str:
    return f"{snapshot_folder(name)}/{part.file}"


def accepted_key(name: str) -> str:
    return f"{snapshot_folder(name)}/accepted.json"


class NewSnapshot:
    """A log that has its snapshot's id, and can be stored under it."""

    def __init__(self, name: str, log: PartedLog) -> None:
        self._name, self._log, self._manifest = name, log, None
        if len(log.parts) == 1:
            self.id = _file_id(name, log.whole())
        else:
            self._manifest = Manifest(parts=list(map(StoredPart.of, log.logs())))
            self.id = _manifest_id([part.digest for part in self._manifest.parts])

    def publish(self) -> str:
        """Store what the store lacks, and return the id. The run must be open, which keeps prunes away."""
        name, store = self._name, Store()
        if self._manifest is None:
            save_file(_file_key(name, self.id), self._log.whole())
            return self.id
        for part, stored in zip(self._log.parts, self._manifest.parts, strict=True):
            if not store.exists(part_key(name, stored)):
                save_file(part_key(name, stored), part.load())
        store.write(_manifest_key(name, self.id), self._manifest)
        return self.id


def id_until(name: str, log: PartedLog, time: int) -> str | None:
    """Return the id that a snapshot of the log's events up to `time` has, if there are any."""
    earlier = log.until(time).parts
    if len(earlier) <= 1:
        return _file_id(name, earlier[0].load()) if earlier else None
    return _manifest_id([part.digest or part.load().digest() for part in earlier])


def open_snapshot(name: str, snapshot: str) -> PartedLog:
    """Return a snapshot. A single file is loaded now, and a manifest's parts when they are needed."""
    if (manifest := _manifest(name, snapshot)) is None:
        return PartedLog([replace(Part.of(load_file(_file_key(name, snapshot))), digest=snapshot)])
    return PartedLog(
        [
            Part(part.events, part.first, part.last, partial(load_file, part_key(name, part)), part.digest)
            for part in manifest.parts
        ]
    )


def in_window(log: PartedLog, settings: Settings) -> EventLog:
    """Return the newest events, as many as a run with these settings has room for."""
    return log.since(window_of(log, settings.memory).start)


def save_file(key: str, log: EventLog) -> None:
    with Store().writing(key) as path:
        save_snapshot(log, path)


def load_file(key: str) -> EventLog:
    with Store().reading(key) as path:
        return load_snapshot(path)


def read_manifest(key: str) -> Manifest:
    store = Store()
    try:
        return store.read(key, Manifest)
    except ValidationError:
        raise InputError(
            f"The snapshot {store.location(key)} is damaged, or a later release wrote it. "
            "Use that release, or another --name."
        ) from None


def accepted_keys(name: str) -> set[str]:
    """Return the keys of the last accepted run's record, and of the files that it refers to."""
    keys = {accepted_key(name), accepted_titles_key(Store(), name)}
    if last := accepted(name):
        keys |= snapshot_keys(name, last.snapshot)
    return {key for key in keys if key}


def accepted(name: str) -> Accepted | None:
    store = Store()
    return store.read(accepted_key(name), Accepted) if store.exists(accepted_key(name)) else None


def last_accepted(name: str) -> PartedLog | None:
    """Return the last accepted log, less forgotten users even if their erasure is not finished."""
    if (record := accepted(name)) is None:
        return None
    return _without_unerased(name, open_snapshot(name, record.snapshot)) or None


def last_window(settings: Settings) -> EventLog | None:
    """Return as much of the last accepted log as a run with these settings has room for."""
    log = last_accepted(settings.name)
    return in_window(log, settings) if log else None


def last_with_lists(name: str, since: int, settings: Settings) -> PartedLog | None:
    """Return what `with_lists` does, of the last accepted log."""
    record = accepted(name)
    log = with_lists(name, record.snapshot, since, settings) if record else None
    return log and _without_unerased(name, log)


def with_lists(name: str, snapshot: str, since: int, settings: Settings) -> PartedLog | None:
    """Return the events that results from `since` on rest on, unless no event names a list."""
    start = since - round(settings.results.window_hours * 3600 * SECOND)
    if manifest := _manifest(name, snapshot):
        has_lists = any("list" in part.fields for part in manifest.parts if part.last >= start)
    else:
        with Store().reading(_file_key(name, snapshot)) as path:
            has_lists = "list" in pq.read_schema(path).names
    return open_snapshot(name, snapshot).after(start - 1) if has_lists else None


def accepted_names() -> list[str]:
    store = Store()
    return [name for name in store.list("snapshots") if store.exists(accepted_key(name))]


def export_folder(name: str, model: str, version: int) -> str:
    return f"exports/{name}/{model}/version-{version}"


def _without_unerased(name: str, log: PartedLog) -> PartedLog:
    unerased = unerased_users(name)
    return spilled(map(unerased.left_out_of, log.logs())) if unerased else log


def _file_key(name: str, snapshot: str) -> str:
    return f"{snapshot_folder(name)}/{snapshot}.parquet"


def _manifest_key(name: str, snapshot: str) -> str:
    return f"{snapshot_folder(name)}/{snapshot}{MANIFEST}"


def _manifest(name: str, snapshot: str) -> Manifest | None:
    key = _manifest_key(name, snapshot)
    return read_manifest(key) if Store().exists(key) else None


def _file_id(name: str, log: EventLog) -> str:
    """Return the id that the log is stored under already, or else its digest."""
    earlier = earlier_snapshot_id(Store(), snapshot_folder(name), log.values_digest, log.optional_columns)
    return earlier or log.digest()


def _manifest_id(digests: list[str]) -> str:
    return hashlib.sha256(repr(digests).encode()).hexdigest()[:20]
