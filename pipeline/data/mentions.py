"""Takes forgotten users out of tables of rows, such as a run's rejected rows."""

import numpy as np
import pandas as pd

from pipeline.data.forgotten import Forgotten
from pipeline.data.log import Array

_NO_CELLS = ["check", "file", "row", "reason"]


def rows_of(rows: pd.DataFrame, forgotten: Forgotten) -> Array:
    """Return, for each row, whether its `user` is forgotten. Other columns may equal an id by chance.

    The ids may be cut short, as in a table of examples.
    """
    if not forgotten or "user" not in rows:
        return np.zeros(len(rows), bool)
    codes, users = pd.factorize(rows["user"].fillna(""))
    return np.array([forgotten.is_quoted(user) for user in users.tolist()], bool)[codes]


def without_unparsed(rows: pd.DataFrame, forgotten: Forgotten) -> pd.DataFrame:
    """Return the table with blank cells in each unparsed row whose `text` may hold a forgotten id.

    Nothing tells whose such a row is, so its place and reason stay.
    """
    if not forgotten or "text" not in rows:
        return rows
    doubtful = np.array([forgotten.may_be_in(text) for text in rows["text"].fillna("").tolist()], bool)
    return rows.assign(**{name: rows[name].mask(doubtful, "") for name in rows.columns.difference(_NO_CELLS)})
