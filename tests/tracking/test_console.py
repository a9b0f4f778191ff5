"""The console over HTTP: who may enter, what its pages say, and where editors' changes hold."""

import html
import io
import re
import threading
import time
import weakref
from datetime import UTC, datetime, timedelta

import httpx
import mlflow
import pandas as pd
import pytest

from pipeline.cli.console import Console
from pipeline.config.browser import BrowserSettings
from pipeline.config.edits import Edit
from pipeline.config.settings import Settings
from pipeline.data.catalogue import Catalogue
from pipeline.data.clock import now
from pipeline.data.events import as_events
from pipeline.data.forgotten import Forgotten
from pipeline.data.parts import PartedLog
from pipeline.data.posted.connections import StoreError
from pipeline.data.posted.edits import EditStore
from pipeline.errors import InputError
from pipeline.online.served import ServedLists
from pipeline.orchestration.stack import admin_password
from pipeline.serving.access import Secrets
from pipeline.serving.console.cards import cards
from pipeline.serving.console.sources import SharedSource
from pipeline.steps.decisions import Decision, as_tags
from pipeline.store import Store
from pipeline.tracking import runs
from pipeline.tracking.promotion import promote
from pipeline.tracking.registry import Registered
from tests.experimenting import click
from tests.faults import wait_until
from tests.services import free_ports
from tests.tracking.web import KEY, SECRETS, TOKEN, bearer, member_token, promoted

TODAY = datetime.now(UTC).date()
PAGES = ["", "/users", "/users?user=u1", "/items", "/item?item=i1", "/changes", "/report?run=x", "/other"]


@pytest.fixture
def shop(add_version, small_models):
    return promoted(add_version, small_models)


def words(response):
    assert response.status_code == 200, response.text
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def lists_on(page):
    return [re.findall(r"item=(\w+)", each) for each in re.findall("<ol.*?</ol>", page.text, re.DOTALL)]


def change(http, item, action="block", headers=None, **more):
    form = {"item": item, "action": action, "list": "*", "until": TODAY + timedelta(1), "editor": "Desk"}
    return http.post("/console/changes", data=form | more, headers=headers)


def sign_in(http, password, **more):
    return http.post("/console/sign-in", data={"editor": "Desk", "password": password} | more)


def listed(http, user, **options):
    return [
        row["item"] for row in http.post("/recommend", json={"users": [user], **options}).json()["results"]
    ]


def test_only_a_password_or_a_token_opens_it(shop, serve):
    secrets = SECRETS | {"console_password": "for the desk"}
    http, champions = serve(TOKEN, secrets, browser=BrowserSettings(key=KEY))
    for page in PAGES:
        refused = http.get(f"/console{page}")
        assert (
            refused.status_code == 401 and 'type="password"' in refused.text and "Story" not in refused.text
        )
    for credential in (KEY, SECRETS["write_key"], member_token("u1"), ""):
        assert sign_in(http, credential).status_code == 401
        assert change(http, shop[1][0], headers=bearer(credential or "x")).status_code == 401
    assert not champions.edits.in_force() and not http.cookies
    assert http.get("/console", headers=bearer(TOKEN)).status_code == 200

    entered = sign_in(http, "for the desk", back="//example.com/console/")
    assert entered.headers["location"] == "/console" and "HttpOnly" in entered.headers["set-cookie"]
    assert "Desk" in words(http.get("/console/changes"))
    assert http.get("/recommend?user=u1").status_code == 401
    assert http.get("/recommend?user=u1", headers=bearer("for the desk")).status_code == 401
    # Another worker takes the cookie, unless the password has changed.
    for password, status in (("for the desk", 200), ("another", 401)):
        other, _ = serve(TOKEN, {"console_password": password})
        other.cookies = http.cookies
        assert other.get("/console/changes").status_code == status
    http.post("/console/sign-out")
    assert http.get("/console").status_code == 401
    assert "Nothing was changed" in change(http, shop[1][0]).text
    assert 429 in {sign_in(http, "a guess").status_code for _ in range(12)}
    with pytest.raises(InputError, match="the same"):
        Secrets(TOKEN, console_password=KEY).require_safe(BrowserSettings(key=KEY))


def test_the_server_of_up_has_nothing_but_the_console_behind_the_login(shop, tmp_path, monkeypatch):
    # The site's key is for another server, which has the token.
    (tmp_path / "temporec.toml").write_text(f'browser.key = "{KEY}"')
    monkeypatch.chdir(tmp_path)
    (port,) = free_ports(1)
    with (
        Console(Settings(name="shop"), port, airflow_port=8080) as console,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http,
    ):
        console.start()
        assert f":{port}/console" in console.banner()[0]
        for path in ("/recommend", "/events", "/items", "/users", "/forget", "/v1/track", "/metrics"):
            assert http.post(path, json={}).status_code == 404, path
        assert http.get("/", follow_redirects=True).status_code == 401
        assert http.get("/console", headers={"host": "example.com"}).status_code == 403
        assert sign_in(http, KEY).status_code == 401
        sign_in(http, admin_password())
        assert "Story" in words(http.get("/console/users", params={"user": shop[0][0]}))


def test_an_open_console_refuses_other_sites_and_bad_forms(shop, serve):
    (http, champions), item = serve(), shop[1][0]
    assert http.get("/console", headers={"host": "example.com"}).status_code == 403
    for headers in ({"origin": "http://127.0.0.1:1"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}):
        assert change(http, item, headers=headers).status_code == 403
    assert change(http, item, editor="").status_code == 401
    for bad in [
        {"item": "unknown"},
        {"item": "a\0"},
        {"action": "drop"},
        {"list": "none"},
        {"until": TODAY - timedelta(1)},
        {"until": "9999-12-31"},
        {"until": "soon"},
        {"action": "pin", "place": "0"},
        {"action": "boost", "factor": "nan"},
    ]:
        assert change(http, **{"item": item} | bad).status_code == 422, bad
    for page in ("users?user=u1&compare=dlda:9", "users?user=u1&compare=x", f"items?q={'a' * 3000}"):
        assert http.get(f"/console/{page}").status_code == 422
    assert http.get("/console/report?run=../../passwords").status_code == 404
    assert not champions.edits.in_force()
    for _ in range(2):
        assert change(http, item, headers={"origin": str(http.base_url)}).status_code == 303
    assert len(champions.edits.in_force()) == 1


def test_a_change_holds_in_every_interface_and_version_until_it_is_undone(shop, serve, add_version, temporec):
    (http, _), (other, champions), user = serve(), serve(), shop[0][0]
    champions.start()
    before = listed(http, user)
    change(http, before[0])
    change(http, before[9], "pin", place=2)
    after = listed(http, user)
    assert after[:3] == [before[1], before[9], before[2]]
    wait_until(lambda: listed(other, user) == after, 10)
    assert listed(serve()[0], user) == after
    printed = temporec("recommend", "--name", "shop", "--user", user).ok().out
    assert pd.read_csv(io.StringIO(printed))["item"].tolist() == after
    Store().write_text("snapshots/shop/any", "")  # By this a loaded version finds its name.
    packaged = mlflow.pyfunc.load_model(Registered("shop", "dlda").champion().source)
    assert packaged.predict(pd.DataFrame({"user": [user]}))["item"].tolist() == after

    add_version(which=1)
    promote(Registered("shop", "dlda"), "2")
    wait_until(lambda: champions.loaded["dlda"].version == 2, 30)
    assert before[0] not in listed(other, user, n=100)

    sign_in(http, "", editor="Night desk")
    for number in re.findall(r'name="change" value="(\d+)"', http.get("/console/changes").text):
        http.post("/console/undo", data={"change": number})
    assert listed(http, user) == before
    assert re.search(
        "Blocked in every list .* By Desk .* Undone by Night desk", words(http.get("/console/changes"))
    )


def test_a_pin_that_gives_way_to_a_newer_one_is_marked(shop, serve):
    (http, _), user = serve(), shop[0][0]
    first, second, third = items = listed(http, user)[-3:]

    def marks():
        return [words(http.get(f"/console/item?item={item}")).count("a newer change") for item in items]

    for item, place in ((first, 1), (second, 1), (third, 2)):
        change(http, item, "pin", place=place)
    assert marks() == [1, 0, 0] and listed(http, user)[:2] == [second, third]
    change(http, second, "pin", place=3)  # This frees the first place again.
    assert marks() == [0, 1, 0] and listed(http, user)[:3] == [first, third, second]


def test_a_compared_version_follows_erasures_and_is_let_go(shop, serve, add_version, monkeypatch):
    add_version(which=1)
    (_, champions), user = serve(), shop[0][0]
    assert user in champions.preview("dlda", 2).packaged.model.log.users.ids
    champions.feed.store.forget(Forgotten().adding([user]))
    champions.drop_forgotten()
    assert user not in champions.preview("dlda", 2).packaged.model.log.users.ids
    held = weakref.ref(champions.preview("dlda", 2).packaged)
    monkeypatch.setattr("pipeline.serving.champions._PREVIEW_SECONDS", 0)
    champions.start()
    wait_until(lambda: held() is None, 10)


def test_a_change_outlasts_a_failing_store_and_still_expires(shop, serve, monkeypatch):
    (http, champions), user = serve(), shop[0][0]
    first, until = listed(http, user)[0], now() + 60_000_000
    champions.edits.add(Edit(first, "block", 0, "*", until), "Desk")
    champions.follow_edits()

    def fail(self):
        raise StoreError("It is down.")

    monkeypatch.setattr(EditStore, "in_force", fail)
    champions.follow_edits()
    assert first not in listed(http, user) and http.get("/console/changes").status_code == 503
    monkeypatch.setattr("pipeline.shop.following.now", lambda: until)
    champions.follow_edits()
    assert listed(http, user)[0] == first


def test_looking_shows_the_sites_lists_and_leaves_no_trace(shop, serve, add_version, small_models):
    add_version(which=1)
    (http, champions), user = serve(), shop[0][0]
    http.post("/users", json={"users": [{"user": user, "diagnosis": "a private matter"}]}).raise_for_status()
    page = http.get("/console/users", params={"user": user, "compare": "dlda:2"})
    assert "private matter" not in page.text and "<b>" not in page.text
    assert "default-src 'none'" in page.headers["content-security-policy"]
    sides = lists_on(page)
    assert sides == [each.recommend([user])["item"].tolist() for each in small_models["dlda"]]
    why = http.get("/console/item", params={"item": sides[0][2], "user": user})
    assert "They do get it, in place 3." in words(why)
    assert "1 item," in words(http.get("/console/items", params={"q": f"STORY {sides[0][2]}<"}))
    metrics = http.get("/metrics").text
    assert "temporec_rows_total{" not in metrics and champions.feed.hits.is_idle
    assert champions.loaded["dlda"].version == 1 and not champions.challengers

    champions.start()
    http.get("/recommend?user=another")
    assert wait_until(lambda: ServedLists("shop").read()["user"].tolist(), 10) == ["another"]


def test_a_forgotten_user_is_gone_even_before_the_models_drop_them(shop, serve):
    http, champions = serve()
    user = re.search(r"user=(\w+)", http.get("/console/users").text)[1]
    champions.feed.store.forget(Forgotten().adding([user]))
    assert f'user={user}"' not in http.get("/console/users").text
    for page in (f"users?user={user}", f"item?item={shop[1][0]}&user={user}"):
        assert "erased" in (answer := http.get(f"/console/{page}")).text and "Story" not in answer.text


@pytest.mark.parametrize(
    ("cell", "shown"),
    [
        ("https://example.com/w_1,h_2/a.jpg?b=1&c=2", "https://example.com/w_1,h_2/a.jpg?b=1&c=2"),
        ("http://example.com/a.jpg, http://example.com/b.jpg", "http://example.com/a.jpg"),
        ('["https://example.com/a.jpg","https://example.com/b.jpg"]', "https://example.com/a.jpg"),
        ("javascript:alert('https://example.com/a.jpg')", None),
        ("/console/sign-out", None),
    ],
)
def test_a_picture_is_the_first_web_address_of_its_cell(cell, shown):
    catalogue = Catalogue.of(["a"], {"Image Src": [cell], "image alt text": ["https://example.com/no.jpg"]})
    assert cards(catalogue, ["a", "b"]) == [("a", "a", shown or ""), ("b", "b", "")]


def test_the_overview_says_how_things_stand(serve, add_version, small_models, temporec):
    http, champions = serve()
    assert "No model answers yet" in words(http.get("/console"))
    assert http.get("/console/users").status_code == 503
    (user, *_), _ = promoted(add_version, small_models)
    champions.refresh()
    row = http.get("/recommend", params={"user": user}).json()["results"][0]
    http.post("/events", json={"events": [click(row, event="purchase", value=12.5)]}).raise_for_status()
    wait_until(
        lambda: "Lists served 1 Clicks 1 Conversions 1 Revenue 12.50" in words(http.get("/console")), 10
    )
    assert re.search("All is well.*Version 1 of shop-dlda.*None has been run", words(http.get("/console")))

    temporec("experiment", "start", "--name", "shop", "--challenger", "popular").ok()
    tags = {runs.OWNER_TAG: "airflow x retrain", "airflow.dag_id": "retrain", "airflow.run_id": "manual+1"}
    runs.close_run(run_id := runs.open_run("shop", "k-1", "retrain", tags).info.run_id, "FAILED")
    Store().write_text("reports/shop/k-1-validation.html", "<p>Too few rows</p>")
    champions.shop_problems.note("rules", "No such column.")
    page = http.get("/console")
    assert re.search("last training run failed.*rules cannot be used.*Undecided", words(page))
    assert "/dags/retrain/runs/manual%2B1" in page.text and run_id in page.text
    report = http.get(re.search(r'href="([^"]+)">Report', page.text)[1])
    assert words(report) == "Too few rows" and "sandbox" in report.headers["content-security-policy"]


def test_all_is_not_well_with_an_old_champion_or_after_a_refusal(shop, serve, monkeypatch):
    http, _ = serve()
    with monkeypatch.context() as patch:
        patch.setattr("pipeline.serving.console.overview._OLD_DAYS", 0)
        assert re.search("needs attention. The model was trained .* out of date", words(http.get("/console")))
    assert "needs attention" not in words(http.get("/console"))

    refused = Decision(
        model="dlda",
        title="shop-dlda",
        version=2,
        promoted=False,
        reason="worse",
        is_refresh=False,
        answering=1,
    )
    tags = {"airflow.dag_id": "retrain"} | as_tags([refused])
    runs.close_run(runs.open_run("shop", "k-1", "retrain", tags).info.run_id)
    page = words(http.get("/console"))
    assert "needs attention. The last training run refused" in page
    assert "and refused a new version. shop-dlda version 2: refused. Version 1 is the one" in page


def test_the_search_ignores_case_and_accents(shop, serve):
    http, _ = serve()
    titles = ["Amélie in KØBENHAVN", "Creme brulee"]
    items = [{"item": item, "title": title} for item, title in zip(shop[1], titles, strict=False)]
    http.post("/items", json={"items": items}).raise_for_status()
    for query, title in (("amelie kobenhavn", titles[0]), ("AMÉLIE", titles[0]), ("crème brûlée", titles[1])):
        page = words(http.get("/console/items", params={"q": query}))
        assert "1 item," in page and title in page
    assert "Story" in words(http.get("/console/items"))


@pytest.mark.parametrize("is_baseline", [False, True])
def test_a_user_in_an_experiment_is_shown_their_own_lists(
    shop, serve, add_version, temporec, tmp_path, monkeypatch, is_baseline
):
    monkeypatch.chdir(tmp_path)
    if is_baseline:
        (tmp_path / "temporec.toml").write_text("experiment.baseline_share = 0.2")
    else:
        add_version(which=1)
        temporec("experiment", "start", "--name", "shop", "--challenger", "2").ok()
    http, _ = serve()
    rows = pd.DataFrame(http.post("/recommend", json={"users": shop[0]}).json()["results"])
    users = rows.groupby("arm")["user"].first()
    assert len(users) == 2
    for arm, user in users.items():
        own, page = rows["item"][rows["user"] == user].tolist(), http.get(f"/console/users?user={user}")
        assert lists_on(page) == [own]
        assert ("This user is" in page.text) == ("(the champion)" in page.text) == (arm != "champion")
        assert "They do get it, in place 9." in words(http.get(f"/console/item?item={own[8]}&user={user}"))


def test_the_overviews_sums_have_the_logs_events_and_lack_refunds(shop, serve, temporec, monkeypatch):
    temporec("experiment", "start", "--name", "shop", "--challenger", "popular").ok()
    http, _ = serve()
    assert "`" not in words(http.get("/console"))
    row = http.get("/recommend", params={"user": shop[0][0]}).json()["results"][0]
    events = [click(row, event="purchase", value=12.5), click(row, event="refund", value=2.5)]
    log = PartedLog.of(as_events(events, None))
    for module in ("serving.console.overview", "steps.experiment_status"):
        monkeypatch.setattr(f"pipeline.{module}.last_with_lists", lambda *given: log)
    wait_until(lambda: "Lists served 1" in words(http.get("/console")), 10)
    page = words(http.get("/console"))
    assert "Conversions 1 Revenue 10.00" in page and f"{row['arm'].capitalize()} 1 1 10.00" in page
    assert "On trial Version 2 of shop-dlda (popular items)" in page


def test_visits_share_a_slow_reading_and_keep_a_costly_one(monkeypatch):
    may_end, calls = threading.Event(), []

    def read():
        calls.append(1)
        may_end.wait()
        began = time.thread_time()
        while time.thread_time() == began:  # The clock may be coarse.
            pass
        return len(calls)

    source = SharedSource(read)
    assert [source.reading(0) for _ in range(3)] == [None] * 3
    may_end.set()
    first = source.reading().value
    assert first <= 2 and source.reading().value == first + 1
    monkeypatch.setattr("pipeline.serving.console.sources._CHEAP_SECONDS", 0)
    monkeypatch.setattr("pipeline.serving.console.sources._KEPT_TIMES", 1e9)
    assert [source.reading().value for _ in range(3)] == [first + 2] * 3


def test_the_first_event_after_a_pause_ends_the_warning(shop, serve):
    http, _ = serve()
    page = words(http.get("/console"))
    assert "not arriving" in page and "All is well" not in page
    event = {"user": shop[0][0], "item": shop[1][0], "timestamp": datetime.now(UTC).isoformat()}
    http.post("/events", json={"events": [event]}).raise_for_status()
    page = words(http.get("/console"))
    assert "Newest event just now" in page and "not arriving" not in page
