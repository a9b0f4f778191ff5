"""Each column of a catalogue has one type, which conditions, posts and stored catalogues keep to."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import read_log
from pipeline.cli.main import main
from pipeline.config.reading import DataSettings
from pipeline.config.settings import Settings
from pipeline.data.catalogue import Catalogue
from pipeline.data.changes import as_catalogue, as_changes
from pipeline.data.conditions import meeting, type_notes
from pipeline.data.item_columns import numbers_in
from pipeline.data.lists import read_catalogue
from pipeline.errors import InputError
from pipeline.steps.planning import source_to_remember


def of(**columns):
    rows = len(next(iter(columns.values())))
    return Catalogue.of(list("abcdefgh"[:rows]), columns)


def met(catalogue, condition):
    return "".join(catalogue.ids.ids[meeting(catalogue, condition, "where")[:-1]])


def posted(catalogue, **cells):
    changes = as_changes([{"item": "a", **cells}], catalogue=catalogue)
    return catalogue.changed(as_catalogue(changes, catalogue))


@pytest.mark.parametrize(
    ("cells", "amounts"),
    [
        (["04.50", "12", "100"], [4.5, 12, 100]),
        (["7 €", "2.399 €", "64 €"], [7, 2399, 64]),
        (["1,50 €", "1,799 €", "2,10 €"], [1.5, 1.799, 2.1]),
        (["95 kr", "1 450 kr", "49,-", "kr. 12,50"], [95, 1450, 49, 12.5]),
        (["¥640", "¥2,750", "3,100円", "￥１２０"], [640, 2750, 3100, 120]),
        (["75.00 MXN", "$1,310.00 MXN", "MXN 8"], [75, 1310, 8]),
        (["3\xa0120,00 zł", "9,99 zł"], [3120, 9.99]),
        (["CHF 1'250.50", "CHF 20.–", "CHF 7.-"], [1250.5, 20, 7]),
        (["45元", "1,280元"], [45, 1280]),
        (["₹1,25,000", "Rs. 499", "Rs.99"], [125000, 499, 99]),
        (["Rp 15.000", "Rp 1.250.000"], [15000, 1250000]),
        (["1.250 KWD", "12.500 KWD"], [1.25, 12.5]),
        (["$.99", "-$5", "Free", "US $7", "on request"], [0.99, -5, 0, 7, np.nan]),
        (["10-20 €", "5 €", "3 for 2", "6 €"], [np.nan, 5, np.nan, 6]),
    ],
)
def test_prices_are_read_as_their_column_writes_them(cells, amounts):
    catalogue = of(price=cells)
    assert catalogue.type_of("price").kind == "money"
    np.testing.assert_array_equal(numbers_in(catalogue, "price")[:-1], amounts)


@pytest.mark.parametrize("saved_as", [list, np.array])
def test_lists_that_pandas_saved_as_text_are_lists(saved_as):
    tags = [["gift", "men's"], ["gifts, small"], [], ["sale", "gift"]]
    catalogue = of(tags=[str(saved_as(own)) for own in tags])
    assert met(catalogue, "tags = 'gift'") == "ad"
    assert met(catalogue, "tags = 'men''s'") == "a"
    assert met(catalogue, "tags = 'gifts, small'") == "b"
    assert met(catalogue, "tags LIKE '%''gift''%'") == "ad"


SHOP = of(
    title=["Öl | fein", "ÇAY", "1984", "Чай"],
    price=["45.00", "9.50", "120.00", ""],
    was=["50.00", "19.00", "120.00", "8"],
    stock=["12", "sold out", "In stock", "0"],
    adult=["True", "FALSE", "see notes", "false"],
    gift=["yes", "no", "no", ""],
    size=["38", "40", "XL", "42"],
    code=["007", "7", "A1", "12"],
    gender=["F", "F", "F", "M"],
    added=["2024-03-01T00:30:00+02:00", "2024-03-01 00:10:00", "5 Mar 2024", ""],
    ends=["1500000000000", "4000000000000", "", "1500000000000"],
    tags=['["th\\u00e9", "gift"]', "gift|sale", "sale", "[]"],
    weight=["500 g", "750 g", "20 g", ""],
    day=["45300", "45400", "45500", ""],
    note=[""] * 4,
)


def test_each_column_gets_the_type_that_most_of_its_cells_fit():
    kinds = {}
    for name in SHOP.columns:
        kinds.setdefault(SHOP.type_of(name).kind, []).append(name)
    assert kinds == {
        "text": ["title", "code", "gender", "weight"],
        "money": ["price"],
        "number": ["was", "stock", "size", "ends", "day"],
        "boolean": ["adult", "gift"],
        "time": ["added"],
        "list": ["tags"],
        "blank": ["note"],
    }
    assert "  'size': number. It has no value in 1 cell, such as 'XL'." in type_notes(SHOP)


@pytest.mark.parametrize(
    ("condition", "items"),
    [
        ("price / was <= 0.9 AND price / was > 0.4", "ab"),
        ("price < '10'", "b"),
        ("price LIKE '%.00'", "ac"),
        ("coalesce(price, 0) < 5 -- it's free", "d"),
        ("price IN (45, '9.5')", "ab"),
        ("stock > 0", "ac"),
        ("stock != 'sold out'", "acd"),
        ("adult != 'true'", "bcd"),
        ("adult IS NOT TRUE", "bcd"),
        ("lower(adult) = 'true'", "a"),
        ("gift", "a"),
        ("gift = 'no' AND NOT gift AND gift = false", "bc"),
        ("coalesce(gift, 'no') = 'no'", "bcd"),
        ("CASE gift WHEN 'yes' THEN 1 END", "a"),
        ("size < 41", "ab"),
        ("size IN (38, 'XL')", "ac"),
        ("size != 40", "acd"),
        ("code = '007' OR code = 12", "ad"),
        ("CAST(code AS INTEGER) = 7", "ab"),
        ("added < '2024-03-01'", "a"),
        ("datetime(added) = '2024-03-05T01:00:00+01:00'", "c"),
        ("strftime('%Y-%m', added) = '2024-03'", "bc"),
        ("julianday('2024-03-06') - julianday(added) < 2", "c"),
        ("ends IS NULL OR ends > datetime('now')", "bc"),
        ("ends > CURRENT_TIMESTAMP AND ends > 5", "b"),
        ("date(ends) < '2020-01-01' AND ends < added", "a"),
        ("title LIKE 'öL%' OR title LIKE '_АЙ'", "ad"),
        ("lower(title) = 'çay' AND title = 'çay' COLLATE NOCASE", "b"),
        ("title || '%' LIKE '%4!%' ESCAPE '!'", "c"),
        ("tags LIKE '%THÉ%'", "a"),
        ("tags = 'gift'", "ab"),
        ("tags NOT IN ('sale', 'x', 'y')", "a"),
        ("tags = 'gift|sale' OR tags IS NULL", "bd"),
        ("note > 3 OR note = 'x' OR [size] = 38", "a"),
    ],
)
def test_a_condition_follows_the_types(condition, items):
    assert met(SHOP, condition) == items


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("gender > 5", "'gender', which holds text"),
        ("price < 'cheap'", "'price', which holds money"),
        ("price = 'cheap'", "'price', which holds money"),
        ("price > '2024-01-01'", "'price', which holds money"),
        ("price < added", "'price', which holds money"),
        ("size > date('now')", "takes 'size'.* for a time"),
        ("gift = 'perhaps'", "'gift', which holds booleans"),
        ("added > 'yesterday'", "'yesterday', which is no time"),
        ("added > 2024-03-02", "single quotes"),
        ("added + 1 > 5", "calculates with 'added'"),
        ("gender * 2 > 1", "calculates with 'gender'"),
        ("NOT gender", "for true or false"),
        ("substr(code, 1, 1) = 7", "compares"),
        ("tags > 1", "holds lists"),
    ],
)
def test_a_comparison_across_types_is_refused(condition, cause):
    with pytest.raises(InputError, match=cause):
        met(SHOP, condition)


@pytest.mark.parametrize(
    ("name", "cells", "condition", "results"),
    [
        ("net weight", ["500 g", "1200 g"], '"net weight" < 600', ["a"]),
        ("zip", ["01067", "80331"], "zip < 50000", ["a"]),
        ("day", ["45300", "45400"], "day >= '2024-03-01'", ["b"]),
        ("price", ["19", "1.299"], "price < 5", ["b", ""]),
        ("mass", ["1,250", "850"], "mass < 5", ["", "a"]),
        ("added", ["01/02/2024", "03/01/2024"], "added < '2024-01-15'", ["b", "a"]),
    ],
)
def test_each_printed_cure_works(name, cells, condition, results):
    frame = pd.DataFrame({"item": ["a", "b"], name: cells})
    with pytest.raises(InputError) as error:
        met(read_catalogue(frame, DataSettings()), condition)
    cures = [shlex.split(cure)[0] for cure in re.findall(r"--set ('.*?'|\S+)", str(error.value))]
    settings = [DataSettings.parse(dict([cure.split("=")])) for cure in cures]
    assert [met(read_catalogue(frame, each), condition) for each in settings] == results


@pytest.mark.parametrize("types", [{}, {"catalogue.types.size": "text"}])
def test_declared_types_are_remembered_with_the_source(types):
    source = {"data": "log.csv", **types}
    assert source_to_remember(Settings.parse(source)) == source


def test_an_unknown_type_is_refused():
    with pytest.raises(InputError, match=r"'price' must be one of number, money"):
        DataSettings.parse({"catalogue.types.price": "euro"})


def test_a_post_takes_the_spellings_of_the_file_and_changes_no_type():
    shop = of(price=["15 €", "2.399 €"], added=["25/01/2024", "02/03/2024"], stock=["3", "4"])
    for price, amount in (("1.299 €", 1299), (1.299, 1.299), ("4,50 EUR", 4.5), (4.99, 4.99)):
        assert numbers_in(posted(shop, price=price), "price")[:2].tolist() == [amount, 2399]
    assert met(posted(shop, added="01/04/2024"), "added IN ('2024-04-01', '2024-03-02')") == "ab"
    assert met(posted(shop, added=1_900_000_000), "added > '2030'") == "a"
    assert met(posted(shop, stock="sold out"), "stock > 0") == "b"


@pytest.mark.parametrize(
    "cell",
    [
        {"price": "4 apples"},
        {"price": True},
        {"price": [1, 2]},
        {"was": "yes"},
        {"size": "small"},
        {"gift": 7},
        {"added": "soon"},
        {"added": 5},
        {"added": "01/02/2024"},
        {"title": ["a", "b"]},
        {"tags": [{"name": "gift"}]},
    ],
)
def test_a_post_that_does_not_fit_is_refused(cell):
    with pytest.raises(InputError, match=f"items.0.{next(iter(cell))}: "):
        posted(SHOP, **cell)


def test_lists_are_posted_in_objects_and_in_tables():
    shop = of(category=["cups", "pots"])
    table = pd.DataFrame({"item": ["a"], "category": [np.array(["pots", "für Tee"])]})
    from_table = shop.changed(as_catalogue(as_changes(table, catalogue=shop), shop))
    for changed in (from_table, posted(shop, category=["pots", "für Tee"])):
        assert (met(changed, "category = 'pots'"), met(changed, "category LIKE '%FÜR%'")) == ("ab", "a")


@pytest.mark.parametrize("form", ["frame", "json", "parquet"])
def test_lists_are_read_from_any_source(form, tmp_path):
    source = frame = pd.DataFrame({"item": ["a", "b", "c"], "tags": [["x", "y"], ["y"], []]})
    if form != "frame":
        source = tmp_path / f"items.{form}"
        frame.to_json(source, orient="records") if form == "json" else frame.to_parquet(source)
    assert met(read_catalogue(source, DataSettings()), "tags = 'y'") == "ab"


def test_types_are_stored_and_outlast_the_cells_that_decided_them(tmp_path):
    shop = posted(of(price=["1,50", "2.399"], size=["1", "2"]), price="3").declared({"SIZE": "text"})
    shop.save(tmp_path / "items.parquet")
    loaded = Catalogue.load(tmp_path / "items.parquet")
    assert (met(loaded, "price > 2000"), str(loaded.type_of("size"))) == ("b", "text")
    assert loaded.digest() == shop.digest() != shop.declared({"size": "number"}).digest()


def test_a_catalogue_of_format_1_opens_with_types(tmp_path):
    about = {b"temporec": json.dumps({"format": 1, "roles": {}})}
    cells = {"item": ["a", "b"], "price": ["90 kr", "120 kr"]}
    table = pa.table({name: pa.array(own, pa.large_string()) for name, own in cells.items()}, metadata=about)
    pq.write_table(table, tmp_path / "items.parquet")
    assert met(Catalogue.load(tmp_path / "items.parquet"), "price < 100") == "a"


def test_inspect_prints_the_types(tmp_path, capsys):
    events = np.arange(200)
    log = pd.DataFrame({"user": events % 7, "item": events % 4, "timestamp": 1_700_000_000 + 999 * events})
    log.to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "items.csv").write_text(
        "item;price;size\n0;4,50 €;1\n1;9 €;2\n2;1.200 €;3\n3;soon;4\n", "utf-8"
    )
    files = [str(tmp_path / "log.csv"), "--items", str(tmp_path / "items.csv")]
    main(["inspect", *files, "--set", "catalogue.types.size=text"])
    printed = capsys.readouterr().out
    assert (
        "'price': money:comma. It has no value in 1 cell" in printed and "'size': text (declared)" in printed
    )


def test_a_logs_day_numbers_compare_with_a_date_once_their_format_is_set():
    log = pd.DataFrame({"user": ["u", "v"], "item": ["a", "b"], "timestamp": [45300, 45400]})
    assert read_log(log, time_format="excel", where="timestamp > '2024-03-01'").items.ids.tolist() == ["b"]
