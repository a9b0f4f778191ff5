"""What makes two events one.

Two events are duplicates if they have the same user, item and time, and the same value in every optional
field. A blank field equals an absent column, so an event is the same whatever batch or file it comes in,
and whatever fields are added to the table later.

The rule has one form for each place that applies it: a sort within a log, a hash in users' timelines, and
a key in the event store.
"""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pipeline.data.vocabulary import Column
from pipeline.kernels import Array
from pipeline.migrations.event_store import hashed_values

_STRETCH = 32_768


def distinct_rows(
    user: Array, item: Array, time: Array, fields: Mapping[str, Column], rows: Array | None = None
) -> Array:
    """Return these rows, or all, without duplicates and sorted by time, user, item and optional fields.

    One sort by time does most of the work. Ties are then settled in stretches that fit the cache.
    """
    if rows is None and (time[1:] > time[:-1]).all():  # As a request's few events mostly are.
        return np.arange(len(time))
    rows = np.argsort(time) if rows is None else rows[np.argsort(time[rows])]
    sorted_time = time[rows]
    edges = np.unique(np.searchsorted(sorted_time, sorted_time[::_STRETCH]))
    columns = [column if isinstance(column, np.ndarray) else column.codes for column in fields.values()]
    kept = [rows[:0]]
    for start, stop in pairwise([*edges, len(rows)]):
        part = rows[start:stop]
        keys = [sorted_time[start:stop], user[part].astype(np.int64) << 32 | item[part]]
        keys += [np.nan_to_num(column[part], nan=np.inf, posinf=np.inf) for column in columns]
        order = np.lexsort(keys[::-1])
        is_duplicate = np.logical_and.reduce([key[order[1:]] == key[order[:-1]] for key in keys])
        kept.append(part[order[np.append(True, ~is_duplicate)]])
    return np.concatenate(kept)


def details_hash(fields: Mapping[str, Column], events: int) -> Array:
    """Return a 32-bit hash of each event's optional fields. Models store those of earlier events.

    A blank field adds nothing. Each field has its own salt, so that it matters which one holds a value.
    """
    total = np.zeros(events, np.uint32)
    for name, column in fields.items():
        salt = hashlib.blake2b(name.encode(), digest_size=8).hexdigest()
        if isinstance(column, np.ndarray):
            bits = np.add(column, 0.0, dtype=np.float64).view(np.uint64)  # Adding turns -0 into 0.
            hashes = pd.util.hash_array(bits ^ np.uint64(int(salt, 16)))
            total += hashes.astype(np.uint32) * ~np.isnan(column)
        else:
            texts = column.vocabulary.ids
            hashes = pd.util.hash_array(texts, hash_key=salt, categorize=False)
            total += (hashes.astype(np.uint32) * (texts != ""))[column.codes]
    return total


def stored_key(name: str, row: Sequence[Any]) -> bytes:
    """Return the key of an event in the store of this name. The row has the values of `events.FIELDS`.

    The time comes first, so that new keys lie together in the index.
    """
    digest = hashlib.blake2b(f"{name}{hashed_values(row)!a}".encode(), digest_size=10).digest()
    return int(row[2]).to_bytes(8, signed=True) + digest
