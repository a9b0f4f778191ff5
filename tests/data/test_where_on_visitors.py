"""Conditions that compare a user's attributes and a request's context with the catalogue."""

import pytest

from pipeline.data.attributes import as_attributes
from pipeline.data.catalogue import Catalogue
from pipeline.data.conditions import meeting, numbers_of
from pipeline.data.where.parameters import known_of, mentions_in
from pipeline.errors import InputError

SHOP = Catalogue.of(
    list("abcd"),
    {
        "country": ["DK", "SE", "DK", ""],
        "min_age": ["0", "12", "18", "18"],
        "tags": ["art|film", "film", "sport|news", ""],
        "paid": ["false", "false", "true", "true"],
        "published": ["2024-01-01", "2024-02-01", "2024-03-01", "2024-04-01"],
    },
)


def known(sql, user, context):
    return known_of(mentions_in(sql), as_attributes(user), as_attributes(context))


def passing(sql, user, **context):
    return "".join(SHOP.ids.ids[meeting(SHOP, sql, "where", known=known(sql, user, context))[:-1]])


@pytest.mark.parametrize(
    ("sql", "user", "expected"),
    [
        ("country = user.country", {"country": "DK"}, "ac"),
        ('USER."Home land" <> country', {"home land": "DK"}, "b"),
        ("country = user.country", {"country": "dk"}, ""),
        ("lower(country) = lower(user.country)", {"country": "dk"}, "ac"),
        ("country = user.country", {}, ""),
        ("country <> user.country", {}, ""),
        ("user.country IS NULL OR country = user.country", {}, "abcd"),
        ("country = coalesce(user.country, 'SE')", {}, "b"),
        ("country = coalesce(user.country, 'SE')", {"country": "DK"}, "ac"),
        ("country IN (user.country, 'SE')", {"country": "DK"}, "abc"),
        ("country = user.country", {"country": ["NO", "SE"]}, "b"),
        ("min_age <= user.age", {"age": 9}, "a"),
        ("min_age <= user.age", {"age": "12"}, "ab"),
        ("min_age <= user.age", {"age": "unknown"}, ""),
        ("coalesce(user.age, 0) >= min_age", {"age": "unknown"}, "a"),
        ("min_age BETWEEN user.age - 6 AND user.age", {"age": 18}, "bcd"),
        ("min_age = user.age", {"age": [12.0, 0]}, "ab"),
        ("user.age >= 18 OR min_age = 0", {"age": 9}, "a"),
        ("tags = user.likes", {"likes": "film"}, "ab"),
        ("tags = user.likes", {"likes": ["news", "art"]}, "ac"),
        ("tags <> user.dislikes", {"dislikes": ["news", "art"]}, "b"),
        ("tags IN ('news', user.likes)", {"likes": "art"}, "ac"),
        ("user.plans = 'plus' OR NOT paid", {"plans": ["basic", "plus"]}, "abcd"),
        ("user.member OR NOT paid", {"member": True}, "abcd"),
        ("user.member OR NOT paid", {"member": "no"}, "ab"),
        ("paid = user.member", {"member": "yes"}, "cd"),
        ("published > user.joined", {"joined": "2024-02-01T00:30:00+01:00"}, "bcd"),
        ("published = user.joined", {"joined": "2024-02-01T00:00:00Z"}, "b"),
        ("tags LIKE '%' || user.word || '%'", {"word": "por"}, "c"),
        ("country = 'user.country'", {"country": "DK"}, ""),
    ],
)
def test_a_value_takes_the_type_of_what_it_is_compared_with(sql, user, expected):
    assert passing(sql, user) == expected


def test_the_context_cannot_stand_in_for_an_attribute():
    assert passing("min_age <= user.age", {"age": 9}, age=40) == "a"
    assert passing("min_age <= context.age", {"age": 9}, age=12) == "ab"


@pytest.mark.parametrize("value", ["x' OR '1'='1", "country", "') OR 1 --", ":user_0", "NULL"])
def test_a_value_is_never_read_as_sql(value):
    assert passing("country = user.country", {"country": value}) == ""
    assert passing("country <> context.country", {}, country=value) == "abc"


def test_without_a_visitor_the_items_pass_that_may_suit_one():
    assert meeting(SHOP, "NOT paid AND country = user.country;", "where").tolist()[:-1] == [1, 1, 0, 0]


def test_a_boost_may_depend_on_the_visitor():
    sql = "CASE WHEN tags = user.likes THEN context.factor * 2 ELSE 1 END"
    found = numbers_of(SHOP, sql, "boost", known(sql, {"likes": "film"}, {"factor": "1.5"}))
    assert found.tolist() == [3, 3, 1, 1, 1]


@pytest.mark.parametrize("sql", ["json_extract('{}', user.note)", "user.note || ''"])
def test_no_error_shows_a_value(sql):
    with pytest.raises(InputError, match="boost") as refusal:
        numbers_of(SHOP, sql, "boost", known(sql, {"note": "secret"}, {}))
    assert "secret" not in str(refusal.value)
