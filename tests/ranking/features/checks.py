"""Compares the shop's feature table with references.

A reference takes a `shop.User` and whether the query is for the next item. It returns each feature of one
module by its full name: an array by item, or one number.
"""

from functools import cache

import numpy as np
import pytest

from pipeline.config.ranker import RankerSettings
from pipeline.ranking.components import Components
from tests.ranking.features.shop import FEEDBACK, shop


def features_in(module):
    """Return the full names of the features that a module of `pipeline.ranking.features` defines."""
    groups = Components.chosen(RankerSettings(), FEEDBACK).groups
    return Components((), tuple(group for group in groups if group.__module__ == module.__name__)).features


def for_each_feature(module):
    return pytest.mark.parametrize("feature", features_in(module))


@cache
def expected_values(reference):
    return [reference(user, is_next) for user, is_next in shop().cases]


def assert_matches(reference, feature):
    """Assert that the feature has the reference's value for every query and candidate, and that it varies."""
    table, found, expected = shop().table, [], []
    values = table.values[shop().components.features.index(feature)]
    for query, by_name in enumerate(expected_values(reference)):
        items = table.candidates.item[query, : table.candidates.count[query]]
        found.extend(values[query, : len(items)])
        expected.extend(np.broadcast_to(by_name[feature], shop().items)[items])
    np.testing.assert_allclose(np.array(found), np.array(expected, float), rtol=1e-4, atol=2e-5)
    assert np.ptp(np.array(expected, float)) > 0.01, (
        "A constant would pass. Give the shop events that vary it."
    )
