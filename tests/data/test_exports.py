"""Catalogues and logs in the shapes that shop platforms export."""

import json
import re
import shlex

import pandas as pd
import pytest

from pipeline import read_log
from pipeline.cli.main import main
from pipeline.config.reading import DataSettings
from pipeline.data.changes import as_catalogue, as_changes
from pipeline.data.exports.stock import is_available
from pipeline.data.lists import read_catalogue
from pipeline.data.vocabulary import Vocabulary
from pipeline.errors import InputError


@pytest.fixture
def read(tmp_path):
    """Reads a catalogue's content for a log with these ids."""

    def read(content, ids="a b c", **settings):
        path = tmp_path / "export"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_catalogue(path, DataSettings.parse(settings), Vocabulary(ids.split()))

    return read


def on_sale(catalogue):
    return " ".join(sorted(catalogue.ids.ids[is_available(catalogue)[:-1]]))


def column(catalogue, name):
    return dict(zip(catalogue.ids.ids, catalogue.column(name), strict=True))


# In each, the item b cannot be bought.
STOCK = [
    {"available": ["Pre-order", "sold out", "on backorder"]},
    {"g:availability": ["in stock", "out of stock", "preorder"]},
    {"availability": [f"https://schema.org/{word}" for word in ("InStock", "Discontinued", "BackOrder")]},
    {"stock_status": ["instock", "outofstock", "onbackorder"]},
    {"In stock?": ["1", "0", "backorder"], "Stock": ["", "4", "0"]},
    {"is_in_stock": [1, 0, 1], "qty": [0, 0, 0]},
    {"Stock": [3, -1, 12]},
    {"Stock": ["1,200", "0 pcs", "10+"]},
    {"availability": ["7 in stock", "0 in stock", "2-3 days"]},
    {"Lagerbestand": ["Vorrätig", "Nicht vorrätig", "4"]},
    {"status": ["In stock", "Sold out", "New"]},
    {"sold_out": [False, True, False]},
    {"Variant Inventory Qty": [0, 0, 2], "Variant Inventory Policy": ["continue", "deny", "deny"]},
    {"Variant Inventory Qty": [0, 0, 2], "Variant Inventory Tracker": ["", "shopify", "shopify"]},
    {"IsHidden": [False, True, False]},
    {"Published": [1, -1, 1], "In stock?": [1, 1, 1]},
    {"Status": ["active", "draft", "active"]},
    {"Visibility in catalog": ["visible", "hidden", "search"]},
    {"product_online": [1, 2, 1]},
]


@pytest.mark.parametrize("columns", STOCK, ids=lambda columns: "+".join(columns))
def test_stock_is_read_under_its_usual_names_from_files_and_posts(columns, read):
    table = pd.DataFrame({"item": list("abc"), **columns})
    assert on_sale(read(table.to_csv(index=False))) == "a c"
    before = read("item,available\na,true\nb,true\nc,true\n")
    assert on_sale(before.changed(as_catalogue(as_changes(table.to_dict("records")), before))) == "a c"


def test_a_post_replaces_stock_under_another_name_and_leaves_an_item_hidden(read):
    before = read("item,availability,status\na,out_of_stock,active\nb,in_stock,draft\nc,in_stock,active\n")
    posts = [{"item": "a", "stock": 2}, {"item": "b", "stock": 2}, {"item": "c", "available": False}]
    assert on_sale(before.changed(as_catalogue(as_changes(posts), before))) == "a"


def test_columns_that_only_share_a_name_keep_nothing_out(read):
    content = "item,published,status,quantity\na,2,Released,500 g\nb,1999,Rumored,1 l\nc,0,,\n"
    assert on_sale(read(content)) == "a b c"


def test_settings_choose_or_ignore_the_stock(read):
    content = "item,stock,Vorrat\na,0,1\nb,1,0\nc,1,1\n"
    assert on_sale(read(content, **{"catalogue.columns.available": "Vorrat"})) == "a c"
    assert on_sale(read(content, **{"catalogue.columns.available": "none"})) == "a b c"


BY_HANDLE = """Handle,Title,Vendor,Type,Status,Variant SKU,Variant Inventory Qty,Sale price,Image Src
cap,Cap,Nord,Hats,active,c1,0,30,1.jpg
cap,,,,,c2,4,,
cap,,,,,c3,3,,
cap,,,,,,,,2.jpg
sock,Sock,Sud,Socks,active,s1,0,,
sock,,,,,s2,0,,
belt,Belt,Sud,Belts,draft,b1,9,,
belt,,,,,b2,9,,
"""


def test_variants_take_their_products_fields_and_keep_their_own(read):
    catalogue = read(BY_HANDLE, "c1 c2 s2")
    assert on_sale(catalogue) == "c2 c3"
    names = "title", "vendor", "category", "variant_of", "sale price"
    assert [column(catalogue, name)["c2"] for name in names] == ["Cap", "Nord", "Hats", "cap", ""]


def test_a_product_is_in_stock_if_any_variant_is(read):
    catalogue = read(BY_HANDLE, "cap sock")
    assert on_sale(catalogue) == "cap"
    assert column(catalogue, "variant inventory qty") == {"cap": "7", "sock": "0", "belt": "18"}
    assert on_sale(read("product_id,size,stock\na,S,1\na,L,0\nb,S,0\nb,L,0\n")) == "a"
    feed = "id,item_group_id,availability\nx1,a,in_stock\nx2,a,out_of_stock\nx3,b,out_of_stock\n"
    assert on_sale(read(feed)) == "a"


@pytest.mark.parametrize("key", ["item", "sku", "product_id"])
def test_a_repeated_row_corrects_the_one_before(key, read):
    catalogue = read(f"{key},stock,price\na,1,5\nb,0,6\na,0,7\nb,1,\n")
    assert on_sale(catalogue) == "b"
    assert column(catalogue, "price") == {"a": "7", "b": "6"}


WITH_PARENTS = """ID,Type,SKU,Name,In stock?,Categories,Parent
1,variable,cap,Cap,0,Hats,
2,variation,c1,Cap - S,0,,cap
3,variation,c2,Cap - L,1,,cap
4,variable,,Sock,1,Socks,
5,variation,s1,Sock - S,0,,id:4
6,simple,belt,Belt,1,Belts,
"""


def test_variants_find_their_parent_by_either_id(read):
    by_sku = read(WITH_PARENTS, "c1 c2 s1 belt")
    assert column(by_sku, "category") == {"c1": "Hats", "c2": "Hats", "s1": "Socks", "belt": "Belts"}
    assert on_sale(by_sku) == "belt c2"
    assert on_sale(read(WITH_PARENTS, "1 4 6")) == "1 6"


def test_a_product_may_list_its_variants_and_translations_are_passed_over(read):
    content = (
        "sku,store_view_code,product_type,categories,name,configurable_variations\n"
        'p,,configurable,Hats,Cap,"sku=a,size=S|sku=b,size=L"\n'
        "a,,simple,,Cap S,\na,fr,simple,,Casquette S,\nb,,simple,,Cap L,\n"
    )
    catalogue = read(content)
    assert column(catalogue, "category") == {"a": "Hats", "b": "Hats"}
    assert column(catalogue, "title") == {"a": "Cap S", "b": "Cap L"}


def test_a_parent_category_makes_no_variants(read):
    assert not read("item,title,parent\na,Cap,Clothes\nb,Sock,Clothes\n").has("variant_of")


def test_json_may_nest_variants_in_their_product(read):
    stock = {"cap": {"c1": 2, "c2": 0}, "sock": {"s1": 0, "s2": 0}}
    products = [
        {"id": name, "title": name, "variants": [{"sku": k, "inventory_quantity": n} for k, n in own.items()]}
        for name, own in stock.items()
    ]
    content = json.dumps({"products": products})
    assert on_sale(read(content, "cap sock")) == "cap"
    by_sku = read(content, "c1 c2 s1")
    assert (on_sale(by_sku), by_sku.title("c2")) == ("c1", "cap")


def test_a_posted_item_may_name_its_product(read):
    before = read("id,item_group_id\na,cap\nb,cap\n")
    after = before.changed(as_catalogue(as_changes([{"item": "c", "item_group_id": "cap"}]), before))
    assert column(after, "variant_of") == dict.fromkeys("abc", "cap")


def test_json_may_be_keyed_by_id_and_hold_lists(read):
    records = {
        "a": {"name": "Cap", "genres": ["x", "é"], "variants": [{"available": False}, {"available": True}]},
        "b": {"name": "Sock", "genres": [], "variants": [{"available": False}]},
    }
    catalogue = read(json.dumps(records))
    assert column(catalogue, "category") == {"a": '["x", "é"]', "b": ""}
    assert on_sale(catalogue) == "a"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,name,pricestock\na,Cap,3,1\nb,Sock,4,1\n", "one name too few"),
        ("item,title\na,Cap\n,Sock\n", "row 3 .*no item"),
    ],
)
def test_a_broken_export_is_refused(content, cause, read):
    with pytest.raises(InputError, match=cause):
        read(content)


LOG = "user,item,timestamp\nZoë,a,2024-01-01\nZoë,b,2024-01-02\n"
# Each is refused, or has a note, with a setting to paste. NAME stands for the column `Ref`.
CURES = {
    "encoding": "item,title\na,Crème pot\nb,Tea cup\n".encode("cp1252"),
    "two titles": "item,title,product_name\na,Crème pot,x\nb,Tea cup,y\n".encode(),
    "two categories": "item,title,genre,main category\na,Crème pot,x,y\nb,Tea cup,x,y\n".encode(),
    "two texts": "item,title,summary,overview\na,Crème pot,x,y\nb,Tea cup,x,y\n".encode(),
    "two keys": "Ref,Other ref,title,n\na,b,Crème pot,1\nb,a,Tea cup,2\n".encode(),
    "another key": "sku,Ref,title\n1,a,Crème pot\n2,b,Tea cup\n".encode(),
    "no header": "a\thome\tCrème pot\t-\nb\thome\tTea cup\t-\n".encode(),
}


@pytest.mark.parametrize("case", CURES)
def test_a_printed_cure_works_when_pasted(case, tmp_path, caplog):
    (log := tmp_path / "log.csv").write_text(LOG, "utf-8")
    (items := tmp_path / "items.csv").write_bytes(CURES[case])
    try:
        read_log(log, items=items)
        message = caplog.text
    except InputError as error:
        message = str(error)
    (cure,) = shlex.split(re.search(r"--set ('[^']+'|\S+[^\s.])", message)[1].replace("NAME", "Ref"))
    caplog.clear()
    cured = read_log(log, items=items, **dict([cure.split("=")]))
    assert (cured.users.ids.tolist(), cured.catalogue.title("a")) == (["Zoë"], "Crème pot")
    assert "--set" not in caplog.text


def test_the_logs_settings_serve_a_catalogue_without_harm_to_the_log(tmp_path):
    (log := tmp_path / "log.csv").write_text(LOG, "utf-8")
    (items := tmp_path / "items.csv").write_text("item;Wort\na;Tür\n", "cp1252")
    read = read_log(log, items=items, encoding="cp1252", columns={"title": "Wort"})
    assert (read.users.ids.tolist(), read.catalogue.title("a")) == (["Zoë"], "Tür")
    for settings in ({"columns.title": "Word"}, {"catalogue.columns.title": "Word"}):
        with pytest.raises(InputError, match=r"columns\.title is 'Word'"):
            read_log(log, items=items, encoding="cp1252", **settings)


@pytest.mark.parametrize(
    ("user", "item", "event", "others"),
    [
        ("userToken", "objectID", "eventType", {"eventName": "Seen it"}),
        ("UserId", "ItemId", "FeedbackType", {}),
        ("entityId", "targetEntityId", "event", {"eventId": list("wxyz"), "entityType": "user"}),
        ("user", "item", "type", {"event": "interaction"}),
        ("customer_unique_id", "product_id", "event", {"customer_id": list("wxyz")}),
    ],
)
def test_platforms_logs_need_no_settings(user, item, event, others):
    events = {user: list("uuvv"), item: list("abab"), event: ["view", "buy", "buy", "view"]}
    frame = read_log(pd.DataFrame(others | events | {"timestamp": range(10**9, 10**9 + 4)})).to_frame()
    assert frame[["user", "item", "event"]].to_numpy().T.tolist() == list(events.values())


def test_lists_of_ids_are_refused_and_ids_with_parts_are_not():
    events = pd.DataFrame({"user": "u", "timestamp": range(10**9, 10**9 + 3)})
    with pytest.raises(InputError, match="is a list of ids"):
        read_log(events.assign(item=["P1 P2 P3", "P2 P1", "P3 P1 P4"]))
    assert len(read_log(events.assign(item=["A1 S2 C3", "A2 S2 C1", "A1 S1 C3"])).items) == 3


@pytest.mark.parametrize(("name", "code"), [("Wort", 0), ("Word", 2)])
def test_a_command_takes_a_column_of_the_catalogue_and_refuses_one_of_neither(
    name, code, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text(LOG, "utf-8")
    (tmp_path / "items.csv").write_text("item,Wort\na,Door\n")
    assert main(["inspect", "log.csv", "--items", "items.csv", "--set", f"columns.title={name}"]) == code
