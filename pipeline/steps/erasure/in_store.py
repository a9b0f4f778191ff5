"""Erasure in the store: snapshots, exports, reports and work folders."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from pipeline.data.forgotten import Forgotten
from pipeline.data.log import EventLog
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
            elif folder == "snapshots" and key.endswith(".parquet"):
                yield from _snapshot_file(store, name, key, forgotten)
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


def _snapshot_file(store: Store, name: str, key: str, forgotten: Forgotten) -> Iterator[Removal]:
    """Yield the removal from a snapshot's file. Snapshots keep their ids, by which versions refer to them."""
    try:
        log = snapshots.load_file(key)
    except InputError as error:
        yield Removal("", partial(_fail, InputError(f"{key} cannot be read, so delete it. {error}")))
        return
    if (left := forgotten.left_out_of(log)) is not log:
        what = f"{counted(len(log) - len(left), 'event')} of {key}"
        yield Removal(what, partial(_rewrite, store, name, key, left))


def _rewrite(store: Store, name: str, key: str, left: EventLog) -> None:
    if key.startswith(f"{snapshots.snapshot_folder(name)}/{snapshots.PARTS}/"):
        _replace_part(store, name, key, left)
    elif len(left):
        snapshots.save_file(key, left)
    else:
        _delete_snapshot(store, name, key)


def _replace_part(store: Store, name: str, key: str, left: EventLog) -> None:
    """Store what is `left` of a part under the name that the next run seeks, and point manifests to it.

    The old file goes last, so that an erasure that stops halfway is finished by the next.
    """
    folder, new = snapshots.snapshot_folder(name), [snapshots.StoredPart.of(left)] if len(left) else []
    for part in new:
        snapshots.save_file(snapshots.part_key(name, part), left)
    for file in (file for file in store.list(folder) if file.endswith(snapshots.MANIFEST)):
        manifest = snapshots.read_manifest(f"{folder}/{file}")
        keys = [snapshots.part_key(name, part) for part in manifest.parts]
        if key in keys:
            manifest.parts[keys.index(key) : keys.index(key) + 1] = new
            if manifest.parts:
                store.write(f"{folder}/{file}", manifest)
            else:
                _delete_snapshot(store, name, f"{folder}/{file}")
    store.remove(key)


def _delete_snapshot(store: Store, name: str, key: str) -> None:
    if (last := snapshots.accepted(name)) and snapshots.snapshot_key(name, last.snapshot) == key:
        store.remove(snapshots.accepted_key(name))
    store.remove(key)


def _fail(error: Exception) -> None:
    raise error
