"""The catalogue: reading it, changing it, and keeping it."""

import numpy as np
import pandas as pd
import pytest

from pipeline import read_log
from pipeline.config.reading import DataSettings
from pipeline.data.catalogue import Catalogue
from pipeline.data.conditions import meeting
from pipeline.data.fees import likely_fees
from pipeline.data.lists import read_catalogue
from pipeline.data.log import EventLog
from pipeline.data.validation.catalogue import compare
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.state.state import State

N = np.arange(200)
LOG = EventLog.from_columns(["u", "u", "v"], ["1", "2", "2"], [10, 20, 30])
ITEMS = pd.DataFrame(
    {"Name": ["Mug", "Pot", "Jug"], "sku": [1, 2, 9], "Genre": ["cups", "", "cups"], "Price": [2.5, 4, None]}
)


def cells(catalogue, *names):
    return {item: [catalogue.column(n)[at] for n in names] for at, item in enumerate(catalogue.ids.ids)}


def test_any_columns_are_kept_under_their_names_and_roles():
    catalogue = read_log(LOG, items=ITEMS).until(20).catalogue
    assert cells(catalogue, "title", "name", "category", "PRICE", "absent") == {
        "1": ["Mug", "Mug", "cups", "2.5", ""],
        "2": ["Pot", "Pot", "", "4", ""],
        "9": ["Jug", "Jug", "cups", "", ""],
    }


@pytest.mark.parametrize(
    "prices",
    [
        ["$2.55", "$12", "$1,250.50"],
        ["2,55 €", "12\xa0€", "1.250,50€"],
        ["R$ 2,55", "US$12", "1,250.50"],
        ["CHF 2.55", "12 EUR", "£1250.5"],
    ],
)
def test_prices_compare_as_numbers_in_any_currency(prices):
    catalogue = Catalogue.of(["a", "b", "c"], {"price": prices})
    for condition, met in (("price < 10", "a"), ("price = 12", "b"), ("price = 1250.5", "c")):
        assert catalogue.ids.ids[meeting(catalogue, condition, "where")[:-1]].tolist() == [met]


def test_files_may_differ_in_their_other_columns(tmp_path):
    (tmp_path / "a.csv").write_text("item,title,size\n1,Mug,S\n2,Pot,L\n")
    (tmp_path / "b.csv").write_text("item,title,colour\n2,,red\n3,Jug,blue\n")
    found = cells(read_catalogue(tmp_path, DataSettings()), "title", "size", "colour")
    assert found == {"1": ["Mug", "S", ""], "2": ["Pot", "L", "red"], "3": ["Jug", "", "blue"]}


def test_changes_touch_only_their_own_cells_and_new_items_get_codes():
    state = State(read_log(LOG, items=ITEMS), Feedback())
    before = state.catalogue
    state.add_items(
        Catalogue.of(["2.0", "0"], {"title": [None, "Cup"], "price": ["", "1"], "new": ["x", None]})
    )
    assert state.items.ids.tolist() == ["1", "2", "9", "0"]
    assert len(state.present(1).read_all(state.counts, 0, 0, len(state.items))) == 4
    found = cells(state.catalogue, "name", "price", "new")
    assert (found["1"], found["2"], found["0"]) == (["Mug", "2.5", ""], ["Pot", "", "x"], ["Cup", "1", ""])
    assert cells(before, "price")["2"] == ["4"]


@pytest.mark.parametrize("change", [{}, {"price": ["3"]}])
def test_it_is_stored_whole_and_named_by_its_content(change, tmp_path):
    catalogue = read_catalogue(ITEMS, DataSettings())
    catalogue.changed(Catalogue.of(["1"], change)).save(tmp_path / "items.parquet")
    assert (Catalogue.load(tmp_path / "items.parquet").digest() == catalogue.digest()) == (not change)


SALES = pd.DataFrame({"user": N % 7, "item": N % 20, "timestamp": 1_700_000_000 + N})


def test_a_logs_description_serves_where_the_catalogue_has_no_title():
    sales = SALES.assign(Description=[f"Cup {n % 20}" if n < 195 else "damaged" for n in N])
    assert read_log(sales).catalogue.titles(["1", "19"]).tolist() == ["Cup 1", "Cup 19"]
    assert read_log(sales, items=ITEMS).catalogue.titles(["1", "19"]).tolist() == ["Mug", "Cup 19"]
    assert read_log(sales, columns={"title": "none"}).catalogue is None


@pytest.mark.parametrize("column", [{"name": SALES["user"]}, {"title": N}, {"description": "sale"}])
def test_a_column_about_the_user_or_the_event_is_no_title(column):
    assert read_log(SALES.assign(**column)).catalogue is None


def test_fees_are_told_from_goods():
    titles = {
        "1": "DOTCOM POSTAGE",
        "2": "Carriage lantern",
        "3": "Shipping",
        "4": "Toffee",
        "5": "Red gift bag",
    }
    log = read_log(SALES, items=pd.DataFrame({"item": titles.keys(), "title": titles.values()}))
    assert set(log.items.ids[likely_fees(log)]) == {"1", "3"}


def test_a_small_shops_export_is_compared_with_all_of_the_last():
    log = read_log(pd.DataFrame({"user": [*"uvw"], "item": [*"abc"], "timestamp": "2024-01-01"}))
    whole, cut = Catalogue.of([*"abcd"], {}), Catalogue.of(["c"], {})
    assert compare(log, cut, whole) == {"kept_share": 0.25}
