"""The steps of docs/publisher.md, on a made-up newspaper, with a real server and a browser."""

import json
import shlex
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest

from pipeline.data.posted.store import EventStore
from tests.commanding import QUICK
from tests.deployment.processes import read_until
from tests.faults import wait_until
from tests.test_docs import ROOT, blocks
from tests.tracking.test_live_processes import server

SUBJECTS = {
    "local": "harbour ferries",
    "sport": "football league",
    "money": "bank rates",
    "arts": "opera house",
}
TOKEN, NOW = "s3cret", pd.Timestamp.now("UTC").floor("s")


def lay_out(folder):
    """Four articles a day for 30 days, and one that is not out yet. Readers keep mostly to one section."""
    rng, numbers = np.random.default_rng(0), np.arange(121)
    articles = pd.DataFrame(
        {"item": [f"a-{101 + number}" for number in numbers], "section": np.resize(list(SUBJECTS), 121)}
    ).assign(published=NOW - pd.to_timedelta(119.5 - numbers, "h") * 6, campaign=None)
    articles["title"] = articles["section"].map(SUBJECTS) + " " + articles["item"]
    articles.to_csv(folder / "articles.csv", index=False)
    reads = []
    for user in range(150):
        for number in rng.choice(120, 15, replace=False):
            article = articles.iloc[number - number % 4 + user % 4 if rng.random() < 0.9 else number]
            moment = article["published"] + (NOW - article["published"]) * rng.random() ** 2
            reads.append((user, article["item"], moment, "view"))
    pd.DataFrame(reads, columns=["user", "item", "timestamp", "event"]).to_csv(
        folder / "reads.csv", index=False
    )
    return articles.set_index("item")


@pytest.mark.services
def test_the_guide_does_what_it_says(temporec, project, site, page, monkeypatch):
    monkeypatch.setenv("TEMPOREC_OVERRIDES", json.dumps(QUICK))
    articles, (folder, origin), results, pages = lay_out(project), site, [], []

    def read_and_click():
        """Opens the article as a new visitor, and clicks the first item of `for_you`."""
        before = len(EventStore("default").everything())
        with page.expect_response(lambda sent: sent.url.endswith("/page")) as caught:
            page.goto(origin)
        pages.append(caught.value.json()["lists"])
        assert pages[-1]["for_you"][-1]["reason_text"] in page.locator("#for_you li").nth(4).inner_text()
        page.locator("#for_you a").first.click()
        # One view, 13 impressions and one click
        wait_until(lambda: len(EventStore("default").everything()) == before + 15, 30)
        page.evaluate("localStorage.clear()")

    with ExitStack() as running:
        for language, text in blocks(ROOT / "docs/publisher.md", "toml", "sh", "html", "http"):
            if language == "toml":
                (project / "temporec.toml").write_text(text.replace("https://www.example.com", origin))
            elif language == "html":
                process, http = running.enter_context(server(project, TEMPOREC_TOKEN=TOKEN))
                http.headers["authorization"] = f"Bearer {TOKEN}"
                (folder / "index.html").write_text(
                    text.replace("https://recs.example.com", str(http.base_url))
                )
                read_and_click()
            elif language == "http":
                request, body = text.replace("2027-01-03T06:00:00Z", NOW.isoformat()).split("\n\n")
                http.request(*request.split(), json=json.loads(body)).raise_for_status()
            else:
                results += [
                    temporec(*shlex.split(line, comments=True)[1:]).ok() for line in text.splitlines()
                ]
                if "experiment start" in text:
                    read_until(process, "as the challenger")
                    for _ in range(4):
                        read_and_click()
    _, _, whole, newcomer, _, earned, status, _, _, _ = results

    listed = whole.table().join(articles.drop(columns="title"), on="item")
    assert listed["scenario"].value_counts().to_dict() == {"read_next": 3, "for_you": 5, "most_read": 5}
    assert (
        listed["item"].is_unique and "a-101" not in set(listed["item"]) and listed["published"].max() <= NOW
    )
    personal = listed[listed["scenario"] == "for_you"]
    assert personal["published"].min() > NOW - pd.Timedelta(days=7)
    assert personal["section"].value_counts().max() == 2 and len(newcomer.table()) == 5
    assert listed.loc[listed["scenario"] == "read_next", "published"].min() < NOW - pd.Timedelta(days=7)

    assert [lists["for_you"][0]["item"] == "a-900" for lists in pages] == [False, True, True, True, True]
    assert "for_you" in earned.out and "undecided" in status.out.lower()
    arms = json.loads(temporec("experiment", "status", "--json").ok().out)["arms"].values()
    assert sum(arm["users"] for arm in arms) == sum(arm["clicks"] for arm in arms) == 4
    assert set(temporec("recommend", "--user", "7").table()["source"]) == {"fallback"}
