"""The examples of docs/browser.md and docs/segment.md, against a real server."""

import json
import re
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.config.settings import Settings
from pipeline.data.posted.users import UserStore
from pipeline.serving.public import OPTIONS
from tests.faults import wait_until
from tests.test_docs import ROOT, blocks
from tests.tracking.test_live_processes import server
from tests.tracking.web import KEY, SECRETS, TOKEN, VISITOR, bearer, promoted, public_server, stored

BROWSER, SEGMENT = ROOT / "docs/browser.md", ROOT / "docs/segment.md"


def only(page, language):
    ((_, text),) = blocks(page, language)
    return text


@pytest.fixture
def sign(monkeypatch):
    """The function with which the docs sign a member's token."""
    monkeypatch.setenv("TEMPOREC_SIGNING_SECRET", SECRETS["signing_secret"])
    exec(only(BROWSER, "python"), names := {})
    return names["member_token"]


def test_the_segment_examples_do_what_they_say(serve, monkeypatch):
    settings = Settings.parse(tomllib.loads(only(SEGMENT, "toml")))
    http, champions = serve(TOKEN, SECRETS, segment=settings.segment)
    monkeypatch.setenv("TEMPOREC_WRITE_KEY", SECRETS["write_key"])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    script, replaced = re.subn("http://127.0.0.1:8000", str(http.base_url), only(SEGMENT, "python"))
    assert replaced == 1
    exec(script, {})
    assert stored("user", "event", "value", "basket") == [("7", "transaction", 39, "1001")]
    assert champions.feed.visitors.attributes("7") == {"plan": ("paid",)}

    request, body = only(SEGMENT, "http").split("\n\n")
    answer = http.request(*request.split(), content=body, headers=bearer(TOKEN))
    assert answer.json() == json.loads(only(SEGMENT, "json"))


def test_the_documented_token_and_options_are_the_servers(add_version, small_models, serve, sign):
    (member, *_), _ = promoted(add_version, small_models)
    http = public_server(serve)
    assert http.get("/recommend", params={"user": member}, headers=bearer(sign(member))).json()["results"]
    for (_, path), options in OPTIONS.items():
        (row,) = re.findall(rf"^\| .*{path}` \|(.*)", BROWSER.read_text(), re.MULTILINE)
        implied = {"user", "users", "events"}
        assert path == "/events" or set(re.findall(r"`(\w+)`", row)) - implied == set(options) - implied


@pytest.mark.services
def test_the_widget_shows_a_list_and_reports_on_it(add_version, small_models, serve, site, page, sign):
    from playwright.sync_api import expect

    ((member, *_), _), (folder, origin) = promoted(add_version, small_models), site
    http = public_server(serve, origins=[origin])
    widget = only(BROWSER, "html").replace("https://recs.example.com", str(http.base_url))
    below_the_fold = '<!doctype html><div style="height: 3000px"></div>'
    (folder / "index.html").write_text(below_the_fold + widget.replace("pk_example", KEY))
    (folder / "member.html").write_text(
        widget.replace('pk_example"', f'{sign(member)}" data-member="{member}"')
    )
    links, failures = page.get_by_role("link"), []
    page.on("pageerror", lambda error: failures.append(error))

    def show(address):
        with page.expect_response(lambda sent: sent.url.endswith("/recommend")) as caught:
            page.goto(address)
        rows = caught.value.json()["results"]
        expect(links).to_have_text([f"<b>Story {row['item']}</b>" for row in rows])
        return rows

    rows = show(origin)
    visitor, fields = rows[0]["user"], ("event", "user", "item", "list", "position")
    page.wait_for_timeout(300)
    assert len(rows) == 5 and not stored("user"), "Nothing is on the screen yet."
    page.keyboard.press("End")
    wait_until(lambda: len(stored("user")) == 5, 30)
    links.nth(1).click()
    page.wait_for_url(f"{origin}/articles/{rows[1]['item']}")
    wait_until(lambda: len(stored("user")) == 6, 30)
    told = [*(("impression", row) for row in rows), ("click", rows[1])]
    assert set(stored(*fields)) == {
        (kind, visitor, row["item"], row["list"], row["rank"]) for kind, row in told
    }

    assert show(origin)[0]["user"] == visitor
    assert show(f"{origin}/member.html")[0]["user"] == member
    assert [span.id for span in UserStore("shop").logins().spans(member)] == [visitor]
    assert show(origin)[0]["user"] not in (visitor, member), "After the logout it is a new visitor."
    assert not failures

    with page.expect_event("pageerror") as refused:
        page.goto(origin.replace("127.0.0.1", "localhost"))
    assert "Failed to fetch" in str(refused.value) and links.count() == 0


@pytest.mark.services
def test_two_workers_follow_the_project_file_and_share_one_limit(add_version, small_models, tmp_path):
    promoted(add_version, small_models)
    project = f"{only(BROWSER, 'toml')}requests_per_minute = 3\n{only(SEGMENT, 'toml')}"
    (tmp_path / "temporec.toml").write_text(project)
    with server(tmp_path, workers=2, TEMPOREC_TOKEN=TOKEN) as (_, http):

        def ask(_):
            return http.get("/recommend", params={"user": VISITOR}, headers=bearer("pk_example")).status_code

        with ThreadPoolExecutor(8) as pool:
            assert sorted(pool.map(ask, range(40))) == [200] * 3 + [429] * 37
        order = {
            "userId": "7",
            "event": "Order Completed",
            "properties": {"products": [{"id": 1, "price": 2}]},
        }
        http.post("/v1/track", json=order, auth=(TOKEN, "")).raise_for_status()
    assert stored("event", "value") == [("transaction", 2)]
