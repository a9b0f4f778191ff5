"""What the publishable key and a member's token open, and what they do not."""

import time

import pytest

from pipeline.config.browser import BrowserSettings
from pipeline.config.settings import Settings
from pipeline.data.posted.connections import StoreError
from pipeline.data.posted.store import EventStore
from pipeline.errors import InputError
from pipeline.serving import rate_limit
from pipeline.serving.access import Secrets
from pipeline.serving.public import MAX_PAGE_BYTES, OPTIONS
from pipeline.serving.rate_limit import RateLimit
from tests.tracking.web import (
    KEY,
    ORIGIN,
    SECRETS,
    TOKEN,
    VISITOR,
    bearer,
    member_token,
    promoted,
    public_server,
    stored,
)


@pytest.fixture
def known(add_version, small_models):
    return promoted(add_version, small_models)


def test_the_key_opens_lists_and_events_and_no_other_route(known, serve):
    (_, items), http = known, public_server(serve)
    asked = {"users": [VISITOR], "n": 3}
    rows = http.post("/recommend", json=asked).raise_for_status().json()["results"]
    whole = http.post("/recommend", json=asked, headers=bearer(TOKEN)).json()["results"]
    assert [(row["item"], row["title"]) for row in rows] == [(row["item"], row["title"]) for row in whole]
    assert len(rows) == 3 and "score" in whole[0] and "score" not in rows[0]
    assert len(http.get("/recommend", params={"user": VISITOR, "n": 2}).json()["results"]) == 2
    assert len(http.post("/similar", json={"items": items[:1]}).json()["results"]) == 10

    paths = http.get("/openapi.json").json()["paths"]
    routes = {(method.upper(), path) for path, methods in paths.items() for method in methods}
    closed = {route for route in routes - OPTIONS.keys() if not route[1].startswith(("/health", "/v1/"))}
    assert {("POST", "/forget"), ("POST", "/items"), ("POST", "/audience"), ("GET", "/metrics")} <= closed
    for credential in (KEY, member_token("7"), SECRETS["write_key"]):
        for method, path in [*closed, ("POST", "/recommend/"), ("POST", "/added-later")]:
            assert http.request(method, path, json={}, headers=bearer(credential)).status_code == 403, path


def test_a_page_gets_several_lists_and_reports_each_as_a_whole(known, serve, tmp_path, monkeypatch):
    (tmp_path / "temporec.toml").write_text('[scenarios]\nhome.n = 3\nnext = { kind = "related", n = 2 }')
    monkeypatch.chdir(tmp_path)
    ((member, *_), items), http = known, public_server(serve)
    asked = {"user": VISITOR, "scenarios": ["home", "next"], "item": items[0]}
    lists = http.post("/page", json=asked).raise_for_status().json()["lists"]
    assert [len(rows) for rows in lists.values()] == [3, 2] and "score" not in lists["home"][0]
    for closed in ({"user": member}, {"explain": True}, {"events": []}):
        assert http.post("/page", json=asked | closed).status_code == 403

    shown = [{"user": VISITOR, "event": "impression", "list": rows[0]["list"]} for rows in lists.values()]
    assert http.post("/events", json={"events": shown * 11}).status_code == 403
    assert http.post("/events", json={"events": shown}).json() == {"accepted": 5, "new": 5}

    mine = bearer(member_token(member))
    theirs = http.post("/recommend", json={"users": [member]}, headers=mine).json()["results"][0]["list"]
    for user, headers, status in ((VISITOR, {}, 403), (member, mine, 200)):
        event = shown[0] | {"user": user, "list": theirs}
        assert http.post("/events", json={"events": [event]}, headers=headers).status_code == status


def test_each_public_option_exists(serve):
    document = serve()[0].get("/openapi.json").json()
    for (method, path), options in OPTIONS.items():
        route = document["paths"][path][method.lower()]
        if method == "GET":
            names = [parameter["name"] for parameter in route["parameters"]]
        else:
            body = route["requestBody"]["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
            names = document["components"]["schemas"][body]["properties"]
        assert set(options) <= set(names), path


def test_a_page_cannot_send_options_that_read_hidden_data(known, serve):
    (_, items), http = known, public_server(serve)
    closed = {"where": "price > 5", "max_per": "title=1", "explain": True, "at": 1_700_000_000, "later": 1}
    for name, value in closed.items():
        for response in (
            http.post("/recommend", json={"users": [VISITOR], name: value}),
            http.get("/recommend", params={"user": VISITOR, name: value}),
            http.post("/similar", json={"items": items[:1], name: value}),
        ):
            assert response.status_code == 403 and name in response.json()["detail"]
    for given, status in ((items[:2], 200), ([items[0], "Invented"], 403)):
        assert http.post("/recommend", json={"users": [VISITOR], "items": given}).status_code == status
        assert (
            http.get("/recommend", params={"user": VISITOR, "items": ",".join(given)}).status_code == status
        )
    assert http.post("/similar", json={"items": items[:21]}).status_code == 403
    for body in (b"[]", b"{", b'{"users": [null]}', b'{"events": [7]}', b"[" * 5000):
        assert http.post("/events" if b"events" in body else "/recommend", content=body).status_code in (
            403,
            422,
        )
    assert http.post("/events", content=b" " * (MAX_PAGE_BYTES + 1)).status_code == 413


def test_a_reason_names_to_a_page_no_item_that_the_rules_hold_back(known, serve):
    (users, _), http = known, public_server(serve)

    def named(credential, *users):
        answer = http.post("/recommend", json={"users": users, "reasons": True}, headers=bearer(credential))
        return [(row["user"], row["reason_item"]) for row in answer.json()["results"] if row["reason_title"]]

    member, item = named(TOKEN, *users)[0]
    assert (member, item) in named(member_token(member), member)
    held_back = {"items": [{"item": item, "available": False}]}
    http.post("/items", json=held_back, headers=bearer(TOKEN)).raise_for_status()
    assert (member, item) in named(TOKEN, member)
    assert (member, item) not in named(member_token(member), member)


def test_only_a_members_own_token_reads_or_writes_as_them(known, serve):
    ((member, other, *_), items), http = known, public_server(serve)

    def statuses(user, credential):
        headers, event = bearer(credential), {"user": user, "item": items[0], "event": "click"}
        return {
            http.post("/recommend", json={"users": [user]}, headers=headers).status_code,
            http.get("/recommend", params={"user": user}, headers=headers).status_code,
            http.post("/events", json={"events": [event]}, headers=headers).status_code,
        }

    for user in (
        member,
        f" {member}",
        7,
        "nobody-yet",
        "visitor:",
        "visitor:undefined",
        f"{VISITOR},{member}",
    ):
        assert statuses(user, KEY) == {403}, user
    assert statuses(other, member_token(member)) == {403}
    assert http.post("/recommend", json={"users": [VISITOR, member]}).status_code == 403
    assert http.get("/recommend", params={"user": VISITOR, "users": member}).status_code == 403
    assert http.get("/recommend", params={"user": [VISITOR, member]}).status_code == 403
    twice = f'{{"users": ["{VISITOR}"], "users": ["{member}"]}}'
    assert http.post("/recommend", content=twice).status_code == 403
    for token in (
        member_token(member, secret="another secret of at least 32 characters"),
        member_token(member, secret=None, algorithm="none"),
        member_token(member, exp=int(time.time()) - 1),
        member_token(member, exp=int(time.time() * 1000)),
        member_token(member, exp=None),
        member_token(member, aud="another-service"),
        member_token(None),
        SECRETS["signing_secret"],
        "a.b.c",
    ):
        assert statuses(member, token) == {401}
    assert not stored("user")

    assert statuses(member, member_token(member)) == statuses(VISITOR, KEY) == {200}
    assert stored("user") == [(member,), (VISITOR,)]


def test_a_page_cannot_forge_revenue_items_or_times(known, serve):
    (_, items), http = known, public_server(serve)
    click = {"user": VISITOR, "item": items[0], "event": "click"}
    for forged in (
        {"event": "purchase"},
        {"value": 1e6},
        {"quantity": 1000},
        {"rating": 5},
        {"user": None, "basket": "1"},
        {"item": "Visit my site"},
        {"timestamp": time.time() - 2 * 86_400},
    ):
        assert http.post("/events", json={"events": [click, click | forged]}).status_code == 403, forged
    assert not stored("user")

    before = time.time() * 1e6
    http.post("/events", json={"events": [click | {"timestamp": time.time() + 3600}]}).raise_for_status()
    assert before <= stored("timestamp")[0][0] <= time.time() * 1e6

    trusting = public_server(serve, event_types="purchase", event_fields="value")
    trusting.post("/events", json={"events": [click | {"event": "Purchase", "value": 5}]}).raise_for_status()
    assert stored("event", "value")[1] == ("purchase", 5)


def test_only_named_sites_get_cors_and_only_for_public_routes(known, serve):
    http = public_server(serve)

    def preflight(path, origin):
        asked = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
        response = http.options(path, headers=asked | {"origin": origin, "authorization": ""})
        return response.headers.get("access-control-allow-origin")

    assert preflight("/recommend", ORIGIN) == preflight("/events", ORIGIN) == ORIGIN
    assert preflight("/forget", ORIGIN) is None
    for origin in (f"{ORIGIN}.example.org", ORIGIN.replace("https", "http"), "null"):
        assert preflight("/recommend", origin) is None
        refused = http.post("/recommend", json={"users": [VISITOR]}, headers={"origin": origin})
        assert refused.status_code == 403 and "access-control-allow-origin" not in refused.headers
    for credential, status in ((KEY, 200), ("wrong", 401)):  # A page can read why it was refused.
        response = http.post("/recommend", json={"users": [VISITOR]}, headers=bearer(credential))
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (status, ORIGIN)


def test_a_page_is_not_told_where_the_store_is(known, serve, monkeypatch):
    (_, items), http = known, public_server(serve)

    def fail(self, log):
        raise StoreError("The event store postgresql://db.internal is down.")

    monkeypatch.setattr(EventStore, "add", fail)
    response = http.post("/events", json={"events": [{"user": VISITOR, "item": items[0]}]})
    assert response.status_code == 503 and "internal" not in response.text


def test_the_rate_limit_binds_each_address_and_no_server(known, serve):
    http = public_server(serve, requests_per_minute=1)

    def ask(address, credential=KEY):
        headers = bearer(credential) | {"x-forwarded-for": address}
        return http.post("/recommend", json={"users": [VISITOR]}, headers=headers)

    assert [ask("192.0.2.1").status_code for _ in range(2)] == [200, 429]
    # The proxy adds the last address. What stands before it is the caller's own claim.
    refused = ask("192.0.2.9, 192.0.2.1", member_token("7"))
    assert refused.status_code == 429 and 0 < int(refused.headers["retry-after"]) <= 60
    assert ask("192.0.2.2").status_code == ask("192.0.2.1", TOKEN).status_code == 200


def test_a_small_body_that_stands_for_many_items_costs_more(known, serve):
    http = public_server(serve, requests_per_minute=3)
    rows = http.post("/recommend", json={"users": [VISITOR]}).json()["results"]
    event = {"user": VISITOR, "event": "impression", "list": rows[0]["list"]}
    message = {"type": "track", "anonymousId": VISITOR, "event": "Product List Viewed"}
    bodies = {
        "/similar": {"items": known[1][:5]},
        "/events": {"events": [event] * 4},
        "/v1/batch": {"batch": [message | {"properties": {"list_id": rows[0]["list"]}}] * 4},
    }
    for host, (path, body) in enumerate(bodies.items()):
        headers = {"x-forwarded-for": f"192.0.2.{host}"}
        assert [http.post(path, json=body, headers=headers).status_code for _ in range(2)] == [200, 429], path


def test_workers_share_one_allowance_which_refills(tmp_path, monkeypatch):
    clock = [1000.0]
    monkeypatch.setattr(rate_limit, "monotonic", lambda: clock[0])
    workers = [RateLimit(6, "salt", str(tmp_path)) for _ in range(2)]
    assert [workers[turn % 2].spend("192.0.2.1") for turn in range(8)] == [0] * 6 + [10, 10]
    assert RateLimit(6, "salt", str(tmp_path)).spend("::ffff:192.0.2.1") == 10, "A new worker resets nothing."
    clock[0] += 10
    assert [worker.spend("192.0.2.1") for worker in workers] == [0, 10]

    assert workers[0].spend("2001:db8::1", requests=12) == 0
    assert workers[1].spend("2001:db8::2") == 70 and workers[1].spend("2001:db8:0:1::1") == 0


def test_an_admin_token_takes_forget_from_the_plain_one(known, serve):
    def statuses(http, token):
        return [http.post(path, json={}, headers=bearer(token)).status_code for path in ("/forget", "/items")]

    # 422 is the route's own answer to an empty body.
    assert statuses(serve(TOKEN)[0], TOKEN) == [422, 422]
    http, _ = serve(TOKEN, {"admin_token": "adm1n"})
    assert statuses(http, TOKEN) == [403, 422] and statuses(http, "adm1n") == [422, 422]


@pytest.mark.parametrize(
    ("secrets", "browser", "words"),
    [
        ({}, {"key": KEY}, "browser.key needs TEMPOREC_TOKEN"),
        ({"admin_token": "a"}, {}, "TEMPOREC_ADMIN_TOKEN needs TEMPOREC_TOKEN"),
        ({"token": KEY}, {"key": KEY}, "TEMPOREC_TOKEN and browser.key are the same"),
        ({"token": "a", "signing_secret": "short"}, {}, "at least 32"),
        ({"token": "a"}, {"origins": ORIGIN}, "needs browser.key"),
    ],
)
def test_keys_that_would_open_too_much_are_refused(secrets, browser, words):
    with pytest.raises(InputError, match=words):
        Secrets(**secrets).require_safe(BrowserSettings(**browser))


def test_origins_are_spelled_as_browsers_send_them():
    origins = Settings.parse(
        {"browser.origins": "https://Example.com:443/, http://localhost:3000"}
    ).browser.origins
    assert set(origins) == {"https://example.com", "http://localhost:3000"}
    for origin in ("*", "example.com", "https://*.example.com", "https://example.com/news", "null"):
        with pytest.raises(InputError, match="name each site"):
            Settings.parse({"browser.origins": [origin]})
