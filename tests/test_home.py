import os

import pytest

from pipeline.home import home as open_home
from pipeline.store import Store
from pipeline.tracking.client import client


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def readable_by_others(folder):
    if not folder.stat().st_mode & 0o055:
        return set()
    found = {path.name for path in folder.iterdir() if path.is_file() and path.stat().st_mode & 0o044}
    return found.union(*(readable_by_others(path) for path in folder.iterdir() if path.is_dir()))


def test_a_home_that_exists_is_closed_to_others(home):
    (home / "snapshots").mkdir(parents=True)
    (home / "snapshots/old.parquet").touch()
    open_home()
    assert home.stat().st_mode & 0o777 == 0o700


def test_in_a_folder_with_other_things_only_temporecs_are_closed(home):
    (home / "photos").mkdir(parents=True)
    (home / "photos/cat.jpg").touch()
    (home / "notes.txt").touch()
    run = client().create_run(client().create_experiment("shop", (home / "artifacts/shop").as_uri()))
    client().log_text(run.info.run_id, "private", "report.html")
    Store().write_text("snapshots/shop/accepted.json", "private")
    assert readable_by_others(home) == {"cat.jpg", "notes.txt"}
    assert not (home / ".gitignore").exists()


@pytest.mark.parametrize("others", [[], ["notes.txt"]])
def test_a_local_store_is_closed_too(tmp_path, monkeypatch, others):
    store = tmp_path / "store"
    (store / "exports").mkdir(parents=True)
    for name in ("exports/old.parquet", *others):
        (store / name).touch()
    monkeypatch.setenv("TEMPOREC_STORE", str(store))
    Store().write_text("snapshots/shop/accepted.json", "private")
    assert readable_by_others(store) == set(others)


@pytest.mark.parametrize(("before", "after", "closed"), [(0o2775, 0o2770, "."), (0o1777, 0o1777, "work")])
def test_a_folder_that_is_shared_on_purpose_stays_so(home, before, after, closed):
    home.mkdir()
    home.chmod(before)
    open_home("work")
    assert home.stat().st_mode & 0o7777 == after and not (home / closed).stat().st_mode & 0o007
