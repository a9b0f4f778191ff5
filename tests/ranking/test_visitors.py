"""What a model makes of logins, attributes and contexts."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from pipeline import DLDA, read_log
from pipeline.data.joined_log import joined_log
from pipeline.data.log import SECOND
from pipeline.data.logins import Logins
from pipeline.data.user_updates import UserUpdate
from pipeline.errors import InputError
from pipeline.ranking.segments import learn_segments

START, HOUR, PEOPLE = 1_700_000_000, 3600, 400
# Those under 40 like the first ten items, and the others the next ten. The last ten suit a television.
USERS = pd.DataFrame({"user": [f"u{at}" for at in range(PEOPLE)], "age": 10 + np.arange(PEOPLE) % 60})
ITEMS = pd.DataFrame(
    {
        "item": [str(at) for at in range(30)],
        "category": [f"kind {at // 3}" for at in range(30)],
        "title": ["Growing roses" if at == 14 else f"Thing {at}" for at in range(30)],
        "min_age": [18 * (at % 2) for at in range(30)],
    }
)


@cache
def events():
    rng, rows = np.random.default_rng(0), []
    for user, age in USERS.to_numpy():
        device = rng.choice(["tv", "phone"])
        liking = np.repeat([1 + 5 * (age < 40), 1 + 5 * (age >= 40), 1 + 5 * (device == "tv")], 10)
        for item in rng.choice(30, 6, replace=False, p=liking / liking.sum()):
            rows.append((user, item, START + rng.integers(1000 * HOUR), f'{{"Device": "{device}"}}'))
    return pd.DataFrame(rows, columns=["user", "item", "timestamp", "context"])


@cache
def fitted():
    log = read_log(events(), items=ITEMS, columns={"context": "context"})
    return DLDA(sweeps=10, topics=4, chains=1, ranker={"windows": 1}).fit(log)


@pytest.fixture
def model():
    return fitted().without_users([])


def items(model, user, n=5, **options):
    return model.recommend([user], n, **options)["item"].astype(int).tolist()


def clicks(user, *items, hour=1001):
    return [{"user": user, "item": item, "timestamp": START + hour * HOUR + item} for item in items]


def lists(model, user):
    return model.recommend([user]).drop(columns="user")


@pytest.mark.parametrize("member", ["u1", "stranger"])
def test_a_login_gives_the_list_that_the_members_own_events_would(model, member):
    model.update(clicks("phone", 3, 25))
    expected = model.recommend([member], events=clicks(member, 3, 25)).drop(columns="user")
    anonymous = lists(model, "phone")
    assert not lists(model, member).equals(expected)
    model.update_users([{"user": member, "anonymous": "phone"}])
    pd.testing.assert_frame_equal(lists(model, member), expected)
    pd.testing.assert_frame_equal(lists(model, "phone"), anonymous)


def test_events_that_were_trained_on_join_too_and_only_their_member_changes(model):
    others = model.recommend(["u2", "u3"])
    model.update_users([{"user": "ann", "anonymous": "u1"}])
    found = model.recommend(["u2", "ann", "u3"], 10)
    pd.testing.assert_frame_equal(found[found["user"] != "ann"].reset_index(drop=True), others, atol=1e-4)
    assert set(items(model, "ann", 30, repeats="only")) == set(events().query("user == 'u1'")["item"])


def test_an_audience_names_a_member_once_in_place_of_their_anonymous_ids(model):
    def audience():
        return model.audience(["3"], PEOPLE, repeats="none").set_index("user")["score"]

    before, had_it = audience(), events().query("item == 3")["user"].iloc[0]
    first, second, third = before.index[:3]
    logins = [("ann", first), ("ann", second), (third, had_it)]
    model.update_users([{"user": user, "anonymous": anonymous} for user, anonymous in logins])
    pd.testing.assert_series_equal(audience(), before.drop([second, third]).rename({first: "ann"}))


def test_a_shared_device_gives_no_member_the_others_events_now_or_in_a_later_run(model):
    browsed = clicks("tablet", 1) + clicks("tablet", 2, hour=1003) + clicks("tablet", 3, hour=1005)
    model.update(browsed)
    for user, hour in (("ann", 1001), ("bob", 1005)):
        model.visitors.update([UserUpdate(user, {}, "tablet", (START + hour * HOUR + 60) * SECOND)])
    assert [items(model, user, repeats="only") for user in ("ann", "bob")] == [[1], [3]]
    joined = joined_log(read_log(pd.DataFrame(browsed)), model.visitors.logins)
    assert joined.to_frame()["user"].tolist() == ["ann", "tablet", "bob"]
    assert joined_log(joined, Logins()) is joined


@pytest.mark.parametrize("is_live", [False, True])
def test_a_newcomer_gets_what_users_with_their_attributes_and_context_chose(model, is_live):
    if is_live:
        model.update([event for at in range(30) for event in clicks(f"u{at}", at)])
    plain = lists(model, "young")
    model.update_users(USERS)
    pd.testing.assert_frame_equal(lists(model, "young"), plain)
    model.update_users([{"user": "young", "age": 21.5}, {"user": "old", "age": 90}])
    usual = model.recommend(["nobody"], 30).set_index("item")["score"]
    for user, device, tens in [("young", "phone", 0), ("old", "phone", 1), ("nobody", "TV", 2)]:
        scores = model.recommend([user], 30, context={"device": device}).set_index("item")["score"]
        assert set((scores - usual).nlargest(8).index.astype(int) // 10) == {tens}
    found = model.recommend(["young"], explain=True)
    assert set(found["source"]) == {"fallback"} and "21" not in found["explanation"][0]


def test_attributes_that_say_nothing_change_nothing(model):
    plain, rng = lists(model, "new"), np.random.default_rng(1)
    noise = {f"noise{values}": rng.integers(values, size=PEOPLE + 1) for values in (2, 5, 15, 1000)}
    model.update_users(pd.DataFrame({"user": [*USERS["user"], "new"], **noise}))
    pd.testing.assert_frame_equal(lists(model, "new"), plain)


def test_an_attribute_that_repeats_another_does_not_count_twice():
    is_young = {user: (str(age < 40),) for user, age in USERS.to_numpy()}
    once = learn_segments(fitted().log, lambda user: {"a": is_young[user]}).lift({"a": ("True",)})
    twice = learn_segments(fitted().log, lambda user: dict.fromkeys("ab", is_young[user]))
    np.testing.assert_allclose(twice.lift(dict.fromkeys("ab", ("True",))), once, atol=0.05)
    assert once.max() > 1.4


def test_no_list_shows_what_a_few_users_with_one_value_chose():
    club = {user: {"club": ("rare" if age == 10 else str(age < 40),)} for user, age in USERS.to_numpy()}
    segments = learn_segments(fitted().log, club.get)
    assert segments.lift({"club": ("rare",)}) is None and segments.lift({"club": ("1",)}) is not None


def test_stated_interests_name_categories_or_words(model):
    model.update_users([{"user": "new", "interests": ["KIND 9", "roses", "no such thing"]}])
    assert set(items(model, "new", 4)) == {27, 28, 29, 14}
    assert set(items(model, "guest", 3, context={"favourite_category": "kind 1"})) == {3, 4, 5}
    model.update_items([{"item": "0", "title": "Roses"}])
    assert 0 in items(model, "new", 5)


def test_a_member_keeps_what_they_stated_before_the_login(model):
    model.update_users([{"user": "phone", "interests": "kind 9"}, {"user": "ann", "anonymous": "phone"}])
    assert set(items(model, "ann", 3)) == {27, 28, 29}


def test_each_user_of_a_batch_gets_the_rules_for_their_own_attributes(model):
    model.update_users(USERS)
    model.rules = {"where": "min_age <= coalesce(user.age, 0)"}
    model.scenarios = {"home": {"n": 8, "pin": {"where": "category = context.section", "ranks": [1]}}}
    users = ["u30", "u1", "nobody", "u31", "u2"]
    found = model.recommend(users, 12)
    alone = pd.concat([model.recommend([user], 12) for user in users], ignore_index=True)
    pd.testing.assert_frame_equal(found, alone, atol=1e-4)
    assert set(found["user"][found["item"].astype(int) % 2 == 1]) == {"u30", "u31"}
    assert not (model.similar_items(["1"])["similar"].astype(int) % 2).any()
    page = model.page("u1", ["home"], context={"section": "kind 9"})["item"].astype(int)
    assert page[0] == 28 and not (page % 2).any()
    assert set(items(model, "u30", 30, where="min_age = context.age", context={"age": 18})) < {
        *range(1, 30, 2)
    }


def test_a_bad_context_is_refused_without_its_value(model):
    with pytest.raises(InputError, match="context: 'note' is longer") as refusal:
        model.recommend(["u1"], context={"note": "secret" * 1000})
    assert "secret" not in str(refusal.value)
