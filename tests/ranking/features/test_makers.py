"""The features of an item's brand and author, against plain references."""

import numpy as np

from pipeline.ranking.features import makers
from tests.ranking.features.checks import assert_matches, for_each_feature
from tests.ranking.features.shop import shop


def holds(column):
    """Return items × the column's values, with 1 where an item has the value."""
    catalogue = shop().state.catalogue
    cells = catalogue.column(column, catalogue.ids.lookup(shop().state.items.ids))
    labels = [set(cell.lower().split("|")) - {""} for cell in cells]
    values = set().union(*labels)
    return np.array([[value in own for value in values] for own in labels], float)


def reference(user, is_next):
    return {
        f"makers.{kind}_{name}": np.log1p(20 * (table * (getattr(user, name) @ table)).max(axis=1))
        for kind, table in (("brand", holds("vendor")), ("author", holds("author")))
        for name in ("last", "lasting")
    }


@for_each_feature(makers)
def test_the_value_is_the_plain_one(feature):
    assert_matches(reference, feature)
