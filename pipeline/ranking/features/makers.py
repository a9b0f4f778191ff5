"""Features from the catalogue's columns that name an item's brand or author."""

from collections.abc import Sequence

import numpy as np

from pipeline.data.catalogue import Catalogue
from pipeline.data.item_columns import labels_in
from pipeline.data.log import UNKNOWN, Array
from pipeline.ranking.candidates.base import Candidates
from pipeline.ranking.features.base import FeatureGroup, Listed
from pipeline.ranking.queries import Queries

# Of each kind's columns, the first that the catalogue has is taken.
_COLUMNS = {
    "brand": ("brand", "vendor", "manufacturer"),
    "author": ("author", "authors", "artist", "creator"),
}
_MOST_LABELS = 8  # of one item in one column
_SCALE = 20


class SameMaker(FeatureGroup):
    """Whether the item has the same brand or author as the user's items.

    Features:
        brand_*: The log of the share of the user's items with its brand, by each of these history weights.
        author_*: The same, for its author.
    """

    name, is_always_finite, absent_at_zero = "makers", True, True
    features = tuple(f"{kind}_{weights}" for kind in _COLUMNS for weights in ("last", "lasting"))
    _held: tuple[Catalogue, dict[str, Array]] | None = None

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        for kind, labels in self._labels().items():
            first, weights = self.features.index(f"{kind}_last"), queries.history.weights
            events = np.flatnonzero(weights.last)
            own = _keys(labels, queries.timelines.item[events], queries.timelines.row[events])
            is_given = own != UNKNOWN
            keys, place = np.unique(own[is_given], return_inverse=True)
            if not len(keys):
                continue
            wanted = _keys(labels, candidates.item, np.arange(len(queries))[:, None])
            found = keys.searchsorted(wanted).clip(max=len(keys) - 1)
            is_held = keys[found] == wanted
            for at, weight in enumerate((weights.last, weights.lasting), first):
                shares = np.bincount(place, weight[events].repeat(is_given.sum(axis=1)))
                out[at] = np.log1p(_SCALE * (shares[found] * is_held).max(axis=-1))

    def explain(self, listed: Listed) -> Sequence[str | None]:
        shares = np.array([listed.values[f"{self.name}.{kind}_lasting"] for kind in _COLUMNS])
        return [
            f"shares its {list(_COLUMNS)[own.argmax()]} with this user's items" if own.any() else None
            for own in shares.T
        ]

    def _labels(self) -> dict[str, Array]:
        """Return items × labels for each kind that the catalogue has. The last row is for any later item."""
        held, catalogue = self._held, self.state.catalogue
        if held is None or held[0] is not catalogue:
            labels = {}
            for kind, names in _COLUMNS.items():
                if name := next(filter(catalogue.has, names), None):
                    rows = np.append(catalogue.ids.lookup(self.state.items.ids), UNKNOWN)
                    labels[kind] = labels_in(catalogue, name)[rows, :_MOST_LABELS]
            held = self._held = catalogue, labels
        return held[1]


def _keys(labels: Array, items: Array, query: Array) -> Array:
    """Return one number for each pair of a query and a label of its items, or UNKNOWN for no label."""
    own = labels[np.minimum(items, len(labels) - 1)]
    return np.where(own == UNKNOWN, UNKNOWN, query[..., None].astype(np.int64) << 32 | own)
