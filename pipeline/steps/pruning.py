"""Frees the versions and files that no champion and no rollback needs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from pipeline.config.recipes import MODELS
from pipeline.errors import RunError
from pipeline.steps import snapshots
from pipeline.steps.store import Store
from pipeline.tracking import runs
from pipeline.tracking.history import history, succession
from pipeline.tracking.registry import Registered


@dataclass(frozen=True)
class Removal:
    what: str
    remove: Callable[[], None]


def removals(name: str, keep: int) -> list[Removal]:
    """All but the `keep` newest versions, the champion, and the `keep` champions before it."""
    if runs.is_busy(name):
        raise RunError(f"A run of {name} is under way. Prune when it has ended.")
    store, found, keys = Store(), [], []
    needed = {snapshots.accepted_key(name)}
    if last := snapshots.accepted(name):
        needed |= {snapshots.snapshot_key(name, last.snapshot), snapshots.titles_key(name, last.titles or "")}
    for model in MODELS:
        registered = Registered(name, model)
        versions = registered.versions()
        kept = {version.number for version in versions[-keep:]}
        kept |= set(succession(history(registered))[-keep - 1 :])
        for version in versions:
            if version.number in kept:
                needed.add(snapshots.snapshot_key(name, version.origin.snapshot))
            else:
                what = f"{registered.title} version {version.number}"
                found.append(Removal(what, partial(registered.delete, version)))
                keys.append(snapshots.export_folder(name, model, version.number))
    for folder in (snapshots.snapshot_folder(name), f"work/{name}"):
        keys += [f"{folder}/{entry}" for entry in store.list(folder)]
    return found + [
        Removal(f"{key} ({store.size(key) / 1e6:.1f} MB)", partial(store.remove, key))
        for key in keys
        if key not in needed and store.exists(key)
    ]
