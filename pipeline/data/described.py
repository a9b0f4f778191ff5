"""A catalogue from a log's own columns, where they describe the item and not the event."""

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.config.reading import NO_COLUMN, Columns
from pipeline.data.catalogue import Catalogue
from pipeline.data.cells import Cells
from pipeline.data.cleaning import Ids, clean_texts
from pipeline.data.log import Array
from pipeline.data.names import listed, plain
from pipeline.errors import InputError

ROLES = ("title", "category")
_AGREEMENT = 0.8


def described(cells: Cells, items: Ids, user: Array, rows: Array, chosen: Columns) -> Catalogue | None:
    """Each item's commonest text in these `rows`, the later among equals.

    A column that was taken for its name alone is left out if it is a review's title or a user's name.
    """
    columns, ids = {}, items.vocabulary.ids
    for role in (role for role in ROLES if role in cells.text):
        coded = cells.text[role].filter(rows).dictionary_encode().combine_chunks()
        texts, text = clean_texts(pa.chunked_array([coded.dictionary])), np.asarray(coded.indices)
        frame = pd.DataFrame({"item": items.codes[rows], "text": text, "user": user[rows]})
        frame = frame[np.asarray(texts.is_valid())[text]].drop_duplicates()
        users = frame.groupby(["item", "text"], sort=False).size().sort_values(kind="stable")
        best = users.reset_index(name="users").drop_duplicates("item", keep="last")
        # An item's first user agrees with anything, so only the others count.
        agrees = best["users"].sum() - len(best) >= _AGREEMENT * max(len(frame) - len(best), 1)
        is_distinct = role != "title" or best["text"].nunique() > len(best) / 10 + 1
        if len(best) and (getattr(chosen, role) or (agrees and is_distinct)):
            place = np.full(len(ids), -1)
            place[best["item"]] = best["text"]
            columns[role] = texts.take(pa.array(place, mask=place < 0))
    if not columns:
        return None
    used = np.unique(items.codes[rows])
    return Catalogue.of(ids[used], {role: column.take(used) for role, column in columns.items()})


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
