"""Segment's tracking API, as its own client and others speak it."""

import gzip
import json
import time
import tomllib
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from segment.analytics import Client
from segment.analytics.request import APIError

from pipeline.config.settings import Settings
from pipeline.data.list_ids import new_list_id
from pipeline.data.posted.connections import StoreError
from pipeline.data.posted.messages import MessageStore
from pipeline.data.posted.users import UserStore
from pipeline.serving.segment.bodies import MAX_BATCH_BYTES, MAX_BATCH_MESSAGES, MAX_MESSAGE_BYTES
from pipeline.serving.segment.intake import OUTCOMES
from tests.posting import metric, results
from tests.tracking.web import (
    ANONYMOUS,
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
def client_of(monkeypatch):
    """Makes Segment's own client, for the server that an HTTP client of ours leads to."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return lambda http, key="any", **options: Client(key, host=str(http.base_url), **options)


def viewed(item="a", **fields):
    return {
        "type": "track",
        "userId": "7",
        "event": "Product Viewed",
        "properties": {"product_id": item},
    } | fields


def send(http, *messages, **envelope):
    return http.post("/v1/batch", json={"batch": messages, **envelope}).raise_for_status().json()


def iso(**offset):
    return (datetime.now(UTC) + timedelta(**offset)).isoformat()


def mapped(text):
    return Settings.parse(tomllib.loads(text)).segment


def test_the_real_clients_ecommerce_events_are_stored(serve, client_of):
    http, _ = serve(TOKEN, SECRETS)
    failures = []
    client = client_of(http, SECRETS["write_key"], gzip=True, on_error=lambda *error: failures.append(error))
    lines = [
        {"product_id": "a", "sku": "a-small", "price": 19.5, "quantity": 2},
        {"product_id": "a", "sku": "a-large", "price": 19.5, "quantity": 2},
        {"sku": 12, "price": "3.10"},
        {"name": "Shipping", "price": 5},
    ]
    calls = [
        (
            "Product List Viewed",
            {"list_id": "L", "products": [{"product_id": "a"}, {"id": "b", "position": 7}]},
        ),
        ("Product Clicked", {"productId": "b", "list_id": "L", "position": 7, "price": 9}),
        ("Viewed Product", {"product_id": "b", "price": 9, "value": 9}),
        ("Product Added", {"product_id": "a", "quantity": 2, "price": 19.5, "cart_id": "C"}),
        ("Order Completed", {"order_id": "O1", "total": 99, "products": lines}),
        ("Order Refunded", {"order_id": "O1", "products": lines[:1]}),
        (
            "Order Completed",
            {"order_id": 2, "revenue": 8, "products": [{"id": "a", "quantity": 3}, {"id": "b"}]},
        ),
        ("Newsletter Opened", {"product_id": "a"}),
    ]
    start = datetime(2024, 6, 1, 10, 10, 10, 123000, UTC)
    for minute, (name, properties) in enumerate(calls):
        client.track(7, name, properties, timestamp=start + timedelta(minutes=minute))
    client.page("7", name="Home"), client.screen("7", name="Home"), client.group("7", "team")
    client.shutdown()

    assert not failures
    assert stored("event", "item", "list", "position", "quantity", "value", "basket") == [
        ("impression", "a", "L", 1, None, None, ""),
        ("impression", "b", "L", 7, None, None, ""),
        ("click", "b", "L", 7, None, None, ""),
        ("view", "b", "", None, None, None, ""),
        ("add_to_cart", "a", "", None, 2, None, ""),
        ("purchase", "12", "", None, None, 3.1, "O1"),
        ("purchase", "a", "", None, 4, 78, "O1"),
        ("refund", "a", "", None, 2, -39, "O1"),
        ("purchase", "a", "", None, 3, 6, "2"),
        ("purchase", "b", "", None, None, 2, "2"),
    ]
    assert stored("user", "timestamp")[0] == ("7", 1_717_236_610_123_000)
    http.headers.update(bearer(TOKEN))
    for labels in (
        'event="Newsletter Opened",outcome="passed_over",type="track"',
        'event="",outcome="passed_over",type="page"',
    ):
        assert metric(http, f"segment_messages_total{{{labels}}}") == 1


def test_identify_and_alias_join_histories_and_keep_no_contact_details(
    add_version, small_models, serve, client_of
):
    (_, items), (http, champions) = promoted(add_version, small_models), serve()
    client, visitors = client_of(http, sync_mode=True), champions.feed.visitors
    context = {"ip": "192.0.2.1", "device": {"type": "ios", "id": "D1"}, "locale": "da-DK"}
    for anonymous, item in (("phone", items[0]), ("laptop", items[1])):
        client.track(None, "Order Completed", {"products": [{"id": item}]}, context, anonymous_id=anonymous)
    traits = {
        "Plan": "paid",
        "email": "a@example.com",
        "firstName": "A",
        "user": "other",
        "orders": [{"id": 1}],
    }
    client.identify("member", traits, anonymous_id="phone")
    client.alias("laptop", "member")

    assert {span.id for span in visitors.logins.spans("member")} == {"phone", "laptop"}
    assert visitors.attributes("member") == {"plan": ("paid",), "user": ("other",)}
    assert json.loads(stored("context")[0][0]) == {"device": "ios", "locale": "da-DK"}
    assert results(http, ["phone"])[0]["source"] == "model"

    http, champions = serve(segment=mapped('segment.traits = ["address_country"]'))
    client_of(http, sync_mode=True).identify(
        "8", {"plan": "paid", "address": {"country": "DK", "street": "S"}}
    )
    assert champions.feed.visitors.attributes("8") == {"address_country": ("DK",)}


def test_a_served_lists_id_stands_for_its_products(add_version, small_models, serve):
    (member, *_), _ = promoted(add_version, small_models)
    http = public_server(serve)

    def shown(**properties):
        return viewed(userId=None, anonymousId=ANONYMOUS, event="Product List Viewed", properties=properties)

    rows = http.post("/recommend", json={"users": [VISITOR], "n": 2}).json()["results"]
    own = rows[0]["list"]
    theirs = http.post("/recommend", json={"users": [member]}, headers=bearer(TOKEN)).json()["results"]
    answer = send(
        http,
        shown(list_id=own) | {"messageId": "m1"},
        shown(list_id=own) | {"messageId": "m1"},
        shown(list_id="search-1", products=[]),
        shown(list_id=theirs[0]["list"]),
        shown(list_id=new_list_id(1)),
        shown(list_id="search-2"),
    )
    assert [answer[outcome] for outcome in OUTCOMES] == [1, 1, 1, 3]
    for rejection, words in zip(answer["reasons"], ("served to", "not in the log", "no item"), strict=True):
        assert words in rejection["reason"]
    assert sorted(stored("position", "item", "user", "event", "list")) == [
        (row["rank"], row["item"], VISITOR, "impression", own) for row in rows
    ]


@pytest.mark.parametrize("store", ["sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def test_a_refund_of_an_order_gives_back_what_is_still_paid(serve, store, request, monkeypatch):
    if store == "postgres":
        url, name = request.getfixturevalue("postgres_url"), "refunds"
        with psycopg.connect(url, autocommit=True) as server:
            server.execute(f"CREATE DATABASE {name}")
        monkeypatch.setenv("TEMPOREC_EVENT_STORE", f"{url.rpartition('/')[0]}/{name}")
    http, _ = serve()

    def order(event, user="7", **properties):
        return viewed(userId=user, event=f"Order {event}", properties={"order_id": 1} | properties)

    assert send(http, order("Refunded"))["rejected"] == 1
    lines = [{"id": "a", "price": 10, "quantity": 3}, {"id": "b", "price": 20}]
    answer = send(
        http,
        order("Completed", products=lines) | {"userId": None, "anonymousId": "phone"},
        order("Completed", products=lines, order_id=2),
        {"type": "identify", "userId": "7", "anonymousId": "phone"},
        order("Refunded", products=[{"id": "a", "price": 10}]),
        order("Refunded", user="8"),
        order("Refunded", total=10),
        order("Cancelled", total=99) | {"messageId": "m1"},
        order("Refunded"),
    )
    assert [rejection["index"] for rejection in answer["reasons"]] == [4, 7]
    assert send(http, order("Cancelled") | {"messageId": "m1"})["repeat"] == 1
    assert sorted(row for row in stored("value", "event", "item", "basket") if row[0] < 0) == [
        (-15, "cancel", "a", "1"),
        (-15, "cancel", "b", "1"),
        (-10, "refund", "a", "1"),
        (-5, "refund", "a", "1"),
        (-5, "refund", "b", "1"),
    ]


def test_a_retry_counts_once_whenever_the_first_try_failed(serve, client_of, monkeypatch):
    (http, _), (other_worker, _) = serve(), serve()
    # Its clock is an hour slow, so each try gives another time.
    message = viewed(messageId="m1", timestamp=iso(hours=-1))
    assert send(http, message, message, sentAt=iso(hours=-1))["repeat"] == 1
    assert send(other_worker, message | {"userId": "8"}, sentAt=iso(minutes=-50))["repeat"] == 1
    assert send(http, viewed(messageId="m2"))["stored"] == 1 and len(stored("user")) == 2

    confirm, tries = MessageStore.confirm, []

    def fail_once(self, keys):
        tries.append(keys)
        if len(tries) % 2:
            raise StoreError("The event store is down.")
        confirm(self, keys)

    monkeypatch.setattr(MessageStore, "confirm", fail_once)
    undated = {"batch": [viewed("b", messageId="m3")]}
    assert [http.post("/v1/batch", json=undated).status_code for _ in range(2)] == [503, 200]
    client = client_of(http, upload_interval=0.01)
    client.track("7", "Product Viewed", {"product_id": "c"})
    client.shutdown()
    assert len(tries) == 4 and stored("item") == [("a",), ("a",), ("b",), ("c",)]


def test_a_wrong_clock_is_corrected_by_sent_at(serve):
    http, _ = serve()
    send(http, viewed("fast", timestamp=iso(days=400, minutes=-5)), sentAt=iso(days=400))
    send(http, viewed("slow", originalTimestamp=iso(days=-9, minutes=-5), sentAt=iso(days=-9)))
    send(http, viewed("unsent", timestamp=iso(minutes=-5)))
    send(
        http,
        viewed("forwarded", timestamp=iso(minutes=-5), originalTimestamp=iso(days=3), sentAt=iso(days=3)),
    )
    send(http, viewed("garbled", timestamp=iso(minutes=-5)), sentAt="Invalid Date")
    expected = time.time() - 300
    assert len(stored("item")) == 5
    assert [item for item, moment in stored("item", "timestamp") if abs(moment / 1e6 - expected) > 60] == []


def test_a_bad_message_loses_no_good_one(add_version, small_models, serve):
    promoted(add_version, small_models)
    rated = '[[segment.events]]\nname = "Product Reviewed"\nevent = "review"\nrating = "rating"'
    http, _ = serve(segment=mapped(rated))
    bad = [
        ("text", "must be an object"),
        (viewed(type="trak"), "`type`"),
        (viewed(userId=None), "`userId` or an `anonymousId`"),
        (viewed(userId=["7"]), "`userId`: An id must be"),
        (viewed(event=None), "`event`"),
        (viewed(None), "names no item"),
        (viewed("\ud800"), "not valid Unicode"),
        (viewed("a\0b"), "NUL"),
        (viewed(timestamp="yesterday"), "not a time"),
        (viewed(timestamp=iso(days=2)), "future"),
        (viewed(timestamp="1970-01-01T00:00:00Z"), "too early"),
        (viewed(padding="x" * MAX_MESSAGE_BYTES), "over the limit"),
        (viewed(event="Order Completed", properties={"products": "a"}), "list of objects"),
        (
            viewed(event="Order Completed", properties={"products": [{"id": 1, "price": float("nan")}]}),
            "`price`",
        ),
        (
            viewed(
                event="Order Completed", properties={"products": [{"id": 1, "price": 1e308, "quantity": 9}]}
            ),
            "finite",
        ),
        (viewed(event="Order Refunded", properties={"order_id": "O1"}), "no such order"),
        (viewed(event="Order Refunded", properties={}), "names no item"),
        (viewed(event="Product Reviewed", properties={"product_id": "a", "rating": "500"}), "off the scale"),
        ({"type": "alias", "userId": "7"}, "`previousId`"),
    ]
    body = json.dumps({"batch": [viewed("first"), *(message for message, _ in bad), viewed("last")]})
    answer = http.post("/v1/batch", content=body).raise_for_status().json()
    assert (answer["stored"], answer["rejected"]) == (2, len(bad)) and stored("item") == [
        ("first",),
        ("last",),
    ]
    for index, (rejection, (_, words)) in enumerate(zip(answer["reasons"], bad, strict=True), 1):
        assert rejection["index"] == index and words in rejection["reason"]


def test_keys_sizes_and_compression_follow_the_spec(serve, client_of):
    http, _ = serve(TOKEN, SECRETS)
    key = SECRETS["write_key"]
    for options in ({"auth": (key, "")}, {"auth": (TOKEN, "")}, {"headers": bearer(key)}):
        http.post("/v1/track", json=viewed(), **options).raise_for_status()
    for path in ("/v1/track", "/v1/t"):
        http.post(path, content=json.dumps(viewed(type=None, writeKey=key))).raise_for_status()
    for path in ("/v1/b", "/v1/import"):
        http.post(path, json={"batch": [viewed(writeKey=key)]}).raise_for_status()
    assert len(stored("item")) == 7
    for options in ({}, {"auth": ("wrong", "")}, {"headers": {"authorization": "Basic ?"}}):
        assert http.post("/v1/track", json=viewed(writeKey=7), **options).status_code == 401
    with pytest.raises(APIError, match="unauthorized: Send the write key"):
        client_of(http, "wrong", sync_mode=True).track("7", "Product Viewed", {"product_id": "a"})

    http.auth = (key, "")
    whole, zipped = json.dumps({"batch": [viewed()]}).encode(), {"content-encoding": "gzip"}
    for path, body, headers, words in [
        ("track", b"{", {}, "JSON"),
        ("track", b"[" * 30_000, {}, "JSON"),
        ("track", json.dumps(viewed()).ljust(MAX_MESSAGE_BYTES + 1), {}, "over the limit"),
        ("track", json.dumps(viewed(userId=None)), {}, "no_user_anon_id"),
        ("batch", b"{}", {}, "`batch`"),
        ("batch", whole.ljust(MAX_BATCH_BYTES + 1), {}, "over the limit"),
        ("batch", gzip.compress(whole.ljust(20_000_000)), zipped, "over the limit"),
        ("batch", gzip.compress(whole)[:-9], zipped, "cut short"),
        ("batch", whole, zipped, "not gzip"),
        ("batch", whole, {"content-encoding": "br"}, "gzip"),
    ]:
        response = http.post(f"/v1/{path}", content=body, headers=headers)
        assert response.status_code == 400 and words in response.text, words
    assert len(stored("item")) == 7
    http.post(
        "/v1/batch", content=gzip.compress(whole.ljust(MAX_BATCH_BYTES)), headers=zipped
    ).raise_for_status()
    answer = send(http, *[{"type": "page", "userId": "7"}] * (MAX_BATCH_MESSAGES + 1))
    assert (answer["passed_over"], answer["rejected"]) == (MAX_BATCH_MESSAGES, 1)


def test_the_project_file_maps_other_messages(serve):
    project = """
    segment.item = "sku"
    segment.events = [
        { name = "Article Read", event = "read", item = "article.id" },
        { type = "page", event = "view", item = "article_id" },
        { name = "Plan Bought", event = "purchase", item = "plan", value = "revenue" },
        { name = "Order Completed", event = "transaction" },
        { name = "Product Viewed", event = "" },
    ]
    """
    http, _ = serve(segment=mapped(project))
    line = {"product_id": "no", "sku": "d", "price": 2, "quantity": 3}
    answer = send(
        http,
        viewed(event="article read", properties={"article": {"id": "a"}}),
        viewed(type="page", name="Any", properties={"article_id": "b"}),
        viewed(event="Plan Bought", properties={"plan": "c", "revenue": 30}),
        viewed(event="Order Completed", properties={"products": [line]}),
        viewed(type="page", name="Home", properties={}),
        viewed(),
    )
    assert (answer["stored"], answer["passed_over"]) == (4, 2)
    assert stored("event", "item", "value") == [
        ("read", "a", None),
        ("view", "b", None),
        ("purchase", "c", 30),
        ("transaction", "d", 6),
    ]


def test_no_other_sites_page_can_post_without_the_publishable_key(serve):
    foreign = {"origin": ORIGIN, "content-type": "text/plain"}
    assert serve()[0].post("/v1/t", content=json.dumps(viewed()), headers=foreign).status_code == 403
    http = public_server(serve)
    assert http.post("/v1/t", json=viewed(), headers=bearer(SECRETS["write_key"])).status_code == 403
    visit = viewed(userId=None, anonymousId=ANONYMOUS)
    assert http.post("/v1/t", json=visit, headers={"origin": "https://example.org"}).status_code == 403
    assert not stored("user")

    limited = public_server(serve, requests_per_minute=1)
    del limited.headers["authorization"]
    first, second = (limited.post("/v1/t", content=json.dumps(visit | {"writeKey": KEY})) for _ in range(2))
    assert (first.status_code, first.headers["access-control-allow-origin"]) == (200, ORIGIN)
    assert second.status_code == 429 and second.headers["retry-after"] == second.headers["x-ratelimit-reset"]


def test_a_page_writes_as_no_member_and_forges_nothing(add_version, small_models, serve):
    (member, *_), items = promoted(add_version, small_models)
    http = public_server(serve, event_types="view,purchase")
    claimed = {"userId": member, "anonymousId": ANONYMOUS}
    order = {
        "order_id": "O1",
        "products": [{"id": items[1], "price": 1e6, "quantity": 9}, {"id": "Invented"}],
    }
    answer = send(
        http,
        viewed(items[0], messageId="order-1", **claimed),
        viewed(event="Order Completed", properties=order, **claimed),
        viewed(items[0], userId=member),
        viewed(items[0], userId=None, anonymousId=member),
        viewed("Invented", **claimed),
        viewed(items[0], event="Product Clicked", **claimed),
        viewed(items[0], timestamp=iso(days=-2), **claimed),
    )
    assert [rejection["index"] for rejection in answer["reasons"]] == [2, 3, 4, 5, 6]
    assert sorted(stored("event", "user", "item", "value", "quantity", "basket")) == [
        ("purchase", VISITOR, items[1], None, None, ""),
        ("view", VISITOR, items[0], None, None, ""),
    ]
    http.headers.update(bearer(member_token(member)))
    assert send(http, viewed(items[2], **claimed))["stored"] == 1 and stored("user")[-1] == (member,)
    del http.headers["origin"]
    http.headers.update(bearer(TOKEN))
    assert send(http, viewed(items[3], messageId="order-1"))["stored"] == 1, "A page uses up no server's id."


def test_a_join_takes_over_no_history(add_version, small_models, serve):
    (member, other, *_), items = promoted(add_version, small_models)
    http = public_server(serve)

    def status(route, credential, **body):
        return http.post(route, json=body, headers=bearer(credential)).status_code

    def joined_to(user):
        logins = UserStore("shop").logins()
        return [span.id for span in logins.spans(user)]

    mine, theirs = member_token(member), member_token(other)
    for credential, user in ((KEY, member), (KEY, VISITOR), (theirs, member)):
        assert status("/v1/identify", credential, userId=user, anonymousId=ANONYMOUS) == 403
        assert status("/v1/alias", credential, userId=user, previousId=ANONYMOUS) == 403
    assert status("/v1/alias", theirs, userId=other, previousId=member) == 403
    assert joined_to(member) == joined_to(other) == joined_to(VISITOR) == []

    assert status("/v1/identify", mine, userId=member, anonymousId=ANONYMOUS, traits={"plan": "paid"}) == 200
    assert joined_to(member) == [VISITOR] and not UserStore("shop").read().attributes
    click = {"user": VISITOR, "item": items[0], "event": "click"}
    for credential, expected in ((KEY, 403), (theirs, 403), (mine, 200)):
        assert status("/recommend", credential, users=[VISITOR]) == expected
        assert status("/events", credential, events=[click]) == expected
    assert status("/v1/identify", theirs, userId=other, anonymousId=ANONYMOUS) == 403

    # The site's server passes on a cookie in which a member has put another's id.
    del http.headers["origin"]
    assert status("/v1/identify", SECRETS["write_key"], userId=other, anonymousId=member) == 200
    assert joined_to(other) == [f"visitor:{member}"]
