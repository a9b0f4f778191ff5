"""The examples of docs/vectors.md with the recommended model, and a post to a server that runs it."""

import json
import shlex

import pandas as pd
from fastapi.testclient import TestClient

from pipeline.data.vectors import cache
from pipeline.serving.app import create_app
from pipeline.serving.champions import Champions
from tests.commanding import QUICK
from tests.news import ARTICLES, EVENTS
from tests.test_docs import ROOT, blocks

# They stand for the log's first and last articles, so they share neither readers nor words.
TRANSLATED = {
    "a000": ("rates-en", "Central bank raises interest rates to fight inflation"),
    "a095": ("rates-pt", "Banco do país sobe os juros para combater a inflação"),
}


def test_an_article_finds_its_translation(temporec, project, monkeypatch, capsys):
    monkeypatch.setenv("TEMPOREC_OVERRIDES", json.dumps(QUICK | {"dlda.ranker.windows": 0}))
    monkeypatch.chdir(project)
    articles = ARTICLES[["item", "title"]].set_index("item", drop=False)
    for item, row in TRANSLATED.items():
        articles.loc[item] = row
    articles.to_csv("articles.csv", index=False)
    readers = pd.concat([EVENTS, EVENTS.assign(user="regular" + EVENTS["user"].str.split("-").str[1])])
    readers.assign(item=readers["item"].map(articles["item"])).to_csv("reads.csv", index=False)
    (_, settings), (_, commands), (_, script) = blocks(ROOT / "docs/vectors.md", "toml", "sh", "python")
    (project / "temporec.toml").write_text(settings)
    run, similar = (temporec(*shlex.split(line)[1:]).ok() for line in commands.splitlines())
    assert "Embedded 96 new or changed texts" in run.out
    assert similar.table()["similar"][0] == "rates-pt"

    articles.loc["a001", "title"] = "Die Zentralbank erhöht die Zinsen"
    articles.to_csv("articles.csv", index=False)
    assert "Embedded 1 new or changed" in temporec("catalogue", "refresh").ok().out
    champions = Champions("default")
    champions.refresh()
    http = TestClient(create_app(champions), "http://127.0.0.1")
    posted = {"item": "rates-es", "title": "Suben los tipos de interés contra la inflación"}
    event, statuses, encoder = {"user": "u0-1", "item": "a002", "timestamp": 1_709_000_000}, [], cache.encoder

    def encoder_after_an_event(name):
        """An event is taken while a text is being embedded, however long that takes."""
        statuses.append(http.post("/events", json={"events": [event]}).status_code)
        return encoder(name)

    monkeypatch.setattr(cache, "encoder", encoder_after_an_event)
    http.post("/items", json={"items": [posted]}).raise_for_status()
    assert set(statuses) == {200}
    rows = http.post("/similar", json={"items": ["rates-en"], "n": 3}).json()["results"]
    champions.stop()
    assert {row["similar"] for row in rows} == {"rates-pt", "rates-es", "a001"}

    exec(script, {})
    bitcoin = ARTICLES.loc[ARTICLES["subject"] == "bitcoin", "item"]
    assert sum(map(capsys.readouterr().out.count, bitcoin)) == 5
