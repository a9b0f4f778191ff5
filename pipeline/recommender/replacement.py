"""Finds what changes for a model when another catalogue replaces its own."""

from dataclasses import fields, replace

import numpy as np
import pyarrow.compute as pc

from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.log import Vocabulary


def replacement(old: Catalogue, new: Catalogue) -> tuple[Catalogue, Catalogue]:
    """Return `new` with the rows in the order of `old`, and its rows and columns that differ.

    A model's catalogue only grows, so an item that `new` lacks keeps a blank row. If nothing differs, the
    result is `old` itself.
    """
    whole = Catalogue(old.ids, {}).changed(new)
    rows, differs = old.ids.lookup(whole.ids.ids), np.arange(len(whole)) >= len(old)
    columns = []
    for name in dict.fromkeys([*whole.columns, *whole.roles, *old.columns, *old.roles]):
        unequal = np.asarray(pc.not_equal(whole.text(name), old.text(name, rows)))
        if unequal.any() or whole.has(name) != old.has(name):
            differs |= unequal
            columns.append(name)
    about = (field.name for field in fields(Catalogue) if field.name not in ("ids", "columns"))
    if not columns and not differs.any() and all(getattr(old, key) == getattr(whole, key) for key in about):
        return old, EMPTY
    changed = np.flatnonzero(differs)
    cells = {name: whole.text(name, changed) for name in columns}
    return whole, replace(whole, ids=Vocabulary(whole.ids.ids[changed]), columns=cells)
