"""What release 0.1.0 stored opens whole.

The release wrote the archive in /tmp/shop, on a generated log. It is never written again.

.temporec  a home after two runs, the second on all of log.csv (less its logs, work folders and reports)
models     each model saved with default settings, and with the paper's
answers    what the release answered from those models and from each version in the home
"""

import json

import mlflow
import pandas as pd
import pytest

from pipeline import read_log
from pipeline.recommender.loading import load_model
from pipeline.steps import catalogues, snapshots
from pipeline.tracking import location
from pipeline.tracking.registry import Registered
from tests.faults import all_runs, delete_and_collect
from tests.searching import holders

ARCHIVE = "format-1/shop.tar.xz"
# The share of the release's top ten that a rebuilt ranker must keep. Chance gives about 0.17.
OVERLAP = 0.5


def recorded(shop, label, what):
    return pd.read_csv(shop / "answers" / label / f"{what}.csv")


def assert_equal(found, expected):
    pd.testing.assert_frame_equal(found[list(expected)], expected, check_dtype=False, atol=1e-5)


def assert_lists_are_alike(found, expected, log):
    assert found[["user", "rank", "source"]].equals(expected[["user", "rank", "source"]])
    assert not found.duplicated(["user", "item"]).any()
    assert found.merge(log, on=["user", "item"]).empty
    assert len(found.merge(expected, on=["user", "item"])) >= OVERLAP * len(expected)


@pytest.mark.parametrize("label", ["dlda", "dlda-paper", "temporalmf", "temporalmf-paper"])
def test_a_saved_model_answers_as_it_did(shop, label):
    model = load_model(shop / "models" / label)
    predictions, similar, lists = (
        recorded(shop, label, what) for what in ("predictions", "similar", "lists")
    )
    assert_equal(model.predict(predictions[["user", "item"]]), predictions)
    alike = model.similar_items(list(similar["item"].unique()), n=100)
    # Rounding decides among items that are equally alike, so scores are compared by place and by item.
    assert_equal(alike[alike["rank"] <= 5].reset_index(drop=True), similar.drop(columns="similar"))
    assert_equal(similar[["item", "similar"]].merge(alike), similar.drop(columns="rank"))
    if label.startswith("dlda"):
        assert model.top_items(5) == json.loads((shop / "answers" / label / "top_items.json").read_text())

    found = model.recommend(list(lists["user"].unique()), n=10).astype({"rank": "int64"})
    assert_lists_are_alike(found, lists, pd.read_csv(shop / "log.csv"))
    if label == "dlda-paper":
        assert_equal(found[found["source"] == "model"], lists[lists["source"] == "model"])


def test_the_versions_recipes_and_history_are_listed_as_they_were(shop, temporec):
    history, versions = (
        json.loads((shop / f"answers/{name}.json").read_text()) for name in ("history", "models")
    )
    assert temporec("models", "--history", "--json").json() == history
    for row, then in zip(temporec("models", "--json").json(), versions, strict=True):
        # The ranker is rebuilt, so its settings need not last.
        recipe = {key: value for key, value in then.pop("recipe").items() if not key.startswith("ranker.")}
        assert {key: row["recipe"][key] for key in recipe} == recipe
        assert {key: row[key] for key in then} == then


def test_the_accepted_snapshot_holds_the_log_and_its_titles(shop):
    accepted = snapshots.accepted("shop")
    assert accepted.source == {"data": "/tmp/shop/log.csv"}
    assert catalogues.last_items("shop").title("i07") == "Book 07"
    assert snapshots.last_accepted("shop").whole().to_frame().equals(read_log(shop / "log.csv").to_frame())


@pytest.mark.parametrize("model", ["dlda", "temporalmf"])
def test_every_version_answers_as_it_did_also_through_mlflow(shop, temporec, monkeypatch, model):
    for version, events in ((1, 2700), (2, 3000)):
        label, which = f"shop-{model}-{version}", ["--model", model, "--version", version]
        predictions, similar, lists = (
            recorded(shop, label, what) for what in ("predictions", "similar", "lists")
        )
        predictions[["user", "item"]].to_csv(shop / "pairs.csv", index=False)
        assert_equal(temporec("predict", "--pairs", "pairs.csv", *which).table(), predictions)
        items = [f"--item={item}" for item in similar["item"].unique()]
        assert_equal(temporec("similar", *items, "-n", 5, *which).table(), similar)

        monkeypatch.setenv("MLFLOW_TRACKING_URI", location.home_uri())
        stored = mlflow.pyfunc.load_model(f"models:/shop-{model}/{version}")
        assert_equal(stored.predict(predictions[["user", "item"]]), predictions)
        found = stored.predict(lists[["user"]].drop_duplicates()).astype({"rank": "int64"})
        assert_lists_are_alike(found, lists, pd.read_csv(shop / "log.csv").head(events))
        assert found["title"].tolist() == [f"Book {item[1:]}" for item in found["item"]]


def test_it_rolls_back_and_trains_on_after_its_runs_are_deleted(temporec):
    delete_and_collect([run.info.run_id for run in all_runs("shop")])
    assert "version 1 is champion again" in temporec("rollback", "temporalmf").ok().out
    result = temporec("run").ok()
    assert "held since the rollback" in result.out
    rows = temporec("models", "--json").json()
    assert {row["model"] for row in rows if row["version"] == 3} == {"dlda", "temporalmf"}
    assert [row["version"] for row in rows if row["champion"] and row["model"] == "temporalmf"] == [1]
    assert temporec("recommend", "--user", "u000", "--version", "latest").table()["title"].count() == 10


def test_a_user_is_erased_from_it(shop, temporec):
    expected = recorded(shop, "shop-temporalmf-1", "predictions")
    user = expected["user"][0]
    assert holders(shop / ".temporec", user)
    temporec("forget", "--user", user, "--yes").ok()
    assert holders(shop / ".temporec", user) == [] and not (shop / ".temporec/migrated").exists()
    expected = expected[expected["user"] != user].reset_index(drop=True)
    stored = Registered("shop", "temporalmf")
    packaged = stored.load(stored.find("1"))
    assert_equal(packaged.model.predict(expected[["user", "item"]]), expected)
    assert packaged.model.catalogue.has("title")
