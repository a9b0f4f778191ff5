"""Which of a posted cell and the catalogue's source counts."""

import os

import pytest

from pipeline.data.catalogue import Catalogue
from pipeline.data.changes import Change
from pipeline.data.log import SECOND
from pipeline.data.posted.items import Cell
from pipeline.shop.editions import Stock
from pipeline.shop.news import overruled, written_at


@pytest.mark.parametrize(
    ("column", "old", "new", "posted", "written", "source_wins"),
    [
        ("available", "false", "true", 150, 160, True),
        ("available", "false", "true", 150, 140, False),
        ("available", "true", "3", 150, 160, False),
        ("available", "4", "3", 150, 160, False),
        ("available", "3", "20", 150, 160, True),
        ("available", "false", "true", 150, None, False),
        ("available", "false", "true", 50, None, True),
        ("available", "true", "false", 150, None, True),
        ("price", "5", "6", 150, 140, False),
        ("price", "5", "6", 150, None, True),
        ("price", "5", "5", 150, 160, False),
    ],
)
def test_a_changed_cell_wins_if_it_is_newer(column, old, new, posted, written, source_wins):
    cell = Cell(Change("a", column, "0"), posted * SECOND)
    catalogues = (Catalogue.of(["a"], {column: [value]}) for value in (old, new))
    found = overruled([cell], *catalogues, Stock(read_at=100), Stock(read_at=200, written_at=written))
    assert found == [cell] * source_wins


def test_a_source_is_as_old_as_its_oldest_file(tmp_path):
    for name, moment in (("a.csv", 50), ("b.csv", 900)):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (moment, moment))
    sources = tmp_path, tmp_path / "*.csv", tmp_path / "b.csv", "sqlite:///shop.db", "memory://shop.csv"
    assert [written_at(str(source), 200) for source in sources] == [50, 50, 200, 200, None]
