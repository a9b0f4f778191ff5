"""Every reason that a reader may see is checked here against the log and the catalogue."""

import numpy as np
import pandas as pd
import pytest

from pipeline import DLDA, read_log
from pipeline.data.generator import generate
from pipeline.ranking.shared_users import shared_users

RANDOM = np.random.default_rng(0)
EVENTS = generate(users=400, items=300, events=9000, seed=2).log.to_frame()[["user", "item", "timestamp"]]
EVENTS["event"] = RANDOM.choice(["view", "like", "purchase", "dislike"], len(EVENTS), p=[0.7, 0.1, 0.1, 0.1])
TRAINED, LIVE = EVENTS[:8500], EVENTS[8500:]
IDS = sorted(set(EVENTS["item"]))
SUBJECT = {item: f"subject{n % 120}x" for n, item in enumerate(IDS)}
# Rare stop words weigh much in TF-IDF, and half of each title is one.
OPENINGS = ["whereas", "nevertheless", "porque", "sobre", "without", "should", "warum", "2016"]
TITLES = {item: f"{RANDOM.choice(OPENINGS)} {SUBJECT[item]}" for item in IDS}
INTEREST = EVENTS[EVENTS["event"] != "dislike"]
READERS = INTEREST.groupby("item")["user"].agg(set)
DONE = EVENTS.groupby(["user", "item"])["event"].agg(set)
USERS = [*LIVE["user"].unique()[:60], "newcomer"]
PAGE_ITEM, PINNED = INTEREST["item"].value_counts().index[[30, -1]]
VERBS = {"bought": "purchase", "viewed": "view", "showed interest in": "like"}
SCENARIOS = {
    **{kind: {"kind": kind} for kind in ("personal", "related", "together", "again")},
    "trending": {"kind": "trending", "days": 60, "n": 100},
    "campaign": {"pin": {"where": f"item = '{PINNED}' AND user.plan = 'gold'", "ranks": [1]}},
}


@pytest.fixture(scope="module")
def model():
    log = read_log(TRAINED, items=pd.DataFrame({"item": IDS, "title": TITLES.values()}))
    model = DLDA(topics=6, chains=1, sweeps=10, ranker={"windows": 1})
    model.fit(log, exclude_seen=True, target_events="all").update(LIVE)
    model.update_users([{"user": user, "plan": "gold"} for user in USERS])
    model.scenarios = SCENARIOS
    return model


@pytest.fixture(scope="module")
def rows(model):
    requests = [{"scenario": name} for name in SCENARIOS]
    requests += [{"scenario": name, "item": PAGE_ITEM} for name in ("related", "together")]
    requests += [{"scenario": "related", "item": PAGE_ITEM, "allow": IDS[IDS.index(PAGE_ITEM) % 120 :: 60]}]
    requests += [{"items": [*IDS[:20], "unheard-of"]}]
    return pd.concat(
        model.recommend(USERS, reasons=True, **options).assign(scenario=options.get("scenario"))
        for options in requests
    )


def of_kind(rows, *kinds):
    for kind in kinds:
        assert (rows["reason"] == kind).sum() >= 10, kind
    return list(rows[rows["reason"].isin(kinds)].itertuples())


def test_what_a_reason_says_that_the_user_did_they_did(rows):
    for row in of_kind(rows, "your_item", "similar_to_yours", "chosen_with_yours"):
        done = DONE[row.user, row.item if row.reason == "your_item" else row.reason_item]
        (verb,) = (verb for verb in VERBS if verb in row.reason_text)
        assert VERBS[verb] in done and "dislike" not in done


def test_similar_items_share_a_subject_and_not_just_a_stop_word(rows):
    for row in of_kind(rows, "similar_to", "similar_to_yours"):
        assert SUBJECT[row.item] == SUBJECT[row.reason_item] and row.item != row.reason_item
        assert row.reason_title == TITLES[row.reason_item] and row.reason_title in row.reason_text


def test_items_that_are_chosen_together_share_five_other_users_and_more_than_by_chance(rows):
    for row in of_kind(rows, "chosen_with", "chosen_with_yours"):
        one, other = READERS[row.item], READERS[row.reason_item]
        assert len(one & other - {row.user}) >= 5 and row.item != row.reason_item
        # Some live events are not admitted to the shared counts, so the lift differs a little from 2.
        assert len(one & other) >= 1.7 * len(one) * len(other) / EVENTS["user"].nunique()


def test_only_a_shared_subject_is_given_as_a_cause_and_no_item_seems_its_own_reason(rows):
    assert set(rows.loc[rows["reason_text"].str.startswith("Because"), "reason"]) == {"similar_to_yours"}
    assert not (rows["item"].map(TITLES) == rows["reason_title"]).any()


def test_every_row_of_a_personal_list_has_a_reason_and_a_newcomers_is_not_called_personal(rows):
    assert rows.query("scenario == 'personal' and source == 'model'")["reason"].ne("").all()
    for row in of_kind(rows, "personal"):
        assert row.user != "newcomer" and row.scenario in ("personal", "again", "campaign")


def test_trending_and_popular_items_have_the_readers(rows):
    lately = INTEREST[INTEREST["timestamp"] > EVENTS["timestamp"].max() - pd.Timedelta(days=62)]
    readers = lately.groupby("item")["user"].nunique()
    assert all(readers[row.item] >= 3 for row in of_kind(rows, "trending"))
    assert all(len(READERS[row.item]) >= READERS.map(len).quantile(0.88) for row in of_kind(rows, "popular"))


def test_a_reason_names_no_user_attribute_or_item_of_another(rows):
    assert {(row.item, row.reason_text) for row in of_kind(rows, "pinned")} == {(PINNED, "Featured")}
    for row in rows[rows["reason_item"] != ""].itertuples():
        assert row.reason_item == PAGE_ITEM or (row.user, row.reason_item) in DONE
    assert not rows["reason_text"].str.contains(r"gold|plan|\bu\d+").any()
    assert not rows.loc[rows["user"] == "newcomer", "reason"].str.contains("your").any()
    assert rows.loc[rows["item"] == "unheard-of", "reason"].eq("").all()


def test_a_reason_uses_no_event_after_the_requests_moment(model):
    at = EVENTS["timestamp"].iloc[4000]
    before = set(EVENTS.loc[EVENTS["timestamp"] <= at, ["user", "item"]].itertuples(index=False))
    named = model.recommend(USERS, at=at, reasons=True).query("reason_item != ''")
    assert len(named) > 50 and set(named[["user", "reason_item"]].itertuples(index=False)) <= before


def test_the_explanation_claims_no_repeat_and_no_likeness_that_is_not_there(model):
    lists = model.recommend(USERS, 50, repeats="mixed", explain=True)
    claims = lists[lists["explanation"].str.contains("chosen before")]
    assert len(claims) and all((row.user, row.item) in DONE for row in claims.itertuples())
    named = lists.assign(like=lists["explanation"].str.extract(r"described like (\w+)")[0]).dropna()
    assert len(named) and (named["item"].map(SUBJECT) == named["like"].map(SUBJECT)).all()


def test_shared_users_are_counted_as_sets_would_count_them(model):
    model = model.without_users([])
    model.update(pd.concat([LIVE, TRAINED[:500].assign(timestamp=LIVE["timestamp"].max())]))
    state = model._live.context.state
    log, weights = state.interactions, RANDOM.random(len(state.users))
    user, item = log.user[: log.size[0]], log.item[: log.size[0]]
    assert len(user) > len(log.fitted) and pd.DataFrame({"user": user, "item": item}).duplicated().any()
    items, sources = np.arange(len(state.items), dtype=np.int32), item[-20:]
    users = [set(user[item == each]) for each in items]
    found = shared_users(log, items, sources, weights)
    assert found.both.tolist() == [[len(own & users[source]) for source in sources] for own in users]
    assert found.of_items.tolist() == list(map(len, users))
    assert found.of_sources.tolist() == [len(users[source]) for source in sources]
    assert found.source_weights == pytest.approx([weights[list(users[source])].sum() for source in sources])


def test_a_subject_follows_a_changed_title(model):
    model, twin = model.without_users([]), IDS[120]
    for title, is_similar in ((SUBJECT[IDS[0]], True), ("whereas", False)):
        model.update_items([{"item": item, "title": f"{title} {n}"} for n, item in enumerate([IDS[0], twin])])
        row = model.recommend(item=IDS[0], scenario="related", allow=[twin], reasons=True)
        assert (row["reason"].item() == "similar_to") == is_similar
