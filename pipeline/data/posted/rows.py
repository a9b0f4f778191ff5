"""Events as the store holds them: tuples of the fields in `events.FIELDS`."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.data.events import FIELDS, coded
from pipeline.data.log import Array, Coded, EventLog

Row = tuple[Any, ...]
_TEXT, _NUMBER = pa.large_string(), pa.float64()
SCHEMA = pa.schema(zip(FIELDS, (_TEXT, _TEXT, pa.int64(), _TEXT, _NUMBER, _NUMBER, _TEXT), strict=True))


def rows_of(log: EventLog) -> list[Row]:
    """A text that an event lacks is empty, and a number None."""

    def texts(column: Coded | None) -> list[str]:
        return [""] * len(log) if column is None else column.vocabulary.ids[column.codes].tolist()

    def numbers(column: Array | None) -> list[float | None]:
        return [None] * len(log) if column is None else [v if v == v else None for v in column.tolist()]

    ids = texts(Coded(log.users, log.user)), texts(Coded(log.items, log.item))
    details = texts(log.event), numbers(log.rating), numbers(log.quantity), texts(log.basket)
    return list(zip(*ids, log.time.tolist(), *details, strict=True))


def key_of(name: str, row: Row) -> bytes:
    """Equal for a name's exact repeats. The time comes first, so that new keys lie together in the index."""
    content = hashlib.blake2b(f"{name}{row!a}".encode(), digest_size=10).digest()
    return int(row[2]).to_bytes(8, signed=True) + content


def log_of(rows: Sequence[Row]) -> EventLog:
    """In the order given, which need not be that of time."""
    user, item, time, event, rating, quantity, basket = zip(*rows, strict=True)

    def numbers(values: tuple[float | None, ...]) -> Array | None:
        return None if values.count(None) == len(values) else np.array(values, np.float64)

    return EventLog(
        (who := coded(user)).vocabulary,
        (what := coded(item)).vocabulary,
        who.codes,
        what.codes,
        np.array(time, np.int64),
        rating=numbers(rating),
        event=coded(event) if any(event) else None,
        quantity=numbers(quantity),
        basket=coded(basket) if any(basket) else None,
    )


def table_of(rows: Sequence[Row]) -> pa.Table:
    return pa.table(list(zip(*rows, strict=True)), schema=SCHEMA)
