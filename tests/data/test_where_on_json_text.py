"""Conditions that search the text of a JSON array."""

import pytest

from pipeline.data.catalogue import Catalogue
from pipeline.data.conditions import meeting


@pytest.mark.parametrize(
    ("condition", "found"),
    [
        ("""tags LIKE '%"sale"%' """, "a"),
        ("""tags NOT LIKE '%"sale"%' """, "b"),
        ("""instr(tags, '"sale"') > 0""", "a"),
        ("tags LIKE 'new|%'", "a"),
    ],
)
def test_a_pattern_with_quotes_finds_a_whole_value(condition, found):
    catalogue = Catalogue.of(list("abc"), {"tags": ['["new", "sale"]', '["wholesale"]', None]})
    assert "".join(catalogue.ids.ids[meeting(catalogue, condition, "where")[:-1]]) == found
