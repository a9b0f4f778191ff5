import json

import pytest

from pipeline.config.project import anchored, read_project, resolve, with_secrets
from pipeline.config.settings import Settings
from pipeline.errors import InputError
from pipeline.tracking.recipes import dump_recipe, load_recipe

CHAMPIONS = {"dlda": {"topics": 11, "sweeps": 12, "chains": 2}}


def test_each_layer_changes_only_the_keys_that_it_names():
    dlda = resolve({"dlda.sweeps": 21, "dlda.chains": 4}, {"dlda.chains": "5"}, CHAMPIONS).dlda
    assert (dlda.topics, dlda.sweeps, dlda.chains) == (11, 21, 5)


def test_a_preset_replaces_the_whole_recipe_and_its_own_layer_may_change_it():
    settings = resolve({"dlda.beta": 3, "seed": 4}, {"preset": "paper", "dlda.topics": 9}, CHAMPIONS)
    assert (settings.dlda.topics, settings.dlda.beta, settings.dlda.ranking) == (9, 0.01, "cosine")
    assert (settings.temporalmf.solver, settings.seed) == ("map", 4)
    assert resolve({}, {"preset": "default"}, CHAMPIONS).dlda == Settings.parse({}).dlda


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"dlda.topic": 3}, "Did you mean 'dlda.topics'"),
        ({"factors": 3}, "Did you mean 'temporalmf.factors'"),
        ({"dlda.topics": "many"}, "'dlda.topics'"),
        ({"dlda.ranking": "best"}, "'trend'"),
        ({"name": "../other"}, "'name'"),
        ({"schedule": "nightly"}, "cron"),
        ({"evaluation.window": 0.5}, "events to train on"),
        ({"dlda.delta_days": "nan"}, "finite"),
    ],
)
def test_a_wrong_setting_is_named(changes, words):
    with pytest.raises(InputError, match=words):
        resolve({}, changes)


def test_the_demo_takes_neither_the_name_nor_the_columns_of_a_project():
    project = {"data": "/logs/a.csv", "name": "shop", "columns.user": "buyer", "dlda.topics": 5}
    settings = resolve(project, {"data": "demo"})
    assert (settings.name, settings.columns.user, settings.dlda.topics) == ("demo", None, 5)


def test_paths_in_the_project_file_are_relative_to_it(tmp_path, monkeypatch):
    (tmp_path / "a.toml").write_text('data = "logs/*.csv"\nitems = "s3://b/i.csv"\n[dlda]\ntopics = 5\n')
    monkeypatch.setenv("TEMPOREC_CONFIG", str(tmp_path / "a.toml"))
    assert read_project() == {"data": f"{tmp_path}/logs/*.csv", "items": "s3://b/i.csv", "dlda.topics": 5}


@pytest.mark.parametrize(
    "source", ["demo", "movielens:1m", "postgresql+psycopg://h/d", "${TEMPOREC_SECRET_A}"]
)
def test_what_is_not_a_path_is_not_anchored(source, tmp_path):
    assert anchored({"data": source}, tmp_path) == {"data": source}


def test_a_file_with_a_colon_in_its_name_is_a_path(tmp_path):
    (tmp_path / "log_12:00.csv").touch()
    assert anchored({"data": "log_12:00.csv"}, tmp_path) == {"data": str(tmp_path / "log_12:00.csv")}


@pytest.mark.parametrize("text", ["data = ", "[dlda]\ntopix = 3"])
def test_a_bad_project_file_is_named(text, tmp_path, monkeypatch):
    (tmp_path / "temporec.toml").write_text(text)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"temporec\.toml"):
        read_project()


def test_a_source_can_read_only_variables_meant_for_it(monkeypatch):
    monkeypatch.setenv("TEMPOREC_SECRET_DB", "pw")
    assert with_secrets("x://u:${TEMPOREC_SECRET_DB}@h/${PATH}") == "x://u:pw@h/${PATH}"
    with pytest.raises(InputError, match="TEMPOREC_SECRET_OTHER"):
        with_secrets("${TEMPOREC_SECRET_OTHER}")


def test_recipes_round_trip_and_a_newer_format_is_refused():
    recipe = resolve({}, {"preset": "paper"}).dlda.flat()
    assert load_recipe("dlda", dump_recipe(recipe)) == recipe
    with pytest.raises(InputError, match="newer"):
        load_recipe("dlda", '{"format": 99, "settings": {}}')


def test_a_stored_recipe_is_migrated_and_gains_no_default_of_today():
    stored = {"delta_days": 7.0, "ranker.hidden_units": 0, "ranker.windows": 6}
    recipe = load_recipe("dlda", json.dumps({"format": 1, "settings": stored}))
    assert recipe == {"delta_days": 7.0, "ranker.hidden_units": 0, "ranker.windows": 4}
    assert load_recipe("dlda", dump_recipe({"ranker.windows": 6})) == {"ranker.windows": 6}


def test_every_setting_is_described():
    assert [key for key, field in Settings.fields() if not field.description] == []
