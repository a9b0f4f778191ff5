"""Each name's list of forgotten users, and how a run leaves them out."""

from collections import Counter
from contextlib import closing
from dataclasses import replace
from typing import Literal

import pandas as pd
from pydantic import BaseModel

from pipeline.data.faults import NO_ITEM, NO_USER
from pipeline.data.forgotten import Forgotten
from pipeline.data.mentions import rows_of, without_unparsed
from pipeline.data.posted.store import EventStore
from pipeline.data.reading import Reading
from pipeline.data.spill import Spill, spilled
from pipeline.errors import InputError
from pipeline.store import Store


class _List(BaseModel):
    format: Literal[1] = 1
    hashes: list[str]
    is_erased: bool  # False until nothing is left of these users


def forgotten_users(name: str) -> Forgotten:
    store = Store()
    if not store.exists(_key(name, "users.json")):
        return Forgotten()
    hashes = store.read(_key(name, "users.json"), _List).hashes
    return Forgotten(store.read_text(_key(name, "key")), frozenset(hashes))


def unerased_users(name: str) -> Forgotten:
    """Return the forgotten users while the store may still hold some of them, and otherwise nobody."""
    store, key = Store(), _key(name, "users.json")
    return (
        forgotten_users(name) if store.exists(key) and not store.read(key, _List).is_erased else Forgotten()
    )


def save_forgotten(name: str, forgotten: Forgotten, is_erased: bool) -> None:
    """Store the list of forgotten users. The caller must hold the list's lock."""
    store = Store()
    store.write_text(_key(name, "key"), forgotten.key)
    store.write(_key(name, "users.json"), _List(hashes=sorted(forgotten.hashes), is_erased=is_erased))


def is_erasure_pending(name: str) -> bool:
    """Tell whether an erasure is unfinished, or the event store is a new one that lacks the list."""
    store, key = Store(), _key(name, "users.json")
    if not store.exists(key):
        return False
    listed = store.read(key, _List)
    with closing(EventStore(name)) as events:
        return not listed.is_erased or len(events.forgotten()) < len(listed.hashes)


def without_forgotten(reading: Reading, forgotten: Forgotten) -> Reading:
    """Return the reading as if the source lacked the forgotten users' rows."""
    if not forgotten:
        return reading
    parts = spilled(map(forgotten.left_out_of, reading.parts.logs()))
    if not len(parts):
        raise InputError(f"Every event of {reading.source} is a forgotten user's.")
    set_aside, reasons = Spill[pd.DataFrame](), Counter[str]()
    for rows in (without_unparsed(rows, forgotten) for rows in reading.set_aside):
        gone = rows_of(rows, forgotten)
        reasons.update(rows["reason"][gone])
        set_aside.append(rows[~gone])
    events = len(reading.parts) - len(parts)
    less = {"no_user": reasons[NO_USER], "no_item": reasons[NO_ITEM]}
    less |= {"rejected": reasons.total() - sum(less.values()), "set_aside": reasons.total()}
    less |= {"kept": events, "read": events + reasons.total()}
    notes = [f"Left out as forgotten: {less['read']:,} more rows"] if less["read"] else []
    return replace(
        reading,
        parts=parts,
        set_aside=set_aside,
        counts={key: count - less.get(key, 0) for key, count in reading.counts.items()},
        notes=[*reading.notes, *notes],
    )


def _key(name: str, file: str) -> str:
    return f"forgotten/{name}/{file}"
