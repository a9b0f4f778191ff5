"""A catalogue from a log's own columns, where they describe the item and not the event."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.config.reading import NO_COLUMN, Columns
from pipeline.data.catalogue import Catalogue
from pipeline.data.cells import Cells
from pipeline.data.cleaning import clean_texts
from pipeline.data.log import Array, Vocabulary
from pipeline.data.names import listed, plain
from pipeline.data.spill import Spill
from pipeline.data.tallies import hashes
from pipeline.errors import InputError

ROLES = ("title", "category")
_AGREEMENT = 0.8


class Kept(NamedTuple):
    """The rows of one chunk that are events."""

    rows: Array  # their positions in the chunk
    item: Array
    user: Array  # a number for each user or guest


def described(cells: Cells, items: Vocabulary, kept: Spill[Kept], chosen: Columns) -> Catalogue | None:
    """Return each item's commonest text in the rows that are `kept`, the later among equals.

    A column that was taken for its name alone is left out if it is a review's title or a user's name.
    """
    columns = {}
    for role in (role for role in ROLES if role in cells.columns):
        best, votes = _commonest(cells.chunks.column(role), kept)
        # An item's first user agrees with anything, so only the others count.
        agrees = best["users"].sum() - len(best) >= _AGREEMENT * max(votes - len(best), 1)
        is_distinct = role != "title" or best["text"].nunique() > len(best) / 10 + 1
        if len(best) and (getattr(chosen, role) or (agrees and is_distinct)):
            columns[role] = _texts(cells.chunks.column(role), best, len(items))
    if not columns:
        return None
    is_used = np.zeros(len(items), bool)
    for chunk in kept:
        is_used[chunk.item] = True
    return Catalogue.of(
        items.ids[is_used], {role: column.filter(is_used) for role, column in columns.items()}
    )


def _commonest(column: Iterable[pa.ChunkedArray], kept: Spill[Kept]) -> tuple[pd.DataFrame, int]:
    """Return each item's commonest text, and how many distinct trios of item, text and user there are.

    The table has the item, the text's hash, its number of users, and a chunk and a row that hold it.
    """
    # The items are dealt into as many shares as there are chunks, so that each share's rows fit in memory.
    shares, count = Spill[pd.DataFrame](), len(kept)
    for at, (text, chunk) in enumerate(zip(column, kept, strict=True)):
        coded = text.dictionary_encode().combine_chunks()
        codes = np.asarray(coded.indices)[chunk.rows]
        has_text = np.asarray(clean_texts(pa.chunked_array([coded.dictionary])).is_valid())[codes]
        hashed = hashes(coded.dictionary.to_numpy(zero_copy_only=False))[codes]
        frame = pd.DataFrame(
            {"item": chunk.item, "text": hashed, "user": chunk.user, "chunk": at, "row": chunk.rows}
        )
        frame = frame[has_text]
        share = frame["item"].to_numpy() % count
        for number in range(count):
            shares.append(frame[share == number])
    best, votes = [], 0
    for number in range(count):
        frame = pd.concat(shares[at * count + number] for at in range(count))
        frame = frame.drop_duplicates(["item", "text", "user"])
        groups = frame.groupby(["item", "text"], sort=False, as_index=False)
        texts = groups.agg(users=("user", "size"), chunk=("chunk", "first"), row=("row", "first"))
        best.append(texts.sort_values("users", kind="stable").drop_duplicates("item", keep="last"))
        votes += len(frame)
    return pd.concat(best), votes


def _texts(column: Iterable[pa.ChunkedArray], best: pd.DataFrame, items: int) -> pa.Array:
    """Return the text that `best` gives each item, or null."""
    best = best.sort_values("chunk", kind="stable")
    rows = (best["row"][best["chunk"] == at].to_numpy() for at in itertools.count())
    found = [text.take(own).combine_chunks() for text, own in zip(column, rows, strict=False)]
    place = np.full(items, -1)
    place[best["item"]] = np.arange(len(best))
    return clean_texts(pa.chunked_array(found)).take(pa.array(place, mask=place < 0))


def require_chosen(chosen: Columns, own: Catalogue | None, given: Catalogue) -> None:
    """Refuse a `columns.title` or `columns.category` that is in neither the log nor the catalogue.

    own: what the log's columns say of its items.
    """
    for role in ROLES:
        wanted = getattr(chosen, role) or NO_COLUMN
        if plain(wanted) not in (NO_COLUMN, *map(plain, given.columns)) and not (own and own.has(role)):
            raise InputError(
                f"columns.{role} is {wanted!r}, but neither the log nor the catalogue has such a column. "
                f"The catalogue's columns are {listed(list(given.columns))}."
            )
