"""Frees the versions, files and posted events that no champion and no rollback needs."""

from contextlib import closing
from dataclasses import replace
from functools import lru_cache, partial
from operator import call

import numpy as np

from pipeline.config.models import trained_models
from pipeline.data.log import Array
from pipeline.data.parts import PartedLog
from pipeline.data.place import Place
from pipeline.data.posted.overlap import held_by_parts
from pipeline.data.posted.store import EventStore
from pipeline.errors import RunError
from pipeline.shop import editions
from pipeline.steps import snapshots
from pipeline.steps.removal import Removal
from pipeline.store import Store
from pipeline.tracking import experiments, runs
from pipeline.tracking.history import history, succession
from pipeline.tracking.registry import Origin, Registered


def removals(name: str, keep: int) -> list[Removal]:
    """List what to prune.

    It keeps the `keep` newest versions, the champion, the `keep` champions before it, and the challenger.
    """
    if runs.is_busy(name):
        raise RunError(f"A run of {name} is under way. Prune when it has ended.")
    store, found, keys, origins = Store(), [], [], []
    needed = snapshots.accepted_keys(name) | editions.needed_keys(name)
    for model in trained_models():
        registered = Registered(name, model)
        versions = registered.versions()
        kept = {version.number for version in versions[-keep:]}
        kept |= set(succession(history(registered))[-keep - 1 :])
        if experiment := experiments.running(registered):
            kept.add(experiment.challenger)
        for version in versions:
            if version.number in kept:
                needed |= snapshots.snapshot_keys(name, version.origin.snapshot)
                origins.append(version.origin)
            else:
                what = f"{registered.title} version {version.number}"
                found.append(Removal(what, partial(registered.delete, version)))
                keys.append(snapshots.export_folder(name, model, version.number))
    # Manifests go before their parts, so that a prune that stops leaves no snapshot that lacks some.
    parts = f"{snapshots.snapshot_folder(name)}/{snapshots.PARTS}"
    needed.add(parts)
    for folder in (snapshots.snapshot_folder(name), parts, editions.catalogue_folder(name), f"work/{name}"):
        keys += [f"{folder}/{entry}" for entry in store.list(folder)]
    found += [
        Removal(f"{key} ({store.size(key) / 1e6:.1f} MB)", partial(store.remove, key))
        for key in keys
        if key not in needed and store.exists(key)
    ]
    if len(covered := _covered_events(name, origins)):
        what = f"{len(covered):,} posted events that every kept version has (runs keep a compressed copy)"
        found.append(Removal(what, partial(_drop_events, name, covered)))
    return found


def _covered_events(name: str, origins: list[Origin]) -> Array:
    """Return the positions of the stored events that none of these versions would replay."""
    with closing(EventStore(name)) as events:
        stored = [np.array(page.positions) for page in events.pages()]
        are_known = all(Store().exists(snapshots.snapshot_key(name, o.snapshot)) for o in origins)
        if not (stored and origins and are_known):
            return np.empty(0, np.int64)
        lacking, load = [np.empty(0, np.int64)], lru_cache(2)(call)
        for snapshot, posted in {(origin.snapshot, origin.posted) for origin in origins}:
            log = snapshots.open_snapshot(name, snapshot)
            # Consecutive pages mostly fall in the same part or two.
            log = PartedLog([replace(part, load=partial(load, part.load)) for part in log.parts])
            pages = events.pages(posted or Place())
            lacking += [np.array(page.positions)[~held_by_parts(log, page.log)] for page in pages]
    return np.setdiff1d(np.concatenate(stored), np.concatenate(lacking))


def _drop_events(name: str, positions: Array) -> None:
    with closing(EventStore(name)) as events:
        for page in events.pages():
            near = positions[slice(*np.searchsorted(positions, [page.positions[0], page.end.position + 1]))]
            if chosen := np.flatnonzero(np.isin(page.positions, near)).tolist():
                events.prune(page, chosen)
