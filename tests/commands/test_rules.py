"""A catalogue, rules and posted items, from a run to its export and the answers after it."""

from contextlib import closing

import mlflow
import pandas as pd
import pytest

from pipeline.data.changes import as_changes
from pipeline.data.posted.items import ItemStore, posted_cells
from pipeline.errors import InputError
from pipeline.steps.context import RunContext, Trigger
from pipeline.steps.intake import ingest, validate
from pipeline.tracking.client import client
from pipeline.tracking.registry import Registered
from tests.commanding import ratings

POPULAR = ratings()["item"].value_counts().index.tolist()
ITEMS = pd.DataFrame({"item": POPULAR, "category": [at % 8 for at in range(len(POPULAR))], "stock": 5})


def post(*items):
    with closing(ItemStore("default")) as store:
        store.put(as_changes(items))


def test_rules_reach_the_gate_the_export_and_every_answer(trained, project, home):
    ITEMS.assign(available=[at != 1 for at in range(len(ITEMS))]).to_csv(project / "shop.csv", index=False)
    (project / "deny.txt").write_text(f"{POPULAR[0]}\n")
    post({"item": POPULAR[2], "withdrawn": True})
    rules = ["deny=deny.txt", "where=withdrawn IS NOT TRUE", "max_per.category=2", "variety=0.4"]
    settings = [word for rule in rules for word in ("--set", f"rules.{rule}")]
    out = trained("run", "--data", "newer.csv", "--items", "shop.csv", *settings).ok().out
    assert out.count("version 2: promoted") == 2 and "With rules.variety=0.4 that is" in out

    exported = pd.read_parquet(home / "exports/default/dlda/version-2")
    assert not exported["item"].isin(POPULAR[:3]).any() and (exported.groupby("user").size() == 10).all()
    assert exported.merge(ITEMS).groupby(["user", "category"]).size().max() == 2
    version = Registered("default", "dlda").champion()
    assert 0 < version.metrics["concentration_at_10"] <= 1 and version.metrics["novelty_at_10"] > 0
    novelty = client().get_metric_history(version.run_id, "by_variety/novelty")
    assert len(novelty) == 6 and novelty[0].value < novelty[-1].value

    user, (first, second, *_) = exported["user"][0], exported["item"]
    packaged = mlflow.pyfunc.load_model(version.source)
    asked = pd.DataFrame({"user": [user]})
    assert packaged.predict(asked)["item"].tolist() == exported["item"][:10].tolist()
    assert len(packaged.predict(asked, {"max_per": "category=1", "where": "category < 3"})) == 3

    def listed(*options):
        trained("recommend", "--user", user, "-n", "1000", *options, "--output", "lists.parquet").ok()
        return set(pd.read_parquet(project / "lists.parquet")["item"])

    post({"item": first, "available": False})
    (project / "temporec.toml").write_text(f'rules.deny = "{second}"')
    assert len(found := listed("--max-per", "category=1")) == 8 and not found & {first, second}
    lifted = listed("--repeats", "mixed", "--set", "rules.deny=[]", "--set", "rules.max_per.category=0")
    assert set(ratings()["item"]) - lifted == {first, POPULAR[1], POPULAR[2]}


def test_rules_and_posts_last_until_they_are_changed(mlflow_home, project, monkeypatch):
    monkeypatch.chdir(project)

    def accepted(items=None, **changes):
        if items is not None:
            items.to_csv("shop.csv", index=False)
            changes["items"] = "shop.csv"
        trigger = Trigger(
            "retrain", repr(changes), "20240101-030000", {"data": "log.csv"} | changes, False, "me"
        )
        validate(run := RunContext(ingest(trigger)))
        return run

    def stock(run):
        return run.log.catalogue.column("stock", run.log.catalogue.ids.lookup(POPULAR[:2])).tolist()

    accepted(ITEMS, **{"rules.where": "stock > 0", "rules.max_per": "category=2"})
    post(*({"item": item, "stock": 0} for item in POPULAR[:2]))
    run = accepted(**{"rules.max_per.category": 0})
    assert stock(run) == ["0", "0"] and run.plan.rules.describe() == ["rules.where=stock > 0"]
    assert stock(accepted(ITEMS.assign(stock=[9] + [5] * (len(ITEMS) - 1)))) == ["9", "0"]
    assert {cell.change.item for cell in posted_cells("default") if cell.change.value} == {POPULAR[1]}
    with pytest.raises(InputError, match=r"'colour', which the catalogue lacks"):
        accepted(**{"rules.max_per.colour": 1})
    assert accepted(**{"rules.where": "none"}).plan.rules.digest() is None
