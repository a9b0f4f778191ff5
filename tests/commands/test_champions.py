import json
import re
import shutil
from pathlib import Path

import pandas as pd

from pipeline.tracking import files
from pipeline.tracking.client import client
from pipeline.tracking.history import history
from pipeline.tracking.registry import Registered
from tests.commanding import QUICK_TOML, ratings
from tests.faults import (
    all_runs,
    assert_no_run_is_open,
    assert_registry_is_whole,
    delete_and_collect,
    parent_runs,
)


def versions(temporec, model="dlda"):
    return [row for row in temporec("models", "--json").json() if row["model"] == model]


def champion(temporec, model="dlda"):
    (row,) = (row for row in versions(temporec, model) if row["champion"])
    return row


def test_a_worse_recipe_is_refused_overridden_and_rolled_back(trained, project, home):
    notifier = (
        '[[notify]]\nclass = "tests.commands.notifier.FileNotifier"\npath = "told"\ntext = "{{ message }}"\n'
    )
    (project / "temporec.toml").write_text(QUICK_TOML + notifier)
    lists = trained("recommend", "--all").ok().out

    result = trained("run", "--set", "dlda.ranking=cosine").ok()
    refusal = (
        "default-dlda version 2: refused. Version 1 is the one that answers.\n"
        "  - Changed: dlda.ranking=cosine (was trend).\n"
        "  - Worse on average than the champion's recipe"
    )
    assert refusal in result.out and (project / "told").read_text().startswith(refusal)
    report = max(home.glob("reports/default/*-report.html")).read_text()
    for words in ("Requests for D-LDA still get version 1", "`temporec promote dlda 2`"):
        assert words in result.out and words in report
    assert re.search(r"for the champion&#39;s recipe, on \d+ users", report)
    # Both `promote` and `report` write the verdict to their logs.
    assert max(home.glob("logs/retrain-*")).read_text().count("dlda version 2: refused.") >= 2
    assert "default-temporalmf version 1: unchanged" in result.out
    assert len(versions(trained, "temporalmf")) == 1 and "temporalmf" not in (project / "told").read_text()
    assert [row["champion"] for row in versions(trained)] == [True, False]
    assert trained("recommend", "--all").ok().out == lists

    trained("promote", "dlda", "2").ok()
    assert trained("recommend", "--all").ok().out != lists
    trained("rollback", "dlda").ok()
    assert trained("recommend", "--all").ok().out == lists

    result = trained("run", "--data", "newer.csv").ok()
    assert "held since the rollback" in result.out
    assert (champion(trained)["version"], champion(trained, "temporalmf")["version"]) == (1, 2)
    changes = [
        row["action"] for row in trained("models", "--history", "--json").json() if row["model"] == "dlda"
    ]
    assert changes == ["promoted", "promoted by hand", "rolled back"]

    client().set_registered_model_alias("default-dlda", "champion", "3")
    seen, again = (trained("models", "--history", "--json").json() for _ in range(2))
    assert seen == again and seen[3]["action"] == "moved in MLflow"
    assert history(Registered("default", "dlda")) == history(Registered("default", "dlda"))

    assert trained("run", "--data", "log.csv").code == 2
    assert "retrain failed at validate" in (project / "told").read_text()


def test_after_a_refusal_the_champions_recipe_is_refreshed_and_its_decay_is_logged(trained):
    trained("run", "--data", "newer.csv", "--set", "dlda.ranking=cosine").ok()
    first, refreshed, refused = versions(trained)
    assert refreshed["champion"] and refreshed["recipe"] == first["recipe"]
    assert (refused["decision"], refused["recipe"]["ranking"]) == ("refused", "cosine")
    assert refreshed["snapshot"] == refused["snapshot"] != first["snapshot"]
    assert "title" in trained("recommend", "--user", "7").table()

    live = parent_runs()[-1].data.metrics["champion/dlda/ndcg_at_10"]
    (point,) = client().get_metric_history(Registered("default", "dlda").find("1").run_id, "live/ndcg_at_10")
    assert point.value == live > 0 and point.step > 10


def test_a_better_recipe_is_promoted_by_itself_and_later_runs_start_from_it(trained, project):
    trained("run", "--set", "dlda.ranking=cosine").ok()
    trained("promote", "dlda", "latest").ok()
    trained("run", "--set", "dlda.ranking=trend", "--set", "dlda.delta_days=2").ok()
    assert "no worse than the champion's recipe" in champion(trained)["reason"]
    trained("run", "--data", "newer.csv").ok()
    assert (champion(trained)["version"], champion(trained)["recipe"]["delta_days"]) == (4, 2)

    listing = trained("prune", "--keep", "1").ok().out
    assert "default-dlda version 2" in listing and len(versions(trained)) == 4
    assert trained("prune", "--keep", "1", "--yes").ok().out.splitlines()[1:] == listing.splitlines()[1:]
    assert [row["version"] for row in versions(trained)] == [3, 4]
    assert len(list(project.glob("home/artifacts/default/**/MLmodel"))) == 4
    assert len(list(project.glob("home/snapshots/default/*.parquet"))) == 2
    trained("rollback", "dlda").ok()
    assert_registry_is_whole()
    assert "Nothing to prune" not in listing and trained("rollback", "dlda").code == 2


def test_the_champions_and_retraining_outlive_their_runs(trained, home):
    lists = trained("recommend", "--all").ok().out
    deleted = Registered("default", "temporalmf").champion().run_id
    delete_and_collect([run.info.run_id for run in all_runs() if run.info.run_id != deleted])
    client().delete_run(deleted)
    assert trained("recommend", "--all").ok().out == lists
    trained("run", "--data", "newer.csv").ok()
    assert (champion(trained)["version"], champion(trained, "temporalmf")["version"]) == (2, 2)
    assert_registry_is_whole()


def test_an_export_holds_nothing_of_a_deleted_version_of_the_same_number(trained, home):
    folder = home / "exports/default/dlda/version-1"
    shutil.copy(folder / "part-00000.parquet", folder / "part-00001.parquet")
    client().delete_registered_model("default-dlda")
    assert "default-dlda version 1: promoted" in trained("run", "--data", "newer.csv").ok().out
    assert set(pd.read_parquet(folder)["user"].value_counts()) == {10}


def test_changed_code_is_refused_where_the_champion_measured_more(trained, home):
    """D-LDA's champion is from other code that did better, and TemporalMF's from code that did the same."""
    for model in ("dlda", "temporalmf"):
        origin = Registered("default", model).find("1").origin
        origin.conditions.code = "other"
        client().set_model_version_tag(f"default-{model}", "1", "temporec.origin", origin.model_dump_json())
    folder = files.repository(Registered("default", "dlda").find("1").source).download_artifacts("data")
    (path,) = Path(folder).rglob("measured.parquet")
    measured = pd.read_parquet(path)
    measured.assign(ndcg_at_10=measured["ndcg_at_10"] * 1.05).to_parquet(path)

    result = trained("run", "--data", "newer.csv", "--set", "seed=5").ok()
    assert (
        "is the one that answers.\n  - The code has changed, and its lists are significantly worse"
        in result.out
    )
    assert "stays and ages" in " ".join(result.out.split()) and champion(trained)["version"] == 1
    assert "changed code shows no significant loss" in champion(trained, "temporalmf")["reason"]


def test_a_new_default_faces_the_figures_of_a_champion_in_format_1(trained):
    version = Registered("default", "dlda").find("1")
    recipe = {key: value for key, value in version.recipe.items() if key != "decay"}
    for tag, value in {
        "recipe": {"format": 1, "settings": recipe},
        "origin": {"format": 1, "snapshot": version.origin.snapshot, "read_at": version.origin.read_at},
        "metrics": version.metrics | {"ndcg_at_10": 2 * version.metrics["ndcg_at_10"]},
    }.items():
        client().set_model_version_tag("default-dlda", "1", f"temporec.{tag}", json.dumps(value))
    next(Path(files.repository(version.source).download_artifacts("data")).rglob("measured.parquet")).unlink()

    result = trained("run", "--data", "log.csv", "--accept-data-change").ok()  # With no catalogue, as then.
    assert (
        "dlda version 2: refused. Version 1 is the one that answers.\n  - The code has changed" in result.out
    )
    assert "cuts too" not in result.err  # They are this run's own.


def test_tuning_searches_earlier_windows_and_its_winner_faces_the_gate(trained, project, home):
    (project / "temporec.toml").write_text(QUICK_TOML.replace("dlda.topics = 8\n", "") + "tune.trials = 3\n")
    result = trained("tune").ok()
    trials = [run for run in all_runs() if run.info.run_name.startswith("dlda-trial")]
    assert len(trials) == 3 and len({run.data.params["dlda.topics"] for run in trials}) > 1
    assert {run.data.tags["mlflow.parentRunId"] for run in trials} == {parent_runs()[-1].info.run_id}
    assert {run.data.params["dlda.sweeps"] for run in trials} == {"20"}
    best = max(trials, key=lambda run: run.data.metrics["tuning/ndcg_at_10"])
    assert str(versions(trained)[-1]["recipe"]["topics"]) == best.data.params["dlda.topics"]
    assert "default-dlda version 2" in result.out
    assert_no_run_is_open()

    # With other events in the gate's windows, the trials come out the same.
    log = ratings(0.9)
    log.loc[round(0.8 * len(log)) :, "item"] += "-other"
    log.to_csv(project / "changed.csv", index=False)
    trained("promote", "dlda", "1").ok(), trained("promote", "temporalmf", "1").ok()
    trained("tune", "--data", "changed.csv", "--items", "items.csv", "--accept-data-change").ok()
    first, second = (
        [json.loads(p.read_text()) for p in sorted(f.iterdir())] for f in home.glob("work/*/*/trials")
    )
    assert first == second


def test_answers_from_the_command_line(trained, project):
    log = ratings(0.9)
    user, items = log["user"].iloc[0], list(log["item"].value_counts().index)
    (project / "users.csv").write_text(f"user\n{user}\n007\nnewcomer\n")
    (project / "deny.csv").write_text(f"item\n{items[0]}\n")
    rows = "".join(f"newcomer;{item};5;13.12.2020 10:00\n" for item in items[5:10])
    (project / "events.csv").write_text(f"User ID;Item ID;Rating;Date\n{rows}")
    lists = trained(
        "recommend",
        "--users",
        "users.csv",
        "--events",
        "events.csv",
        "--deny",
        "deny.csv",
        "-n",
        3,
        "--explain",
    ).table()
    assert list(lists) == ["user", "item", "rank", "score", "source", "title", "explanation"]
    assert lists["source"].tolist() == ["model"] * 3 + ["fallback"] * 3 + ["model"] * 3
    assert lists["explanation"].str.contains('"<b>Film</b> i').any()
    assert items[0] not in set(lists["item"]) and not set(items[5:10]) & set(lists["item"][6:])

    (project / "pairs.csv").write_text(f"user,item\n{user},{items[0]}\n007,{items[0]}\n")
    assert trained("predict", "--pairs", "pairs.csv", "--output", "out.parquet").ok().out == ""
    predictions = pd.read_parquet(project / "out.parquet")
    assert predictions[["user", "source"]].to_numpy().tolist() == [[user, "model"], ["007", "fallback"]]
    assert predictions["prediction"].between(1, 5).all()
    assert trained("similar", "--item", items[0], "--model", "temporalmf").table()["rank"].max() == 10

    for arguments, words in [
        (["--version", "9"], "no version '9'"),
        (["--name", "shop"], "no model shop-dlda"),
    ]:
        result = trained("recommend", "--user", user, *arguments)
        assert result.code == 2 and words in result.err


def test_a_reading_command_leaves_no_home_behind(warm_commands, project, home):
    assert warm_commands.run(project, ["recommend", "--user", "7"]).code == 2
    assert warm_commands.run(project, ["models", "--json"]).json() == []
    assert not home.exists()
