"""One item of each product in a list. A second variant only fills a place that would stay empty."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pipeline.data.catalogue import Catalogue
from pipeline.data.cleaning import is_missing
from pipeline.data.log import UNKNOWN, Array
from pipeline.data.platforms import says
from pipeline.models.top_n import Lists

_MOST_WITH_ONE_TITLE = 200  # A title that more items share is a placeholder.


def products_of(catalogue: Catalogue) -> Array | None:
    """Number the products that have several rows: declared variants, and items with one title.

    The answer is per row, and then once more for an item that has no row. It is UNKNOWN for an item that
    stands alone, and None if all do.
    """
    if not len(catalogue) or not (catalogue.has("variant_of") or catalogue.has("title")):
        return None
    declared, title = catalogue.text("variant_of"), catalogue.text("title")
    family = _codes(pc.if_else(pc.equal(declared, ""), pa.array(catalogue.ids.ids, declared.type), declared))
    name = _codes(pc.replace_substring_regex(pc.utf8_lower(title), r"[\s\pZ]+", " "))
    titles = pa.chunked_array([title])
    is_named = (
        ~is_missing(titles) & ~says(titles, "no_title") & (np.bincount(name)[name] <= _MOST_WITH_ONE_TITLE)
    )
    # Families and titles are the nodes of a graph, in which each row links its own two.
    edges = family[is_named], len(catalogue) + name[is_named]
    graph = coo_array((np.ones(len(edges[0])), edges), (2 * len(catalogue),) * 2)
    product = connected_components(graph, directed=False)[1][family]
    is_shared = np.bincount(product) > 1
    if not is_shared.any():
        return None
    return np.append(np.where(is_shared, np.cumsum(is_shared) - 1, UNKNOWN)[product], UNKNOWN).astype(
        np.int32
    )


def may_hold_variants(item: Array, product: Array | None) -> bool:
    """Tell whether any of these lists has two items that do not stand alone.

    That is quick, and mostly false.
    """
    return product is not None and bool((product[item] != UNKNOWN).sum(axis=1).max(initial=0) > 1)


def is_spare(item: Array, product: Array | None) -> Array:
    """Tell for each place of these lists whether it is empty, or holds a product for the second time."""
    if product is None:
        return np.asarray(item == UNKNOWN)
    own = np.where(item == UNKNOWN, UNKNOWN, product[item])
    order = np.argsort(own, axis=1, kind="stable")
    own, repeats = np.take_along_axis(own, order, 1), np.zeros(item.shape, bool)
    np.put_along_axis(repeats, order[:, 1:], (own[:, 1:] == own[:, :-1]) & (own[:, 1:] != UNKNOWN), 1)
    return np.asarray(repeats | (item == UNKNOWN))


def has_room(lists: Lists, product: Array | None) -> Array:
    """Tell for each finished list whether another product would find a place in it."""
    if not may_hold_variants(lists.item, product):
        return np.asarray(lists.item[:, -1] == UNKNOWN)
    return np.asarray(is_spare(lists.item, product)[:, -1])


def variants_last(lists: Lists, product: Array | None) -> Lists:
    """Move all but the best item of each product to the end. They score no more than the item above them."""
    if product is None:
        return lists
    spare = is_spare(lists.item, product)
    order = np.argsort(spare, axis=1, kind="stable")
    item, score, spare = (np.take_along_axis(each, order, 1) for each in (lists.item, lists.score, spare))
    return Lists(item, np.where(spare, np.minimum.accumulate(score, axis=1), score))


def _codes(cells: pa.Array) -> Array:
    return np.asarray(cells.dictionary_encode().indices)
