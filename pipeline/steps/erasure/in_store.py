"""Erasure in the store: snapshots, exports, reports and work folders."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from pipeline.data.forgotten import Forgotten
from pipeline.data.log import EventLog
from pipeline.data.snapshot import load_snapshot, save_snapshot
from pipeline.data.writing import write_table
from pipeline.errors import InputError
from pipeline.steps import snapshots
from pipeline.steps.erasure import documents
from pipeline.steps.removal import Removal
from pipeline.store import Store
from pipeline.words import counted


def removals(name: str, forgotten: Forgotten, is_busy: bool) -> Iterator[Removal]:
    """Yield the removals from the store. While a run is under way, snapshots and work folders wait."""
    store, work = Store(), []
    for folder in ("exports", "reports", *["snapshots", "work"] * (not is_busy)):
        for key in store.walk(f"{folder}/{name}"):
            if "/." in key:  # What a writer that was killed has left.
                work += [key] * (not is_busy)
            elif folder == "work":
                work.append(key)
            elif key.endswith(documents.SUFFIXES):
                yield from _document(store, key, forgotten)
            elif folder == "exports" and key.endswith(".parquet"):
                yield from _export(store, key, forgotten)
            elif key == snapshots.snapshot_key(name, snapshot := key.rpartition("/")[2].partition(".")[0]):
                yield from _snapshot(store, name, snapshot, forgotten)
    if work:
        what = f"{counted(len(work), 'work file')} of runs and studies that have ended"
        yield Removal(what, lambda: list(map(store.remove, work)))


def _document(store: Store, key: str, forgotten: Forgotten) -> Iterator[Removal]:
    def write(content: bytes) -> None:
        # The chart goes first, because afterwards nothing tells whom it shows.
        if (page := documents.page_charting(key)) and store.exists(page):
            with store.reading(page) as old, store.writing(page) as new:
                new.write_bytes(documents.without_chart(old, key))
        with store.writing(key) as path:
            path.write_bytes(content)

    with store.reading(key) as path:
        content = documents.cleaned(path, forgotten)
    if content is not None:
        yield Removal(f"their rows and mentions in {key}", partial(write, content))


def _export(store: Store, key: str, forgotten: Forgotten) -> Iterator[Removal]:
    def write(lists: pd.DataFrame) -> None:
        with store.writing(key) as path:
            write_table([lists], path)

    try:
        with store.reading(key) as path:
            lists = pd.read_parquet(path)
    except ValueError:
        yield Removal(f"{key}, which is damaged", partial(store.remove, key))
        return
    codes, users = pd.factorize(lists["user"])
    if (gone := forgotten.among(users.tolist())[codes]).any():
        yield Removal(f"{counted(int(gone.sum()), 'row')} of {key}", partial(write, lists[~gone]))


def _snapshot(store: Store, name: str, snapshot: str, forgotten: Forgotten) -> Iterator[Removal]:
    """Yield the removal from one snapshot. It keeps its id, by which versions and runs refer to it."""
    key = snapshots.snapshot_key(name, snapshot)

    def write(log: EventLog) -> None:
        with store.writing(key) as path:
            save_snapshot(log, path)

    def delete() -> None:
        if (last := snapshots.accepted(name)) and last.snapshot == snapshot:
            store.remove(snapshots.accepted_key(name))
        store.remove(key)

    try:
        with store.reading(key) as path:
            log = load_snapshot(path)
    except InputError as error:
        yield Removal("", partial(_fail, InputError(f"{key} cannot be read, so delete it. {error}")))
        return
    if (left := forgotten.left_out_of(log)) is not log:
        what = f"{counted(len(log) - len(left), 'event')} of {key}"
        yield Removal(what, partial(write, left) if len(left) else delete)


def _fail(error: Exception) -> None:
    raise error
