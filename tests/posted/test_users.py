from contextlib import closing

import pytest

from pipeline.data.forgotten import Forgotten
from pipeline.data.log import SECOND
from pipeline.data.logins import Logins
from pipeline.data.posted.users import UserStore
from pipeline.data.user_updates import UserUpdate, as_user_updates
from pipeline.errors import InputError
from pipeline.shop.visitors import FollowedVisitors
from tests.restoring import restored_afterwards

HOUR = 3600 * SECOND


@pytest.fixture
def users(store):
    with closing(UserStore(store.name)) as users:
        yield users


def log_in(users, *logins):
    users.put([UserUpdate(user, {}, anonymous, hour * HOUR) for anonymous, user, hour in logins])


def followed(users, visitors=None):
    visitors = visitors or FollowedVisitors(users.name)
    visitors.follow_posts(users)
    return visitors


def test_a_post_changes_only_the_attributes_that_it_names(users):
    first = {"user": 7.0, "Country": "DK", "age": 30, "likes": ["a", "b"], "device": {"type": "tv"}}
    users.put(as_user_updates([first]))
    early = followed(users)
    users.put(as_user_updates([{"user": "7", "age": 31.0, "likes": None, "member": True}]))
    expected = {"country": ("DK",), "age": ("31",), "device_type": ("tv",), "member": ("true",)}
    assert followed(users, early).attributes("7") == followed(users).attributes("7.0") == expected


@pytest.mark.parametrize("value", ["secret" * 400, "secret\0", [["secret"]], ["secret", float("nan")]])
def test_a_refusal_names_the_attribute_and_not_its_value(value):
    with pytest.raises(InputError, match=r"users\.1: 'note'") as refusal:
        as_user_updates([{"user": "a"}, {"user": "b", "note": value}])
    assert "secret" not in str(refusal.value)


def test_a_retry_stores_nothing(users):
    log_in(users, ("phone", "ann", 1), ("phone", "bob", 5))
    before = users.read()
    log_in(users, ("phone", "ann", 1), ("phone", "bob", 5))
    assert users.read() == before


def test_a_chain_leads_to_its_end_and_a_cycle_is_passed_over(users):
    for login in [("a", "b", 1), ("b", "c", 2), ("c", "a", 3), ("c", "c", 4)]:
        log_in(users, login)
    logins = users.logins()
    assert [logins.member(user, 0) for user in "abcd"] == ["c", "c", "c", "d"]
    assert [span.id for span in logins.spans("c")] == ["b", "a"]
    assert [login.anonymous for login in logins.logins_of("c")] == ["b"]
    assert sorted(logins.same_people(["b"])) == ["a", "b", "c"]


def test_members_who_share_a_device_get_only_their_own_sessions(users):
    log_in(users, ("tablet", "ann", 1), ("tablet", "ann", 3))
    assert users.logins().member("tablet", 9 * HOUR) == "ann"
    early = followed(users)
    log_in(users, ("tablet", "bob", 6), ("tablet", "ann", 8))
    for logins in (users.logins(), followed(users, early).logins):
        owners = [logins.member("tablet", int(hour * HOUR)) for hour in (0, 2, 4, 5.9, 7, 7.9, 9)]
        assert owners == ["ann", "ann", "tablet", "bob", "tablet", "ann", "tablet"]
        assert [len(logins.logins_of(user)) for user in ("ann", "bob")] == [1, 0]
        assert logins.same_people(["ann"]) == ["ann", "tablet"]
        assert logins.same_people(["tablet"]) == ["tablet"]


def test_a_members_spans_are_the_events_that_count_for_them():
    logins = Logins()
    for anonymous, user, hour in [("a", "b", 1), ("a", "c", 3), ("b", "d", 2), ("b", "c", 5), ("e", "a", 0)]:
        logins.add(anonymous, user, hour * HOUR)
    for time in range(0, 6 * HOUR, HOUR // 4):
        for member in "cd":
            held = {span.id for span in logins.spans(member) if span.after < time <= span.until}
            assert held == {user for user in "abe" if logins.member(user, time) == member}


def test_forgotten_users_leave_the_store_and_its_readers_and_stay_out(store, users):
    records = [{"user": "ann", "anonymous": "phone", "city": "Ribe"}, {"user": "bob", "city": "Vejle"}]
    users.put(as_user_updates(records))
    early, forgotten = followed(users), Forgotten().adding(["ann", "phone"])
    store.forget(forgotten)
    users.forget(forgotten)
    users.put(as_user_updates(records))
    for visitors in (followed(users), followed(users, early)):
        assert [visitors.attributes(user) for user in ("ann", "bob")] == [{}, {"city": ("Vejle",)}]
        assert not visitors.logins


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_a_reader_starts_over_after_the_store_is_restored(store, users):
    log_in(users, ("phone", "ann", 1))
    with restored_afterwards(store):
        log_in(users, ("laptop", "ann", 2))
        early = followed(users)
    assert [login.anonymous for login in followed(users, early).logins] == ["phone"]
