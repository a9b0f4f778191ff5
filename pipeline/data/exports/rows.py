"""Makes a catalogue of an export, whose rows may be products, variants, translations or pictures."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.reading import NO_COLUMN
from pipeline.data.catalogue import Catalogue
from pipeline.data.cleaning import clean_numbers
from pipeline.data.exports import variants
from pipeline.data.exports.stock import AVAILABLE, HIDDEN, as_cells, flags, hidden_of, in_stock, stock_of
from pipeline.data.exports.variants import VARIANT_OF, Families, Table
from pipeline.data.platforms import named
from pipeline.data.vocabulary import UNKNOWN, Vocabulary
from pipeline.kernels import Array


def catalogue_of_export(
    ids: Array,
    table: Table,
    roles: dict[str, str],
    chosen: dict[str, str],
    known: Vocabulary | None,
    notes: list[str],
) -> Catalogue:
    """Return a catalogue with a row for each id. Rows whose id is blank only serve their variants or product.

    roles: the names in `table` of the item, and perhaps of the title, the category and the text.
    chosen: the names, or `none`, that settings give for `available` and `variant_of`.
    """
    kept = ~_is_translation(ids, table)
    ids, table = ids[kept], {name: cells.filter(kept) for name, cells in table.items()}
    found = Families.none(len(ids))
    if (link := chosen.get(VARIANT_OF)) != NO_COLUMN:
        column = link or variants.link_column(table, roles["item"])
        found = variants.families(ids, table, column, is_chosen=bool(link))
    stock_names = {chosen.get(AVAILABLE, ""), *named("stock_status", table), *named("sold_out", table)}
    table = variants.filled_in(table, found, roles.get("title"), {*stock_names, *named("stock_count", table)})

    stock, hidden = np.full((2, len(ids)), np.nan)
    if chosen.get(AVAILABLE) == NO_COLUMN:
        table = {name: cells for name, cells in table.items() if name not in (AVAILABLE, HIDDEN)}
    else:
        stock, hidden = _stock(table, found.parent, chosen.get(AVAILABLE), notes)
        table = _with_flags(table, stock, hidden)

    is_merged = variants.shares_id_with_variants(ids, table, found)
    table = _with_total_counts(table, ids, is_merged, found.parent)
    is_variant = (found.product != "") & (found.product != ids)
    if (found.parent != UNKNOWN).any() or pd.Series(found.product[is_variant]).duplicated().any():
        table[VARIANT_OF] = pa.array(found.product, pa.large_string(), mask=found.product == "")
    elif link == NO_COLUMN:
        table.pop(VARIANT_OF, None)

    # The last row for an id has the last word. For a product, that is to be its first variant on sale.
    position, merit = np.arange(len(ids)), 2 * (hidden != 1) + (stock == 1) + 0.5 * ~np.isnan(stock)
    order = np.lexsort((np.where(is_merged, -position, position), merit * is_merged))
    order = order[((ids != "") & ~_is_other_level(ids, found.parent, known))[order]]
    columns = {name: c.take(order) for name, c in table.items() if name not in ("item", roles["item"])}
    columns |= {name: table[name].take(order) for role, name in roles.items() if role != "item"}
    return Catalogue.of(ids[order], columns, {role: name for role, name in roles.items() if role != "item"})


def _is_translation(ids: Array, table: Table) -> Array:
    """Tell which rows are for one store view, of an item that also has a default row."""
    for name in named("store_view", table):
        is_default = np.asarray(table[name].is_null())
        return np.asarray(~is_default & pd.Series(ids).isin(ids[is_default]).to_numpy())
    return np.zeros(len(ids), bool)


def _stock(table: Table, parent: Array, column: str | None, notes: list[str]) -> tuple[Array, Array]:
    """Return whether each row is in stock, and whether it is hidden: 1, 0, or NaN where nothing says."""
    columns = {name: _chunked(cells) for name, cells in table.items()}
    stock, hidden = stock_of(columns, len(parent), notes, column), hidden_of(columns, len(parent))
    variant = np.flatnonzero(parent != UNKNOWN)
    product = parent[variant]
    hidden[variant] = np.fmax(hidden[variant], hidden[product])
    stock[variant] = np.where(np.isnan(stock[variant]), stock[product], stock[variant])
    # A product is in stock if any variant is, whatever its own row says.
    stock[product[~np.isnan(stock[variant])]] = 0
    on_sale = product[(stock[variant] != 0) & (hidden[variant] != 1)]
    stock[on_sale[stock[on_sale] == 0]] = 1
    return stock, hidden


def _with_flags(table: Table, stock: Array, hidden: Array) -> dict[str, pa.Array]:
    """Add the columns `available` and `hidden`. The export's own cells stay wherever they agree."""
    table = dict(table)
    for name, values, read in ((AVAILABLE, stock, in_stock), (HIDDEN, hidden, flags)):
        if name in table:
            agrees = np.isnan(values) | (read(_chunked(table[name])) == values)
            table[name] = pc.if_else(agrees, table[name], as_cells(values))
        elif not np.isnan(values).all():
            table[name] = as_cells(values)
    return table


def _with_total_counts(table: Table, ids: Array, is_merged: Array, parent: Array) -> dict[str, pa.Array]:
    """Give each product the sum of its variants' stock counts."""
    table = dict(table)
    for name in named("stock_count", table):
        counts = pd.Series(clean_numbers(_chunked(table[name])).clip(min=0))
        by_parent = counts.groupby(parent).sum(min_count=1).reindex(counts.index)
        totals = counts.groupby(ids).transform("sum", min_count=1).where(is_merged, by_parent)
        table[name] = pc.coalesce(pa.array(totals).cast(pa.large_string()), table[name])
    return table


def _is_other_level(ids: Array, parent: Array, known: Vocabulary | None) -> Array:
    """Tell which rows are products where the log names only variants, or the other way round.

    The site does not use such ids, so they must not be listed as new items.
    """
    is_variant, is_product = parent != UNKNOWN, np.isin(np.arange(len(ids)), parent)
    if known is not None and is_variant.any():
        is_known = known.lookup(ids) != UNKNOWN
        for used, unused in ((is_variant, is_product), (is_product, is_variant)):
            if is_known[used].any() and not is_known[unused].any():
                return np.asarray(unused)
    return np.zeros(len(ids), bool)


def _chunked(cells: pa.Array) -> pa.ChunkedArray:
    return pa.chunked_array([cells.fill_null("")])
