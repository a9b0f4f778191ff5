"""What release 0.2.0 stored opens whole, and its models answer as they did.

The release wrote the archive in /tmp/shop, on made-up data. It is never written again.

log.csv, items.csv  plays, likes, dislikes and purchases with ratings, quantities and baskets; the catalogue
unrated.csv         the same log without ratings
impressions.csv     a log of impressions and clicks
funnel.csv          a log of views, carts and purchases
export.csv          log.csv and a bad row for each of u021, u022 and u023: the `history` of temporec.toml
models              saved models. answers/LABEL.json has each one's calls, arguments and answers
.temporec           a home (less its logs) after: a run, a post of events and one of items, two runs, a prune,
                    a post, `forget --user u077`, a run that failed validation, the activity study, a run, and
                    the last two posts, which no version has
posts.json          every body that was posted, in order
answers             also what the command line and the server (served.json) then answered from the home

A recorded list is for the next item only if it was asked with `at`, with its user's fresh events, or after
updates of its user.
"""

import json
from contextlib import closing

import mlflow
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from pipeline import load_model, read_log
from pipeline.data.posted.store import EventStore
from pipeline.data.snapshot import load_snapshot, save_snapshot
from pipeline.ranking.statistics.bounds import Bounds
from pipeline.serving.app import create_app
from pipeline.serving.champions import Champions
from pipeline.steps import snapshots
from pipeline.tracking import location
from tests.posting import without_ids
from tests.searching import holders

ARCHIVE = "format-2/shop.tar.xz"
MODELS = ["dlda-rated", "dlda-repeats", "temporalmf", "temporalmf-rated-repeats"]
FORGOTTEN = "u077"


def recorded(shop, name):
    return json.loads((shop / "answers" / f"{name}.json").read_text())


def posted(shop, route):
    return [post["body"] for post in json.loads((shop / "posts.json").read_text()) if post["route"] == route]


def assert_equal(found, expected, label):
    found = found[list(expected)].astype(object).where(found.notna(), None).infer_objects()
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-4, atol=1e-4, obj=label)


REWORDED = {
    "often had with": "often chosen with",
    "had by those who had": "chosen by those who chose",
    "had before": "chosen before",
    r"(^|[;,] )had (?!by those|before)": r"\1chose ",
}


def without_false_repeat(then, now):
    """The release said "often had again" of items that the user never had. The next phrase may move up."""
    phrases = then.split("; ")
    kept = [phrase for phrase in phrases if not phrase.startswith("often had again")]
    if kept == phrases:
        return then
    moved_up = now.split("; ")[len(kept) : len(phrases)] if len(phrases) == 3 else []
    assert "often had again" not in now
    return "; ".join(kept + moved_up) or "the best that is left; nothing speaks for it in particular"


def assert_answers(model, questions):
    for label, question in questions.items():
        arguments = dict(question["arguments"])
        if "pairs" in arguments:
            arguments["pairs"] = pd.DataFrame(arguments["pairs"])
        found = getattr(model, question["call"])(**arguments)
        expected = pd.DataFrame(**question["answer"])
        if "explanation" in expected:
            expected["explanation"] = expected["explanation"].replace(REWORDED, regex=True)
            expected["explanation"] = list(
                map(without_false_repeat, expected["explanation"], found["explanation"])
            )
            # The release also called items popular that were less so than the usual candidate.
            was_false = expected["explanation"].str.contains("popular") & ~found["explanation"].str.contains(
                "popular"
            )
            assert was_false.mean() <= 0.1
            expected.loc[was_false, "explanation"] = found["explanation"]
        assert_equal(found, expected, label)


@pytest.fixture
def http(shop):
    champions = Champions("shop", 1)
    champions.refresh()
    yield TestClient(create_app(champions), base_url="http://localhost")
    champions.stop()


@pytest.mark.parametrize("label", MODELS)
def test_a_saved_model_answers_as_it_did_also_when_saved_again(shop, label):
    model, record = load_model(shop / "models" / label), recorded(shop, label)
    assert model.exclude_seen == record["exclude_seen"]
    assert_answers(model, record["questions"])
    model.save(shop / "again")
    assert_answers(load_model(shop / "again"), record["questions"])


@pytest.mark.parametrize("label", MODELS)
def test_a_saved_model_follows_new_events_as_it_did(shop, label):
    model, record = load_model(shop / "models" / label), recorded(shop, label)
    assert model.update(record["updates"]) == len(record["updates"])
    assert_answers(model, record["after_updates"])


def test_a_saved_model_follows_the_links_of_whole_histories_also_after_an_erasure(shop):
    model = load_model(shop / "models" / "dlda-rated")
    for each in (model, model.without_users(model.log.users.ids[:1])):
        assert min(each.restarted_context().get(Bounds).learned) > len(model.log)


def test_a_model_of_a_funnel_answers_as_it_did(shop):
    assert_answers(load_model(shop / "models/funnel"), recorded(shop, "funnel")["questions"])


def test_a_model_that_took_impressions_for_interest_keeps_its_log_and_most_of_its_lists(shop):
    model, record = load_model(shop / "models/impressions"), recorded(shop, "impressions")
    assert model.log.to_frame().equals(read_log(shop / "impressions.csv").to_frame())
    for label in ("later", "next"):
        question = record["questions"][label]
        found, expected = model.recommend(**question["arguments"]), pd.DataFrame(**question["answer"])
        assert len(found) == len(expected)
        # Chance gives about a tenth.
        assert len(found.merge(expected, on=["user", "item"])) >= 0.5 * len(expected)


def test_the_versions_recipes_and_history_are_listed_as_they_were(shop, temporec):
    assert temporec("models", "--history", "--json").json() == recorded(shop, "history")
    for row, then in zip(temporec("models", "--json").json(), recorded(shop, "models"), strict=True):
        recipe = then.pop("recipe")
        assert {key: row["recipe"][key] for key in recipe} == recipe
        assert {key: row[key] for key in then} == then


@pytest.mark.parametrize("model", ["dlda", "temporalmf"])
def test_a_champion_answers_through_mlflow_as_it_did(shop, temporec, monkeypatch, model):
    expected = pd.read_csv(shop / f"answers/champion-{model}.csv")
    users = expected[["user"]].drop_duplicates()
    temporec("models").ok()  # It mends the locations in a home that has moved.

    monkeypatch.setenv("MLFLOW_TRACKING_URI", location.home_uri())
    lists = mlflow.pyfunc.load_model(f"models:/shop-{model}@champion").predict(users)
    assert_equal(lists, expected, model)


def test_the_command_line_answers_as_the_server_does(temporec, http):
    users = ["u000", "u001", "joiner"]
    served = pd.DataFrame(without_ids(http.post("/recommend", json={"users": users}).json()["results"]))
    found = temporec("recommend", *(f"--user={user}" for user in users)).table()
    assert_equal(found, served, "the command line")


def test_a_server_answers_from_the_posted_events_and_items_as_it_did(shop, http):
    for exchange in recorded(shop, "served"):
        answer, then = http.post(exchange["route"], json=exchange["body"]).json(), exchange["answer"]
        assert (answer["model"], answer["version"]) == (then["model"], then["version"])
        rows = without_ids(answer["results"])
        assert_equal(pd.DataFrame(rows), pd.DataFrame(then["results"]), str(exchange["body"]))


def test_every_posted_event_is_kept_whether_pruned_or_not(shop):
    sent = [event for body in posted(shop, "/events") for event in body["events"]]
    expected = [(event["item"], event.get("rating", 0)) for event in sent if event.get("user") != FORGOTTEN]
    with closing(EventStore("shop")) as store:
        kept = store.everything().to_pandas()
    assert sorted(zip(kept["item"], kept["rating"].fillna(0), strict=True)) == sorted(expected)


def test_a_batch_that_is_sent_again_adds_nothing(shop, http):
    _pruned, *batches = posted(shop, "/events")
    for body in batches:
        assert http.post("/events", json=body).json()["new"] == 0


def test_it_trains_on_with_the_posted_events_and_without_the_forgotten_user(shop, temporec):
    assert FORGOTTEN in (shop / "export.csv").read_text()
    temporec("run").ok()
    log = snapshots.last_accepted("shop").whole()
    assert "joiner" in log.users and holders(shop / ".temporec", FORGOTTEN) == []
    lists = temporec("recommend", "--user", "u000", "--version", "latest", "--repeats", "mixed", "-n", 100)
    titles = lists.table().set_index("item")["title"]
    assert titles["i11"] == "Renamed Reggae" and not {"i05", "i12"} & set(titles.index)
    assert "is champion again" in temporec("rollback", "dlda").ok().out


def test_figures_that_count_impressions_do_not_hold_back_an_upgrade(shop, temporec):
    for path in shop.glob(".temporec/snapshots/shop/*.parquet"):
        log = load_snapshot(path).to_frame()
        shown = log[["user", "item", "timestamp"]].head(50).assign(event="impression")
        save_snapshot(read_log(pd.concat([log, shown])), path)
    out = " ".join(temporec("run").ok().out.split())
    assert "changed code is unverified" in out and "count impressions" in out


def test_a_user_is_erased_from_it(shop, temporec):
    user, home = "u021", shop / ".temporec"
    assert {"artifacts", "exports", "reports", "snapshots"} <= {p.split("/")[0] for p in holders(home, user)}
    temporec("forget", "--user", user, "--yes").ok()
    assert holders(home, user) == []
    assert "u022" in min(home.glob("reports/shop/*-validation.html")).read_text()
    lists = temporec("recommend", "--user", user, "--user", "u000").table()
    assert lists.groupby("user")["source"].first().to_dict() == {"u000": "model", user: "fallback"}
