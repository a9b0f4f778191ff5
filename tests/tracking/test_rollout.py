"""Which alias a run's version gets during experiments, and what the monitor does with their results."""

import time
from contextlib import closing

import pandas as pd
import pytest

from pipeline.config.experiment import ExperimentSettings
from pipeline.config.settings import Settings
from pipeline.data.posted.connections import StoreError
from pipeline.home import home
from pipeline.online.served import ServedLists
from pipeline.steps import erasure
from pipeline.steps.experiments import renew_baseline, start
from pipeline.steps.monitoring import monitor
from pipeline.steps.monitoring import watch as watch_with
from pipeline.tracking import experiments
from pipeline.tracking.client import client
from pipeline.tracking.history import history, set_champion
from pipeline.tracking.promotion import Case, consider, roll_back
from pipeline.tracking.registry import Registered
from pipeline.tracking.rollout import Rollout
from tests.experimenting import OFTEN, RARELY, log_traffic, status, watch
from tests.faults import all_runs
from tests.tracking.test_promotion import DLDA, FAIL, PASS

ROLLOUT = {"rollout": True, "share": 0.5, "min_days": 0}


@pytest.fixture
def offer(add_version):
    """Puts a version to the gate as a run would. The champion's recipe has 4 topics."""

    def decide(snapshot="first", topics=4, rival=PASS, renews_champion=True, **settings):
        champion = DLDA.champion()
        version = add_version(snapshot=snapshot, read_at=time.time(), topics=topics)
        is_other = champion and champion.recipe != version.recipe
        case = Case(
            alone=PASS, champion=DLDA.champion_number(), against_incumbent=rival if is_other else None
        )
        rollout = Rollout(ExperimentSettings(**ROLLOUT | settings), renews_champion)
        return consider(DLDA, version, case, lambda model: None, rollout)

    assert decide().outcome == "promoted"
    return decide


def aliases():
    return DLDA.entry().aliases


def test_a_run_renews_both_arms_or_neither(offer):
    assert offer(topics=5, rival=FAIL).reason == "worse"
    assert offer(topics=5).outcome == "challenger"
    first = experiments.latest("shop")
    assert "already has this data" in offer(topics=5).reason
    assert "does not renew the challenger" in offer("second").reason
    assert "does not renew the champion" in offer("second", topics=5, renews_champion=False).reason
    assert "waits until experiment 1 has ended" in offer("second", topics=6).reason
    assert aliases() == {"champion": 1, "challenger": 3}

    challenger, champion = offer("second", topics=5, rival=FAIL), offer("second")
    assert aliases() == {"champion": champion.number, "challenger": challenger.number} != {"champion": 1}
    assert experiments.latest("shop") == first.model_copy(update={"challenger": challenger.number})
    assert status()["judged_since"] == status()["started"]


def test_two_versions_of_one_recipe_both_stay(offer):
    offer("second")
    start(DLDA, "1", ExperimentSettings())
    assert "both stay" in offer("third").reason
    assert aliases() == {"champion": 2, "challenger": 1}


def test_the_baseline_is_renewed_with_the_champion(offer):
    start(DLDA, "popular", ExperimentSettings())
    assert offer("second").outcome == "promoted"
    renew_baseline(DLDA), renew_baseline(DLDA)
    assert aliases() == {"champion": 3, "challenger": 4} and DLDA.find("4").origin.snapshot == "second"
    assert "waits until experiment 1" in offer("second", topics=5).reason


def test_a_winner_is_promoted_and_both_arms_are_in_mlflow(offer):
    offer(topics=5)
    (begun,) = watch()
    assert "has begun with a new recipe" in begun and watch() == []
    log_traffic(RARELY, OFTEN)
    (ended,) = watch()
    assert "won and was promoted" in ended and "200.0% more clicks per user" in ended and watch() == []
    assert aliases() == {"champion": 2} and history(DLDA)[-1].version == 2
    (run,) = [run for run in all_runs("shop") if run.info.run_name.endswith("experiment 1")]
    assert run.info.status == "FINISHED" and run.data.tags["verdict"] == "challenger"
    assert (run.data.metrics["champion/clicks"], run.data.metrics["challenger/clicks"]) == (60, 180)


def test_a_winner_is_exported_once_and_an_export_that_was_cut_short_is_finished(
    offer, small_models, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    gone, *users = small_models["dlda"][0].log.users.ids
    (tmp_path / "temporec.toml").write_text(f"export.top = 3\nexport.shard_users = {len(users) - 1}")
    folder = home("exports") / "shop" / "dlda" / "version-2"
    offer(topics=5)
    monitor(print)
    assert not folder.exists()

    log_traffic(RARELY, OFTEN)
    monitor(print)
    lists = pd.read_parquet(folder)
    assert lists["user"].value_counts().to_dict() == dict.fromkeys([gone, *users], 3)
    monitor(print)
    assert pd.read_parquet(folder)["list"].equals(lists["list"])

    (folder / "_SUCCESS").unlink()
    (folder / "part-00001.parquet").rename(folder / "part-00007.parquet")
    erasure.forget([gone], "shop", yes=True)
    monitor(print)
    assert sorted(file.name for file in folder.iterdir()) == [
        "_SUCCESS",
        "part-00000.parquet",
        "part-00001.parquet",
    ]
    assert set(pd.read_parquet(folder)["user"]) == set(users)


def test_a_fault_of_one_name_does_not_keep_the_monitor_from_the_next(offer):
    offer(topics=5)
    other = Registered("other", "dlda")
    client().create_registered_model(other.title, DLDA.entry().tags | {"temporec.name": "other"})
    (home("events") / "other.db").write_text("This is no database. " * 100)
    log_traffic(OFTEN, RARELY)
    with pytest.raises(StoreError):
        monitor(print)
    assert status()["reason"] == "the challenger did harm"


@pytest.mark.parametrize("obstacle", ["too early", "held", "fresher", "started by hand"])
def test_a_winner_that_may_not_be_promoted_is_announced_once(offer, obstacle):
    offer("second")
    if obstacle == "started by hand":
        start(DLDA, "1", ExperimentSettings(share=0.5, min_days=0))
    else:
        snapshot = {"held": "first", "fresher": "third"}.get(obstacle, "second")
        offer(snapshot, topics=5, min_days=7 * (obstacle == "too early"))
    if obstacle == "held":
        roll_back(DLDA)
    before = aliases()
    log_traffic(RARELY, OFTEN)
    assert "The challenger wins." in watch()[-1] and watch() == []
    assert aliases() == before and status()["running"]


def test_a_harmful_challenger_is_stopped_and_its_recipe_does_not_come_back(offer):
    offer(topics=5, min_days=7)
    log_traffic(OFTEN, RARELY)

    def die(message):
        raise SystemExit

    with pytest.raises(SystemExit):
        watch_with("shop", Settings(), die)
    assert aliases() == {"champion": 1}
    (message,) = watch()
    assert "did harm" in message and "66.7% fewer clicks" in message
    for rollout in (True, False):
        assert "was tried in experiment 1" in offer("second", topics=5, rollout=rollout).reason
    assert offer("second").outcome == "promoted" and offer("second", topics=6).outcome == "challenger"


def test_the_verdict_of_an_experiment_that_was_stopped_by_hand_outlasts_its_lists(offer, temporec):
    offer(topics=5)
    log_traffic(OFTEN, RARELY)
    words = temporec("experiment", "status").ok().out
    assert "no user counts for more than 1 click." in words and "`temporec experiment stop` does" in words
    assert "The challenger was version 2" in temporec("experiment", "stop").ok().out
    with closing(ServedLists("shop")) as lists:
        lists.expire(time.time_ns() // 1000)
    assert "The champion wins.\nThe log has no list" in temporec("experiment", "status").ok().out
    assert "was tried in experiment 1" in offer("second", topics=5, rollout=False).reason


def test_an_outage_of_the_models_store_ends_no_experiment(offer):
    offer(topics=5)
    watch()
    artifacts = home("artifacts")
    away = artifacts.rename(artifacts.with_name("away"))
    assert watch() == [] and status()["running"]
    away.replace(artifacts)
    log_traffic(RARELY, OFTEN)
    assert "won and was promoted" in watch()[0]


def test_a_split_that_is_off_has_no_verdict(offer):
    offer(topics=5)
    log_traffic(RARELY, OFTEN[:150])
    assert "The split is off" in watch()[-1] and watch() == []
    assert status()["verdict"] == "undecided" and aliases() == {"champion": 1, "challenger": 2}


@pytest.mark.parametrize("measure", ["clicks", "conversions", "revenue"])
def test_one_account_that_clicks_everything_decides_nothing(offer, measure):
    offer(topics=5, measure=measure)
    log_traffic(RARELY, [2000, *RARELY[1:]], event="purchase", value=10)
    watch()
    found = status()
    assert found["arms"]["challenger"]["clicks"] == 2059 and found["arms"]["challenger"]["value"] == 20590
    assert found["verdict"] == "undecided" and found["running"]


def test_the_measure_decides(offer):
    offer(topics=5, measure="revenue")
    log_traffic(RARELY, OFTEN)
    assert status()["verdict"] == "undecided"
    log_traffic(OFTEN, RARELY, event="purchase", value=10)
    assert status()["verdict"] == "champion"


def test_an_undecided_experiment_ends_at_its_limit(offer):
    offer(topics=5, max_days=1e-9)
    assert "reached its limit" in watch()[0] and aliases() == {"champion": 1}


def test_a_process_that_died_between_two_writes_is_made_up_for(offer):
    version = offer(topics=5)
    client().delete_registered_model_alias(DLDA.title, "challenger")
    client().delete_model_version_tag(DLDA.title, "2", "decision")
    assert consider(DLDA, version, Case(alone=PASS), lambda model: None).outcome == "challenger"
    watch()
    assert aliases() == {"champion": 1, "challenger": 2} and experiments.latest("shop").number == 1

    set_champion(DLDA, 2, "promoted")
    assert experiments.running(DLDA) is None
    assert "was made champion" in watch()[0] and aliases() == {"champion": 2}
