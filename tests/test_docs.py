"""The docs' examples run, their links lead somewhere, and the generated pages are current."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from fastapi.testclient import TestClient

from pipeline.config.settings import Settings
from pipeline.serving.app import create_app
from pipeline.serving.champions import Champions
from tests.commanding import QUICK, ratings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These pages have tests of their own.
TESTED_APART = ("quick-start.md", "shop.md", "publisher.md", "browser.md", "segment.md", "vectors.md")
ANSWERS = {"/events": "new", "/items": "accepted", "/users": "accepted", "/page": "lists"}


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, text) for language, text in found if language in languages]


@pytest.mark.parametrize("name", ["settings", "routes", "built-in-features"])
def test_the_generated_pages_are_current(name):
    script = runpy.run_path(ROOT / f"docs/{name.replace('-', '_')}_page.py")
    assert script["page"]() == (ROOT / f"docs/{name}.md").read_text(), "Run `make docs`."


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in PAGES[1:]}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_project_files_parse(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
    for _, text in blocks(page, "toml"):
        Settings.parse(tomllib.loads(text))


def lay_out_examples(folder):
    log = ratings()
    log = log.assign(**{role: log[role].str[1:].astype(int) for role in ("user", "item")})
    items = log["item"].unique()
    tables = {
        "ratings": log,
        "movies": pd.DataFrame({"item": items, "title": [f"Film {item}" for item in items]}).assign(
            category=items % 8, price=items % 30
        ),
        "users": log[["user"]].head(),
        "people": log[["user"]].drop_duplicates().assign(age=lambda people: 18 + people["user"] % 50),
        "pairs": log[["user", "item"]].head(),
        "sold-out": log[["item"]].head(),
        "today": log.tail().assign(user="newcomer"),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)


@pytest.mark.services
def test_the_examples_run(warm_commands, tmp_path, monkeypatch):
    """In one folder, page after page, with short training."""
    lay_out_examples(tmp_path)
    monkeypatch.setenv("TEMPOREC_HOME", str(tmp_path / ".temporec"))
    monkeypatch.setenv("TEMPOREC_OVERRIDES", json.dumps(QUICK))
    ran, project = set(), tmp_path / "scenarios.toml"
    for page in (page for page in PAGES if page.name not in TESTED_APART):
        if page.name == "scenarios.md":  # Its examples name the scenarios of its own project file.
            project.write_text("".join(text for _, text in blocks(page, "toml")))
            monkeypatch.setenv("TEMPOREC_CONFIG", str(project))
        else:
            monkeypatch.delenv("TEMPOREC_CONFIG", raising=False)
        for language, text in blocks(page, "sh", "http"):
            ran.add(language)
            if language == "http":
                request, body = text.split("\n\n")
                champions = Champions("default")
                champions.refresh()
                http = TestClient(create_app(champions), "http://127.0.0.1")
                answer = http.request(*request.split(), json=json.loads(body)).raise_for_status().json()
                assert answer[ANSWERS.get(request.split()[1], "results")]
                champions.stop()
                continue
            for program, *arguments in (shlex.split(line, comments=True) for line in text.splitlines()):
                assert program == "temporec", f"{page.name}: {program}"
                warm_commands.run(tmp_path, arguments).ok()
        if script := "\n".join(text for _, text in blocks(page, "python")):
            ran.add("python")
            subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ, check=True)
    assert ran == {"sh", "http", "python"}


@pytest.mark.services
def test_the_quick_start_does_what_it_says(temporec, monkeypatch):
    monkeypatch.setenv("TEMPOREC_OVERRIDES", json.dumps(QUICK))
    page = ROOT / "docs/quick-start.md"
    commands = [shlex.split(line) for _, text in blocks(page, "sh", "console") for line in text.splitlines()]
    temporec("run", "--data", "demo").ok()
    listed, similar = (temporec(*words[1:]).table() for words in commands if "-n" in words)
    assert len(listed) == 3 and listed["title"].notna().all()
    assert similar["title"].str.contains("Star Wars").any()

    champions = Champions("demo")
    champions.refresh()
    http = TestClient(create_app(champions), "http://127.0.0.1")
    before, receipt, after = (
        (http.post(words[1], json=json.loads(words[3])) if "-d" in words else http.get(words[1])).json()
        for words in commands
        if words[0] == "curl"
    )
    console = http.get(re.search(r"<(http://\S+/console\S+)>", page.read_text())[1])
    champions.stop()
    assert {row["source"] for row in before["results"]} == {"fallback"} and receipt["new"] == 1
    assert {row["source"] for row in after["results"]} == {"model"}
    assert any("Star Wars" in row["reason_text"] for row in after["results"])
    assert "The Empire Strikes Back" in console.text
