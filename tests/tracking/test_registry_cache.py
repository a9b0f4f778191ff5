"""The home's cache of the registry gives MLflow's answers, and never an old one."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import product

import pytest

from pipeline.errors import RunError
from pipeline.tracking import cache, records
from pipeline.tracking.client import client
from pipeline.tracking.holdings import compact
from pipeline.tracking.location import cache_path, database_path


@pytest.fixture
def shop(mlflow_home):
    client().create_registered_model("shop", {"temporec.name": "shop"})
    for number in range(3):
        client().create_model_version("shop", (mlflow_home / "artifacts" / str(number)).as_uri())
    crown(1)
    records.refresh_cache()
    assert is_cached()


def crown(number):
    client().set_registered_model_alias("shop", "champion", str(number))


def champion():
    return records.model("shop").aliases["champion"]


def is_cached():
    return cache.read(records.Registry) is not None


def answers():
    names = ("shop", "copy", "moved", "none")
    return (
        records.models(),
        [(records.model(name), records.versions(name)) for name in names],
        [records.version(name, number) for name, number in product(names, range(1, 5))],
    )


def test_each_change_shows_at_once_and_is_then_cached_as_mlflow_gives_it(shop):
    for change in (
        lambda: crown(2),
        lambda: client().set_model_version_tag("shop", "1", "note", "é\n"),
        lambda: client().copy_model_version("models:/shop/2", "copy"),
        lambda: client().delete_model_version("shop", "2"),
        lambda: client().rename_registered_model("copy", "moved"),
        lambda: client().delete_registered_model("shop"),
    ):
        before = answers()
        change()
        assert (after := answers()) != before
        records.refresh_cache()
        assert is_cached() and answers() == after


def test_a_write_while_mlflow_is_asked_outdates_the_answers(shop):
    def ask():
        registry = records.Registry(models=records.models())
        crown(2)
        return registry

    cache.write(ask)
    assert champion() == 2


def test_nothing_is_cached_in_the_tick_of_the_last_write(shop, monkeypatch):
    monkeypatch.setattr(cache.Path, "touch", lambda draft: draft.hardlink_to(database_path()))  # Same time.
    monkeypatch.setattr(cache.Path, "write_bytes", lambda *_: pytest.fail("It was cached."))
    crown(3)
    records.refresh_cache()
    assert not is_cached()


def test_commits_in_a_write_ahead_log_show(shop):
    with closing(sqlite3.connect(database_path())) as other:
        other.execute("PRAGMA journal_mode = WAL")
        for number in (2, 3):
            crown(number)
            assert champion() == number
            records.refresh_cache()


def test_a_restored_database_shows(shop, tmp_path):
    shutil.copy2(database_path(), tmp_path / "backup")
    crown(2)
    records.refresh_cache()
    shutil.copy2(tmp_path / "backup", database_path())
    assert not is_cached()


def test_a_moved_home_gives_its_new_locations(shop, home, tmp_path, monkeypatch):
    monkeypatch.setenv("TEMPOREC_HOME", str(moved := home.rename(tmp_path / "moved")))
    assert records.version("shop", 1).source == (moved / "artifacts/0").as_uri()


def test_another_store_is_not_answered_from_the_home(shop, empty_store, tmp_path, monkeypatch):
    other = shutil.copy(empty_store / "mlflow.db", tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{other}")
    assert records.models() == {}


def test_the_cache_may_be_damaged_missing_or_impossible_to_write(shop):
    before = answers()
    cache_path().write_bytes(cache_path().read_bytes()[:-9])
    assert answers() == before
    cache_path().unlink()
    assert answers() == before
    cache_path().mkdir()
    records.refresh_cache()
    assert answers() == before


def test_an_erasure_leaves_no_old_value_in_the_cache(shop):
    compact()
    assert not cache_path().exists()


def test_a_damaged_database_is_named(home):
    home.mkdir()
    database_path().write_text("not a database" * 100)
    with pytest.raises(RunError, match=r"mlflow\.db failed"):
        records.models()


def test_reading_commands_leave_the_slow_libraries_alone_after_a_change(add_version, tmp_path):
    def imported(*arguments):
        code = f"import sys, pipeline.cli.main as m; assert not m.main({arguments}); print(*sys.modules)"
        done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True)
        return set(done.stdout.decode().splitlines()[-1].split())

    add_version()
    assert "mlflow" in imported("promote", "dlda", "1")
    assert not imported("models") & {"mlflow", "numpy"}
    assert not imported("recommend", "--user", "1") & {"mlflow", "sqlalchemy"}
