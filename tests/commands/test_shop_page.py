"""The commands of docs/shop.md, on a made-up shop, and what they must answer."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd

from tests.commanding import QUICK
from tests.test_docs import ROOT, blocks

KINDS = ["MUG", "CANDLE", "BAG", "CLOCK", "APRON", "CARD"]
MOTIFS = ["HEART", "ROSE", "STAR", "OWL", "FERN", "DOT", "FOX", "MOON", "PEAR", "BOAT"]


def lay_out(folder):
    rng = np.random.default_rng(0)
    products = pd.DataFrame(
        {"title": f"{motif} {kind}", "category": kind.lower(), "price": 3 + 6 * at}
        for kind in KINDS
        for at, motif in enumerate(MOTIFS)
    ).assign(item=["85123A", "22423", *map(str, range(30002, 30060))], available=np.arange(60) != 2)
    lines = []
    for customer in range(17800, 17920):
        usual = rng.choice(60, 8, replace=False, p=(weights := 1 / np.arange(5, 65)) / weights.sum())
        for day in [*rng.integers(100, size=6), 100 + customer % 7]:
            in_season = rng.choice([22, 33, 44] if day > 65 else [11, 55], 2)
            bought = products.iloc[sorted({*rng.choice(usual, 2), *in_season, rng.integers(60)})]
            order = {
                "InvoiceNo": len(lines),
                "InvoiceDate": pd.Timestamp("2011-01-01") + pd.Timedelta(days=day, minutes=len(lines) % 900),
                "CustomerID": float(customer) if customer % 9 else None,
            }
            for code, title in [*zip(bought["item"], bought["title"], strict=True), ("POST", "POSTAGE")]:
                quantity = -1 if rng.random() < 0.02 else rng.integers(1, 7)
                lines.append(order | {"StockCode": code, "Description": title, "Quantity": quantity})
    orders = pd.DataFrame(lines)
    orders[orders["InvoiceDate"] < "2011-04-11"].to_csv(folder / "orders.csv", index=False)
    orders.to_csv(folder / "orders-a-week-later.csv", index=False)
    more = [("NEW-1", "WHALE MUG", "mug", 9, True), ("POST", "POSTAGE", "fee", 18, True)]
    products = pd.concat([products, pd.DataFrame(more, columns=["item", *products.columns.drop("item")])])
    products.to_csv(folder / "products.csv", index=False)
    return products.set_index("item"), pd.read_csv(folder / "orders.csv", dtype={"StockCode": str})


def test_the_page_does_what_it_says(temporec, project, monkeypatch):
    monkeypatch.setenv("TEMPOREC_OVERRIDES", json.dumps(QUICK | {"dlda.ranker.windows": 0}))
    (products, orders), results = lay_out(project), []
    for language, text in blocks(ROOT / "docs/shop.md", "sh", "toml"):
        if language == "toml":
            (project / "temporec.toml").write_text(text)
        else:
            results += [temporec(*shlex.split(line, comments=True)[1:]).ok() for line in text.splitlines()]
    _, first_run, page, again, other, guest, together, alike, audience, _, _, next_run, _ = results

    assert "rules.deny=POST" in first_run.out
    report = Path(first_run.out.split("Report: ")[1].split()[0]).read_text()
    assert f"by {orders['CustomerID'].nunique()} users" in report, "Guests are no users."
    lists = pd.read_csv(project / "lists.csv", dtype=str).join(products.drop(columns="title"), on="item")
    assert (lists.groupby("user").size() == 10).all()
    assert lists["available"].all() and lists["price"].max() < 50 and "POST" not in set(lists["item"])
    assert lists.groupby(["user", "category"]).size().max() == 3
    assert (lists["item"] == "NEW-1").sum() > lists["user"].nunique() / 3, "Some have their fill of mugs."

    bought = set(orders.query("CustomerID == 17850 and Quantity > 0")["StockCode"])
    assert page.table()["explanation"].str.contains("chosen before").any()
    assert set(again.table()["item"]) <= bought and not set(other.table()["item"]) & bought
    assert len(guest.table()) == len(together.table()) == 10 and len(audience.table()) == 20
    assert alike.table()["title"][:3].str.endswith("MUG").all()
    assert "The lists exported from" in next_run.out
    assert set(temporec("recommend", "--user", "17850").table()["source"]) == {"fallback"}
