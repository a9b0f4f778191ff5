import uuid
from contextlib import closing

import pytest

from pipeline.config.settings import Settings
from pipeline.data.events import as_events
from pipeline.data.list_ids import new_list_id
from pipeline.data.posted.databases import Listed
from pipeline.data.posted.store import EventStore
from pipeline.data.posted.users import UserStore, posted_logins
from pipeline.data.units import DAY, SECOND
from pipeline.data.user_updates import UserUpdate
from pipeline.online.attribution import Attribution, credited
from pipeline.online.served import Served, ServedLists
from tests.parted import in_parts

NOON = 1_700_000_000 * SECOND
HOUR = 3600 * SECOND


class Site:
    """Serves lists and posts events, at times that count from NOON."""

    def __init__(self):
        self.name = uuid.uuid4().hex
        self.lists, self.events = ServedLists(self.name), EventStore(self.name)

    def serve(self, list_id, user, time, items, **about):
        served = Served(list_id, user, NOON + time, "home", "dlda", "1", "", "", items)
        self.lists.append([served._replace(**about)])

    def post(self, user, item, time, event="click", **fields):
        record = {"user": user, "item": item, "timestamp": NOON + time, "event": event, **fields}
        self.events.append(as_events([record]))

    def credits(self, *columns, **settings):
        """Return the credits, after checking that the server's way to find them gives the same."""
        settings = Settings.parse(settings)
        table = credited(self.name, settings=settings, with_refunds=True)
        with closing(Attribution(self.name, settings)) as attribution:
            events = [event for page in attribution.events.unpruned(0) for event in page]
            singly = [c for event in events for c in attribution.of([event], posted_logins(self.name))]
        assert sorted(singly) == sorted(table.itertuples(index=False, name=None))
        return table[list(columns)].to_numpy().tolist()


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def site(request, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("TEMPOREC_EVENT_STORE", request.getfixturevalue("postgres_url"))
    site = Site()
    yield site
    site.lists.close()
    site.events.close()


def test_lists_come_back_once_each_and_in_order_until_they_expire(site, monkeypatch):
    monkeypatch.setattr("pipeline.online.served._PAGE", 2)
    assert site.lists.read().empty and credited(site.name).empty
    for list_id, time in [("c", 5), ("b", 0), ("a", 0), ("a", 0), ("d", 5), ("e", 5)]:
        site.serve(list_id, "ann", time, ['a "b"\n?%s', "ü"])
    site.serve("f", "no\0user", 9, ["x"])
    lists = site.lists.read()
    assert lists["list"].tolist() == list("abcdef") and lists["items"][0] == ['a "b"\n?%s', "ü"]
    assert site.lists.read(NOON + 6)["user"].tolist() == [""]
    site.lists.expire(NOON + 6)
    assert site.lists.read()["list"].tolist() == ["f"]


def test_an_event_goes_to_its_own_list_or_else_to_the_last_that_held_its_item(site):
    site.serve("old", "ann", 0, ["a", "b", "c"])
    site.serve("new", "ann", HOUR, ["b", 'x"a', "A", "ab"])
    site.serve("bobs", "bob", HOUR, ["a", "z"])
    site.serve("too late", "ann", 3 * HOUR, ["a", "b"])
    site.post("ann", "a", 2 * HOUR)
    site.post("ann", "b", 2 * HOUR + SECOND)
    site.post("ann", "z", 2 * HOUR + 2 * SECOND)
    site.post("ann", "c", 25 * HOUR)
    site.post("ann", "b", 9 * DAY, list="old")
    assert site.credits("item", "list") == [["a", "old"], ["b", "new"], ["b", "old"]]
    assert ["c", "old"] in site.credits("item", "list", results={"window_hours": 25})


def test_only_a_users_last_lists_are_searched(site, monkeypatch):
    monkeypatch.setattr("pipeline.online.served._MOST_SEARCHED", 2)
    for number, item in enumerate("abc"):
        site.serve(item, "crawler", number * HOUR, [item])
        site.post("crawler", item, 5 * HOUR + number * SECOND)
    assert site.credits("list") == [["b"], ["c"]]


def test_a_time_in_whole_seconds_may_be_later_than_a_list_of_that_second(site):
    site.serve("list", "ann", SECOND // 2, ["a", "b"])
    site.post("ann", "a", 0)
    site.post("ann", "b", SECOND // 4)
    assert site.credits("item") == [["a"]]


def test_retried_late_and_pruned_events_are_credited_once(site):
    site.serve("first", "ann", 0, ["a"])
    site.serve("second", "ann", 2 * HOUR, ["a"])
    site.post("ann", "a", 3 * HOUR)
    site.post("ann", "a", HOUR)
    site.post("ann", "a", 3 * HOUR)
    assert site.credits("list") == [["first"], ["second"]]
    site.events.prune(next(site.events.pages()), [0])
    assert credited(site.name)["list"].tolist() == ["first", "second"]
    assert credited(site.name, since=NOON + 2 * HOUR)["list"].tolist() == ["second"]


def test_a_later_impression_takes_the_credit_and_renews_the_window(site):
    site.serve("ours", "ann", 0, ["a", "b"])
    site.post("ann", "a", 2 * HOUR)
    site.post("ann", "a", HOUR, "impression", list="search-1")
    site.post("ann", "b", 5 * DAY, "impression", list="ours")
    site.post("ann", "b", 5 * DAY + HOUR)
    assert site.credits("list", "scenario", "version") == [["search-1", "", ""], ["ours", "home", "1"]]
    site.events.prune(next(site.events.pages()), [1, 2])
    assert credited(site.name)["list"].tolist() == ["search-1", "ours"]


def test_a_refund_goes_to_the_list_of_its_purchase(site):
    site.serve("sold", "ann", 0, ["a"])
    site.post("ann", "a", HOUR, "add_to_cart")
    site.post("ann", "a", 2 * HOUR, "remove_from_cart", value=30)
    site.post("ann", "a", 3 * HOUR, "purchase", value=30)
    site.post("ann", "b", 3 * HOUR, "purchase", value=99)
    site.serve("later", "ann", 9 * DAY, ["a", "b"])
    site.post("ann", "a", 9 * DAY + HOUR, "refund", value=10)
    site.post("ann", "a", 9 * DAY + 2 * HOUR, "purchase", value=5, quantity=-1)
    site.post("ann", "b", 9 * DAY + HOUR, "refund", value=99)
    assert site.credits("list", "value", "is_conversion") == [
        ["sold", 0, False],
        ["sold", 30, True],
        ["sold", -10, False],
        ["sold", -5, False],
    ]
    assert credited(site.name)["value"].tolist() == [0, 30]


def test_event_weights_say_which_types_are_positive(site):
    site.serve("list", "ann", 0, ["a"])
    for number, event in enumerate(["hover", "dislike", "impression", "share"], 1):
        site.post("ann", "a", number * HOUR, event, list="list")
    assert site.credits("event") == [["hover"], ["share"]]
    assert site.credits("event", event_weights="hover=0") == [["share"]]


def test_an_interleaved_list_credits_the_arm_of_the_item(site):
    site.serve("list", "ann", 0, ["a", "b"], arms=["champion", "challenger"], versions=["1", "2"])
    site.post("ann", "b", HOUR)
    site.post("ann", "c", 2 * HOUR, list="list")
    assert site.credits("arm", "version") == [["challenger", "2"], ["", "1"]]


def test_a_members_purchase_goes_to_the_list_of_their_anonymous_id(site):
    site.serve("before the login", "cookie", 0, ["a"])
    site.post("ann", "a", 2 * HOUR, "purchase", value=7)
    assert site.credits("list") == []
    with closing(UserStore(site.name)) as users:
        users.put([UserUpdate(user="ann", attributes={}, anonymous="cookie", time=NOON + HOUR)])
    assert site.credits("list", "user", "value") == [["before the login", "cookie", 7]]


def test_a_runs_log_adds_the_events_that_name_a_served_list_and_were_not_posted(site):
    ours = new_list_id(NOON)
    site.serve(ours, "ann", 0, ["a", "b"])
    site.post("cookie", "a", HOUR + SECOND * 3 // 4, list=ours)
    with closing(UserStore(site.name)) as users:
        users.put([UserUpdate(user="ann", attributes={}, anonymous="cookie", time=NOON + HOUR)])
    filed = [
        ("a", HOUR + SECOND, "view", ours, None),  # the warehouse's copy of the posted click
        ("b", 2 * HOUR, "view", ours, None),
        ("b", 3 * HOUR, "purchase", None, 30),
        ("c", 4 * HOUR, "view", "search-1", None),
        ("d", 5 * HOUR, "view", "export.dlda.3.0123456789ab.0", None),
    ]
    records = [
        {"user": "ann", "item": item, "timestamp": NOON + time, "event": event, "list": id_, "value": value}
        for item, time, event, id_, value in filed
    ]
    table = credited(site.name, log=in_parts(as_events(records), HOUR))
    assert table[["item", "event", "version", "value"]].to_numpy().tolist() == [
        ["a", "click", "1", 0],
        ["b", "view", "1", 0],
        ["b", "purchase", "1", 30],
        ["d", "view", "3", 0],
    ]


def test_a_forgotten_users_lists_are_deleted_and_refused(site, home):
    site.serve("one", "someone-to-forget", 0, ["a"])
    site.serve("two", "bob", 0, ["a"])
    forgotten = site.events.forgotten().adding(["someone-to-forget"])
    site.events.forget(forgotten)
    site.lists.forget(forgotten)
    site.events.purge(Listed(frozenset(["someone-to-forget"]), 0, 1))
    site.serve("from a buffer", "someone-to-forget", 1, ["a"])
    assert site.lists.read()["user"].tolist() == ["bob"]
    assert not any(b"someone-to-forget" in path.read_bytes() for path in home.glob("events/*"))
