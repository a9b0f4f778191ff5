"""Finds which of an export's rows are variants of one product, and fills in what they leave to it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.ids import without_float
from pipeline.data.platforms import named
from pipeline.data.vocabulary import UNKNOWN
from pipeline.kernels import Array

VARIANT_OF = "variant_of"
Table = Mapping[str, pa.Array]  # text by folded name, with null for a blank


class Families(NamedTuple):
    """Per row, the product that it is a variant of."""

    product: Array  # its id or key, or the empty text
    parent: Array  # the row that describes the product itself, or UNKNOWN

    @classmethod
    def none(cls, rows: int) -> "Families":
        return cls(np.full(rows, "", object), np.full(rows, UNKNOWN))


def link_column(table: Table, item: str) -> str | None:
    """Return the column in which variants name their product, if there is one. `item` is that of the ids."""
    links = (name for name in named("variant_of", table) if name not in named("plain_id", [item]))
    return next((name for name in links if table[name].null_count < len(table[name])), None)


def families(ids: Array, table: Table, link: str | None, is_chosen: bool) -> Families:
    """Find the variants that name their product in the column `link`, or that their product's row lists."""
    product, parent = Families.none(len(ids))
    if link:
        product = np.array([without_float(cell) for cell in texts(table[link])], object)
        product[product == "0"] = ""  # as databases write it for no parent
        parent = _parent_rows(product, ids, table)
        if named("parent_row", [link]) and not is_chosen:
            product[parent == UNKNOWN] = ""
    for name in named("variant_list", table):
        skus = (
            pd.Series(texts(table[name]), dtype="str")
            .str.findall(r"(?:^|[|,])sku=([^,|]+)")
            .explode()
            .dropna()
        )
        lister = _rows_of(ids, skus.to_numpy())
        parent = np.where(lister == UNKNOWN, parent, np.append(skus.index, UNKNOWN)[lister])
    has_id = (parent != UNKNOWN) & (ids[parent] != "")
    return Families(np.where(has_id, ids[parent], product), parent)


def filled_in(table: Table, found: Families, title: str | None, skipped: set[str]) -> dict[str, pa.Array]:
    """Fill variants' blanks from their product's row, or else from the first variant that has a title."""
    has_title = np.asarray(table[title].is_valid()) if title else np.ones(len(found.product), bool)
    order = np.argsort(~has_title, kind="stable")
    first = np.append(order, UNKNOWN)[_rows_of(found.product, found.product[order])]
    source = np.where(found.parent == UNKNOWN, first, found.parent)
    rows = pa.array(source, mask=source == UNKNOWN)
    own = {*skipped, *named("variant_key", table), *named("variant_own", table)}
    return {name: c if name in own else pc.coalesce(c, c.take(rows)) for name, c in table.items()}


def shares_id_with_variants(ids: Array, table: Table, found: Families) -> Array:
    """Tell for each row whether its id is a product's, under which the export has a row for each variant.

    Otherwise rows with one id are copies, of which the later corrects the earlier.
    """
    is_repeated = pd.Series(ids).duplicated(keep=False).to_numpy() & (ids != "")
    is_variant = is_repeated & (found.product == ids)
    for name in named("variant_key", table) if is_repeated.any() else ():
        is_variant |= is_repeated & (table[name].to_pandas().groupby(ids).transform("nunique").to_numpy() > 1)
    return np.asarray(is_variant)


def texts(cells: pa.Array) -> Array:
    return np.asarray(cells.fill_null("").to_numpy(zero_copy_only=False))


def _parent_rows(product: Array, ids: Array, table: Table) -> Array:
    """Return the row that each variant names, by whichever of the table's ids the export uses for that."""
    keys = {name: texts(table[name]) for name in named("row_key", table)}
    # A row that names a product itself is a variant, even if the product goes by its id.
    found = [_rows_of(product, np.where(product == "", own, "")) for own in (ids, *keys.values())]
    parent = max(found, key=lambda rows: np.count_nonzero(rows != UNKNOWN))
    if "id" in keys:  # WooCommerce writes id:301 for a parent that has no SKU.
        marked = _rows_of(product, np.where(product == "", "id:" + keys["id"], ""))
        parent = np.where(marked == UNKNOWN, parent, marked)
    return parent


def _rows_of(wanted: Array, among: Array) -> Array:
    """Return the first position in `among` of each text, and UNKNOWN for a blank or one that is absent."""
    rows = pc.index_in(pa.array(wanted, pa.large_string()), pa.array(among, pa.large_string()))
    return np.where(wanted == "", UNKNOWN, np.asarray(rows.fill_null(UNKNOWN)))
