from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.errors import InputError, RunError
from pipeline.evaluation.gate import Verdict
from pipeline.tracking import files
from pipeline.tracking.client import client
from pipeline.tracking.history import history, is_held
from pipeline.tracking.promotion import Case, consider, promote, roll_back
from pipeline.tracking.registry import Registered
from tests.faults import damage

DLDA = Registered("shop", "dlda")
PASS, FAIL = Verdict(passed=True, reason="fine"), Verdict(passed=False, reason="worse")


def decide(version, alone=PASS, fault=None, **rivalry):
    return consider(DLDA, version, Case(alone=alone, **rivalry), lambda model: fault)


def test_without_a_champion_the_reason_and_the_way_on_are_given(add_version):
    assert decide(add_version(), FAIL).outcome == "refused"
    with pytest.raises(InputError, match=r"not promoted: worse.*--version latest"):
        DLDA.find("champion")
    with pytest.raises(InputError, match="It has 1, latest"):
        DLDA.find("7")


def test_another_recipe_needs_its_verdict_against_the_present_champion(add_version):
    first = decide(add_version())
    assert decide(add_version(topics=5), champion=first.number, against_incumbent=FAIL).reason == "worse"
    assert decide(add_version(topics=6), champion=first.number, against_incumbent=PASS).outcome == "promoted"
    overtaken = decide(add_version(topics=7), champion=first.number, against_incumbent=PASS)
    assert "became champion during this run" in overtaken.reason
    assert DLDA.champion_number() == 3


def test_side_by_side_runs_leave_the_newest_data_champion(add_version):
    versions = [add_version(snapshot=f"s{time}", read_at=time) for time in (1, 4, 2, 3)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(decide, versions))
    assert DLDA.champion_number() == history(DLDA)[-1].version == 2


def test_a_faulty_or_damaged_version_never_becomes_champion(add_version):
    decide(add_version())
    assert "failed its check: all equal" in decide(add_version(), fault="all equal").reason
    damaged = damage(add_version())
    assert "cannot be loaded" in decide(damaged).reason
    with pytest.raises(RunError, match="Version 3 of shop-dlda cannot be loaded"):
        promote(DLDA, "3")
    assert DLDA.champion_number() == 1


def test_rollback_twice_goes_back_twice_and_holds_until_promote(add_version):
    decided = [decide(add_version(), verdict) for verdict in (PASS, PASS, FAIL, PASS)]
    assert [roll_back(DLDA).number, roll_back(DLDA).number] == [2, 1]
    with pytest.raises(InputError, match="before version 1"):
        roll_back(DLDA)
    assert "held since the rollback" in decide(add_version()).reason
    decide(decided[-1])  # A cleared task decides nothing again.
    assert DLDA.champion_number() == 1

    assert promote(DLDA, "3").number == 3 and not is_held(DLDA)
    assert decide(add_version()).outcome == "promoted"
    assert [(change.version, change.action) for change in history(DLDA)] == [
        (1, "promoted"),
        (2, "promoted"),
        (4, "promoted"),
        (2, "rolled back"),
        (1, "rolled back"),
        (3, "promoted by hand"),
        (6, "promoted"),
    ]


def test_an_alias_moved_in_mlflow_is_part_of_the_history(add_version):
    decide(add_version())
    decide(add_version(), FAIL)
    client().set_registered_model_alias(DLDA.title, "champion", "2")
    assert roll_back(DLDA).number == 1
    assert [change.action for change in history(DLDA)] == ["promoted", "moved in MLflow", "rolled back"]


def test_a_try_that_died_after_moving_the_alias_is_finished(add_version):
    version = add_version()
    client().set_registered_model_alias(DLDA.title, "champion", "1")
    assert decide(version).outcome == "promoted"
    assert [change.version for change in history(DLDA)] == [1]


@pytest.mark.parametrize("with_tags", [True, False])
def test_a_copied_version_can_be_champion_and_keeps_its_files(add_version, with_tags):
    first = decide(add_version())
    if with_tags:
        client().copy_model_version(f"models:/{DLDA.title}/1", DLDA.title)
    else:
        client().create_model_version(DLDA.title, f"models:/{DLDA.title}/1", first.run_id)
    client().set_registered_model_alias(DLDA.title, "champion", "2")
    assert (DLDA.champion().number, DLDA.champion().recipe) == (2, first.recipe)
    DLDA.delete(first)
    assert len(DLDA.load(DLDA.champion()).model.recommend(["anyone"])) == 10


@pytest.mark.parametrize("source", ["runs:/{run_id}/model", "models:/shop-temporalmf/1"])
def test_a_champion_that_no_run_registered_is_named_and_can_be_replaced(add_version, source):
    first = decide(add_version())
    add_version("temporalmf")
    client().create_model_version(DLDA.title, source.format(run_id=first.run_id), first.run_id)
    client().set_registered_model_alias(DLDA.title, "champion", "2")
    with pytest.raises(
        InputError, match=r"version 2, which no temporec run registered.*temporec promote dlda"
    ):
        DLDA.find("champion")
    assert roll_back(DLDA).number == DLDA.champion_number() == 1


def test_files_in_a_run_on_a_team_server_are_copied_out_of_it(add_version):
    """As release 0.1.0 stored them."""
    first = add_version()
    client().log_artifacts(first.run_id, files.repository(first.source).download_artifacts(""), "model")
    in_run = f"{client().get_run(first.run_id).info.artifact_uri}/model"
    DLDA.delete(first)
    DLDA.add(first.run_id, in_run, first.recipe, first.origin, {})
    DLDA.copy_files_out_of_runs()
    files.repository(in_run).delete_artifacts()
    assert len(DLDA.load(DLDA.find("latest")).model.recommend(["anyone"])) == 10


def test_a_baseline_gives_way_to_any_model_that_passes_and_never_replaces_one(add_version):
    def baseline():
        number = str(add_version().number)
        client().set_model_version_tag(DLDA.title, number, "temporec.baseline", "recent_popularity")
        return DLDA.find(number)

    assert decide(baseline()).outcome == "promoted"
    assert decide(add_version(topics=5)).outcome == "promoted"
    assert "never replaces a model" in decide(baseline()).reason
