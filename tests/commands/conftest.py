import shutil

import pandas as pd
import pytest

from tests.commanding import QUICK_TOML, ratings


def lay_out(folder):
    (folder / "temporec.toml").write_text(QUICK_TOML)
    ratings(0.9).to_csv(folder / "log.csv", index=False)
    ratings().to_csv(folder / "newer.csv", index=False)
    items = ratings()["item"].unique()
    pd.DataFrame({"item": items, "title": [f"<b>Film</b> {item}" for item in items]}).to_csv(
        folder / "items.csv", index=False
    )


@pytest.fixture(autouse=True)
def project(tmp_path):
    lay_out(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def first_run(warm_commands, tmp_path_factory):
    """One run in a new home: its home, and what it printed."""
    folder = tmp_path_factory.mktemp("first")
    lay_out(folder)
    arguments = ["run", "--data", "log.csv", "--items", "items.csv"]
    result = warm_commands.run(folder, arguments, {"TEMPOREC_HOME": str(folder / "home")})
    return folder / "home", result.ok()


@pytest.fixture
def trained(temporec, first_run, home):
    """The command, in a copy of that home."""
    shutil.copytree(first_run[0], home, dirs_exist_ok=True)
    return temporec
